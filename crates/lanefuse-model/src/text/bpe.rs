//! Byte-pair encoding: merges the best-ranked pair of a word's tokens, until no pair merges.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Copy)]
pub struct Merge {
    pub pair: [u32; 2],
    pub rank: u32,
    pub merged: u32,
}

/// In the order of their pairs.
pub struct Merges(Vec<Merge>);

/// A link in a word's list of tokens. Neighbours beyond its ends are out of range.
#[derive(Clone, Copy)]
struct Symbol {
    /// `None` once it is merged into the one before it.
    token: Option<u32>,
    previous: usize,
    next: usize,
}

impl Merges {
    pub fn new(mut merges: Vec<Merge>) -> Self {
        // Of a pair that is listed twice the later counts, as in `tokenizers`.
        merges.sort_unstable_by_key(|merge| (merge.pair, Reverse(merge.rank)));
        merges.dedup_by_key(|merge| merge.pair);
        Self(merges)
    }

    /// A heap of pairs keeps a long word from taking quadratic time.
    pub fn apply(&self, word: impl Iterator<Item = u32>) -> impl Iterator<Item = u32> {
        let link = |(index, token): (usize, u32)| Symbol {
            token: Some(token),
            previous: index.wrapping_sub(1),
            next: index + 1,
        };
        let mut symbols: Vec<Symbol> = word.enumerate().map(link).collect();
        let entry = |symbols: &[Symbol], at| Some(Reverse((self.merge_at(symbols, at)?.rank, at)));
        let mut queue: BinaryHeap<_> =
            (0..symbols.len()).filter_map(|at| entry(&symbols, at)).collect();

        while let Some(Reverse((rank, at))) = queue.pop() {
            // An entry is stale if either of its tokens has merged since.
            let Some(merge) = self.merge_at(&symbols, at).filter(|it| it.rank == rank) else {
                continue;
            };
            let Symbol { previous, next: second, .. } = symbols[at];
            let next = symbols[second].next;
            symbols[at] = Symbol { token: Some(merge.merged), previous, next };
            symbols[second].token = None;
            if let Some(following) = symbols.get_mut(next) {
                following.previous = at;
            }
            queue.extend([previous, at].into_iter().filter_map(|at| entry(&symbols, at)));
        }
        symbols.into_iter().filter_map(|symbol| symbol.token)
    }

    fn merge_at(&self, symbols: &[Symbol], at: usize) -> Option<Merge> {
        let first = symbols.get(at)?;
        let pair = [first.token?, symbols.get(first.next)?.token?];
        Some(self.0[self.0.binary_search_by_key(&pair, |merge| merge.pair).ok()?])
    }
}
