//! How a flat buffer is cut for collectives, and which of its elements this rank optimises.

use std::ops::Range;

use lanefuse::{Result, Tensor, ViewMut, shard_range};

use super::gpt2::Sizes;

/// Shards begin at multiples of so many elements, so that the optimiser's loads are 16 bytes wide.
const GRAIN: usize = 4;

pub struct Share {
    /// The length of each stretch that one collective takes.
    buckets: Vec<usize>,
    grain: usize,
    /// In the order of the flat buffer.
    pub pieces: Vec<Piece>,
    pub is_sharded: bool,
}

/// A stretch that this rank optimises.
#[derive(Debug, PartialEq)]
pub struct Piece {
    pub flat: Range<usize>,
    /// Its place in a buffer of this rank's pieces alone.
    pub own: Range<usize>,
}

impl Share {
    /// With `shard` as `[rank, ranks]`, a shard of each bucket. Without, all.
    pub fn new(sizes: &Sizes, shard: Option<[usize; 2]>) -> Self {
        let buckets = sizes.buckets();
        let grain = if buckets.iter().all(|it| it.is_multiple_of(GRAIN)) { GRAIN } else { 1 };
        let (mut pieces, mut start, mut owned) = (Vec::new(), 0, 0);
        let stretches = if shard.is_some() { buckets.clone() } else { vec![buckets.iter().sum()] };
        let [rank, ranks] = shard.unwrap_or([0, 1]);
        for len in stretches {
            let shard = in_grains(len, grain, rank, ranks);
            let flat = start + shard.start..start + shard.end;
            let own = owned..owned + flat.len();
            (start, owned) = (start + len, own.end);
            pieces.push(Piece { flat, own });
        }
        Self { buckets, grain, pieces, is_sharded: shard.is_some() }
    }

    pub fn flat_len(&self) -> usize {
        self.buckets.iter().sum()
    }

    pub fn own_len(&self) -> usize {
        self.pieces.last().map_or(0, |piece| piece.own.end)
    }

    /// The stretches of the summed gradients whose norm this rank takes. The ranks' cover all once.
    pub fn measured(&self, [rank, ranks]: [usize; 2]) -> Vec<Range<usize>> {
        if self.is_sharded {
            return self.pieces.iter().map(|piece| piece.flat.clone()).collect();
        }
        vec![in_grains(self.flat_len(), self.grain, rank, ranks)]
    }

    /// The buckets of a flat buffer, each shaped so that this rank's shard of it is its piece.
    pub fn buckets<'a>(&self, flat: &'a mut Tensor) -> Result<Vec<ViewMut<'a>>> {
        let (mut rest, mut buckets) = (flat.view_mut(), Vec::new());
        for &len in &self.buckets {
            let sizes = [len, rest.layout().len() - len];
            let [bucket, after] = rest.split_mut(0, sizes)?;
            buckets.push(bucket.reshape([len / self.grain, self.grain])?);
            rest = after;
        }
        Ok(buckets)
    }
}

fn in_grains(len: usize, grain: usize, rank: usize, ranks: usize) -> Range<usize> {
    let grains = shard_range(len / grain, rank, ranks);
    grains.start * grain..grains.end * grain
}

#[test]
fn each_element_has_one_owner_and_the_shares_are_even() {
    let sizes = Sizes::new(100, 10, 3, 1);
    for ranks in [1, 2, 3, 7, 5000] {
        let shares: Vec<_> = (0..ranks).map(|it| Share::new(&sizes, Some([it, ranks]))).collect();
        let mut pieces: Vec<_> =
            shares.iter().flat_map(|it| &it.pieces).map(|it| &it.flat).collect();
        pieces.sort_by_key(|it| (it.start, it.end));
        assert!(pieces.into_iter().cloned().flatten().eq(0..shares[0].flat_len()));
        let (even, slack) = (shares[0].flat_len() / ranks, GRAIN * sizes.buckets().len());
        assert!(shares.iter().all(|it| it.own_len().abs_diff(even) <= slack));
    }
}
