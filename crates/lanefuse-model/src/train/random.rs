//! Random numbers that are functions of a key and an index, so that no generator has a state to
//! save, and any thread or process can compute any of them.

use std::f32::consts::TAU;

use rayon::prelude::*;

/// Stands for a sequence of random numbers.
#[derive(Debug, Clone, Copy)]
pub struct Key(pub u64);

impl Key {
    pub fn of_weights(seed: u64) -> Self {
        Self(seed).at(0)
    }

    pub fn of_order(seed: u64) -> Self {
        Self(seed).at(1)
    }

    /// Number `index` of SplitMix64's sequence, which is the key of a sequence in its turn.
    pub fn at(self, index: u64) -> Self {
        let bits = self.0.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(bits ^ (bits >> 31))
    }

    /// Normal numbers around 0, in pairs by Box and Muller's method.
    pub fn normal(self, count: usize, deviation: f32) -> Vec<f32> {
        let uniform = |bits: u64| ((bits & 0xff_ffff) + 1) as f32 / (1 << 24) as f32;
        let mut values = vec![0.0; count.next_multiple_of(2)];
        values.as_chunks_mut().0.par_iter_mut().enumerate().for_each(|(index, pair)| {
            let Self(bits) = self.at(index as u64);
            let radius = deviation * (-2.0 * uniform(bits).ln()).sqrt();
            let (sin, cos) = (TAU * uniform(bits >> 32)).sin_cos();
            *pair = [radius * cos, radius * sin];
        });
        values.truncate(count);
        values
    }

    /// Where a random permutation of `0..count` takes `index`. A Feistel network permutes the next
    /// power of four, and is applied until the result is in range.
    pub fn permute(self, mut index: u64, count: u64) -> u64 {
        const ROUNDS: u64 = 6;
        let half = count.next_power_of_two().ilog2().div_ceil(2);
        let mask = (1 << half) - 1;
        loop {
            for round in 0..ROUNDS {
                let (left, right) = (index >> half, index & mask);
                index = (right << half) | (left ^ (self.at(round).at(right).0 & mask));
            }
            if index < count {
                return index;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_permutation_has_each_index_once(seed: u64, count in 1..300u64) {
            let mut all: Vec<_> = (0..count).map(|index| Key(seed).permute(index, count)).collect();
            all.sort_unstable();
            prop_assert!(all.into_iter().eq(0..count));
        }
    }

    #[test]
    fn normal_numbers_have_the_moments_of_their_distribution() {
        let values = Key(7).normal(100_001, 2.0);
        let moment = |n| values.iter().map(|&it| f64::from(it / 2.0).powi(n)).sum::<f64>() / 1e5;
        assert!(moment(1).abs() < 0.015 && (moment(2) - 1.0).abs() < 0.02);
        assert!((moment(4) - 3.0).abs() < 0.15);
    }
}
