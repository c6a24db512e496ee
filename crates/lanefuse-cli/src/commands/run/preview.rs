//! The first rows and columns of an output, for people.

use std::fmt;

use half::{bf16, f16};
use lanefuse::DType;

use crate::files::Output;

const MAX_ROWS: usize = 8;
const MAX_COLUMNS: usize = 8;

/// Shows an output's leading axes as rows, and its last axis as columns.
pub struct Preview<'a>(pub &'a Output<'a>);

impl fmt::Display for Preview<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Output { name, dtype, shape, bytes } = self.0;
        writeln!(f, "{name}: {dtype} {shape:?}")?;
        if bytes.is_empty() {
            return Ok(());
        }
        let columns = shape.last().copied().unwrap_or(1);
        let rows = bytes.chunks(columns * dtype.size());
        let hidden_rows = rows.len().saturating_sub(MAX_ROWS);
        let cells = |row: &[u8]| -> Vec<String> {
            row.chunks(dtype.size()).take(MAX_COLUMNS).map(|bytes| element(dtype, bytes)).collect()
        };
        let shown: Vec<_> = rows.take(MAX_ROWS).map(cells).collect();
        let width = shown.iter().flatten().map(String::len).max().unwrap_or(0);
        for row in shown {
            row.iter().try_for_each(|cell| write!(f, "  {cell:>width$}"))?;
            writeln!(f, "{}", if columns > MAX_COLUMNS { "  ..." } else { "" })?;
        }
        if hidden_rows > 0 {
            writeln!(f, "  ... and {hidden_rows} more")?;
        }
        Ok(())
    }
}

fn element(dtype: DType, bytes: &[u8]) -> String {
    use bytemuck::pod_read_unaligned as read;
    match dtype {
        DType::F32 => float(read(bytes)),
        DType::F16 => float(read::<f16>(bytes).into()),
        DType::BF16 => float(read::<bf16>(bytes).into()),
        DType::I32 => read::<i32>(bytes).to_string(),
        DType::U32 => read::<u32>(bytes).to_string(),
        DType::I64 => read::<i64>(bytes).to_string(),
        DType::U8 => bytes[0].to_string(),
        _ => bytes.iter().rev().map(|byte| format!("{byte:02X}")).collect(),
    }
}

fn float(value: f32) -> String {
    let fits_fixed_point = value == 0.0 || (1e-3..1e4).contains(&value.abs());
    if fits_fixed_point { format!("{value:.5}") } else { format!("{value:.2e}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn preview<T: lanefuse::Element + bytemuck::Pod>(shape: &[usize], values: &[T]) -> String {
        let bytes = bytemuck::cast_slice(values);
        Preview(&Output { name: "x", dtype: T::DTYPE, shape, bytes }).to_string()
    }

    #[test]
    fn floats_of_any_size_stay_short() {
        let text = preview(&[2, 2], &[0.5, 1e-9, f32::NAN, f32::NEG_INFINITY]);
        assert_eq!(text, "x: f32 [2, 2]\n  0.50000  1.00e-9\n      NaN     -inf\n");
    }

    #[test]
    fn scalars_and_empty_outputs_are_shown() {
        assert_eq!(preview(&[], &[7i64]), "x: i64 []\n  7\n");
        assert_eq!(preview::<f32>(&[3, 0], &[]), "x: f32 [3, 0]\n");
    }

    #[test]
    fn what_is_left_out_is_marked() {
        let text = preview(&[2, 5, 9], &[1i32; 90]);
        assert_eq!(text.lines().nth(1), Some("  1  1  1  1  1  1  1  1  ..."));
        assert_eq!(text.lines().nth(9), Some("  ... and 2 more"));
    }
}
