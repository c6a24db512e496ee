//! Rows on which selection is known to go wrong, and the order written plainly.

use std::cmp::Ordering;

use super::{HostTensor, Rng};
use crate::layout::DType;

/// The columns of `row`, best first. This shares no code with the kernels' integer keys.
pub(crate) fn ranking(row: &[f64]) -> Vec<usize> {
    let mut columns: Vec<_> = (0..row.len()).collect();
    // The sort is stable, so equal values keep the lower index first.
    columns.sort_by(|&a, &b| match (row[a].is_nan(), row[b].is_nan()) {
        (false, false) => row[b].partial_cmp(&row[a]).unwrap_or(Ordering::Equal),
        (a_is_nan, b_is_nan) => a_is_nan.cmp(&b_is_nan),
    });
    columns
}

/// A kind of row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pattern {
    /// Normal values with a spread of 3 around this centre.
    Around(f32),
    Ascending,
    Descending,
    All(f32),
    /// Up to 100 normal values among this filler.
    Sparse(f32),
    /// Values that differ only in their last bits.
    LastBits,
    /// Five distinct values, both zeros among them.
    FewValues,
    /// Normal values, with this one in a single random column.
    One(f32),
    /// Zeros, infinities and NaNs of both signs, and the extremes of f32.
    Specials,
    /// NaN but for a few -inf and numbers, so that NaNs are selected.
    MostlyNan,
    /// The first half is masked with -inf.
    HalfMasked,
    /// Ascending, but masked in stripes that leave some waves of a block nothing good.
    Striped,
    /// This many equal maxima, evenly spaced above normal values.
    Tied(usize),
    /// Normal values, each repeated over this many columns.
    Runs(usize),
    /// Normal values, raised by 20 in the last of every eight runs of this many columns.
    Comb(usize),
}

impl Pattern {
    /// Good rows and bad ones side by side.
    pub(crate) const ALL: [Self; 19] = [
        Self::Around(0.0),
        Self::All(f32::NAN),
        Self::Around(1000.0),
        Self::Ascending,
        Self::One(f32::NAN),
        Self::Descending,
        Self::All(1.5),
        Self::All(f32::NEG_INFINITY),
        Self::Sparse(0.0),
        Self::Sparse(f32::NEG_INFINITY),
        Self::Sparse(f32::MIN),
        Self::One(f32::INFINITY),
        Self::LastBits,
        Self::FewValues,
        Self::Specials,
        Self::MostlyNan,
        Self::HalfMasked,
        Self::Striped,
        Self::Around(-200.0),
    ];

    /// The rows on which selection must not be much slower, with their names.
    pub(crate) const UNKIND: [(&str, Self); 3] = [
        ("ascending", Self::Ascending),
        ("all-equal", Self::All(1.5)),
        ("mostly-zero", Self::Sparse(0.0)),
    ];

    /// A tensor whose rows take the patterns in turn.
    pub(crate) fn tensor(
        patterns: &[Self],
        dtype: DType,
        shape: &[usize],
        rng: &mut Rng,
    ) -> HostTensor {
        let (&columns, leading) = shape.split_last().expect("rows have an axis");
        let rows = patterns.iter().cycle().take(leading.iter().product());
        HostTensor::new(dtype, shape, rows.flat_map(|pattern| pattern.row(columns, rng)))
    }

    fn row(self, columns: usize, rng: &mut Rng) -> Vec<f32> {
        const INF: f32 = f32::INFINITY;
        const SPECIALS: [f32; 9] =
            [f32::NAN, -f32::NAN, INF, -INF, 0.0, -0.0, f32::MAX, f32::MIN, 1e-42];
        let chosen = rng.below(columns);
        let mut held = 0.0;
        let value = |column: usize| {
            let (normal, ramp) = (3.0 * rng.normal(), 20.0 * column as f32 / columns as f32);
            match self {
                Self::Around(centre) => centre + normal,
                Self::Ascending => ramp,
                Self::Descending => -ramp,
                Self::All(value) => value,
                Self::Sparse(filler) if rng.below(columns) >= 100 => filler,
                Self::LastBits => f32::from_bits(2f32.to_bits() + rng.below(8) as u32),
                Self::FewValues => rng.pick(&[-2.0, -1.0, -1e-42, -0.0, 0.0]),
                Self::One(value) if column == chosen => value,
                Self::Specials => rng.pick(&SPECIALS),
                Self::MostlyNan if rng.below(columns) >= 20 => rng.pick(&SPECIALS[..2]),
                Self::MostlyNan => rng.pick(&[-INF, normal]),
                Self::HalfMasked if column < columns / 2 => -INF,
                Self::Striped => {
                    if column % 1024 < 520 {
                        -INF
                    } else {
                        ramp
                    }
                }
                Self::Tied(count) if column * count % columns < count => 20.0,
                Self::Runs(width) => {
                    held = if column.is_multiple_of(width) { normal } else { held };
                    held
                }
                Self::Comb(width) if column / width % 8 == 7 => 20.0 + normal,
                _ => normal,
            }
        };
        (0..columns).map(value).collect()
    }
}
