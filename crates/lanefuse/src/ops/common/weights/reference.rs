//! What each format's bytes mean, a weight at a time, and random matrices to test with.

use half::f16;

use super::WeightFormat::{self, *};
use crate::layout::Layout;
use crate::ops::common::testing::{HostTensor, Rng};

/// The weights in a row of a raw matrix.
pub(crate) fn row_of(format: WeightFormat, matrix: &HostTensor, row: usize) -> Vec<f64> {
    let ((count, bytes), len) = (format.block(), matrix.layout().row_len());
    if !format.has_blocks() {
        return (row * len..(row + 1) * len).map(|at| matrix.value(at)).collect();
    }
    let blocks = matrix.bytes()[row * len..][..len].chunks_exact(bytes);
    blocks.flat_map(|block| (0..count).map(move |i| weight(format, block, i))).collect()
}

fn weight(format: WeightFormat, block: &[u8], i: usize) -> f64 {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f64();
    let bits = |at: usize, first: usize, count: u32| block[at] >> first & ((1 << count) - 1);
    let nibble = |at: usize| bits(at + i % 16, i / 16 * 4, 4);
    let five_bits = |at: usize| f64::from(nibble(at + 4) + 16 * bits(at + i / 8, i % 8, 1));
    let (piece, place) = (i / 32, i % 32);
    match format {
        Q4_0 => half(0) * (f64::from(nibble(2)) - 8.0),
        Q4_1 => half(0) * f64::from(nibble(4)) + half(2),
        Q5_0 => half(0) * (five_bits(2) - 16.0),
        Q5_1 => half(0) * five_bits(4) + half(2),
        Q8_0 => half(0) * f64::from(block[2 + i] as i8),
        Mxfp4 => {
            let size = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(nibble(1) % 8)];
            (if nibble(1) < 8 { size } else { -size }) * 2f64.powi(i32::from(block[0]) - 127)
        }
        Q4K | Q5K => {
            let s = &block[4..16];
            let (scale, minimum) = match piece {
                j @ 0..4 => (s[j] % 64, s[j + 4] % 64),
                j => (s[j + 4] % 16 + 16 * (s[j - 4] / 64), s[j + 4] / 16 + 16 * (s[j] / 64)),
            };
            let low = bits(block.len() - 128 + 32 * (piece / 2) + place, piece % 2 * 4, 4);
            let code = low + if format == Q5K { 16 * bits(16 + place, piece, 1) } else { 0 };
            half(0) * f64::from(scale) * f64::from(code) - half(2) * f64::from(minimum)
        }
        Q6K => {
            let (n, c) = (piece / 4, piece % 4);
            let code = bits(64 * n + 32 * (c % 2) + place, c / 2 * 4, 4)
                + 16 * bits(128 + 32 * n + place, 2 * c, 2);
            half(208) * f64::from(block[192 + i / 16] as i8) * (f64::from(code) - 32.0)
        }
        F32 | F16 | BF16 => unreachable!("floats have no blocks"),
    }
}

/// A raw matrix of this shape in weights, which are of about this size and have a mean near zero.
pub fn random(format: WeightFormat, shape: &[usize], spread: f32, rng: &mut Rng) -> HostTensor {
    /// A prime, so that rows do not repeat as the blocks do.
    const DISTINCT_BLOCKS: usize = 4093;
    if !format.has_blocks() {
        return HostTensor::repeating_normal(format.dtype(), shape, spread, rng);
    }
    let mut shape = shape.to_vec();
    let last = shape.last_mut().expect("a matrix has axes");
    *last = format.row_bytes(*last).expect("a case has whole blocks");
    let layout = Layout::contiguous(format.dtype(), shape).expect("a case has a valid shape");
    let distinct = layout.len().min(DISTINCT_BLOCKS * format.block().1);
    let mut bytes: Vec<_> = (0..distinct).map(|_| rng.bits() as u8).collect();
    for block in bytes.chunks_exact_mut(format.block().1) {
        let size = spread * (0.5 + rng.uniform() as f32) * rng.pick(&[1.0, -1.0]);
        // Each f16's offset and its share of the size.
        let scales: &[(usize, f32)] = match format {
            Q4_0 => &[(0, 0.22)],
            Q4_1 => &[(0, 0.22), (2, -1.6)],
            Q5_0 => &[(0, 0.11)],
            Q5_1 => &[(0, 0.11), (2, -1.7)],
            Q8_0 => &[(0, 0.014)],
            Q4K => &[(0, 0.004), (2, 0.03)],
            Q5K => &[(0, 0.002), (2, 0.03)],
            Q6K => &[(208, 0.0007)],
            _ => &[],
        };
        for &(at, share) in scales {
            block[at..at + 2].copy_from_slice(&f16::from_f32(size * share).to_le_bytes());
        }
        if format == Mxfp4 {
            block[0] = ((size / 2.0).abs().to_bits() >> 23) as u8;
        }
    }
    HostTensor::repeating(layout, &bytes)
}
