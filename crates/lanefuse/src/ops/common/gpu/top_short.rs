//! The limits of `top_short.cuh`, and how its kernels are launched.

// As in the kernels.
pub(crate) const THREADS: u32 = 128;
const MAX_COLUMNS: usize = 1024;

pub(crate) fn accepts(columns: usize) -> Result<(), &'static str> {
    if columns <= MAX_COLUMNS { Ok(()) } else { Err("rows of up to 1024 columns") }
}

/// Waves of 64 lanes take two rows each.
pub(crate) fn blocks(rows: usize) -> usize {
    rows.div_ceil(THREADS as usize / 32)
}
