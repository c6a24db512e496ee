//! The limits of `top_short.cuh`, and how its kernels are launched.

use crate::backend::gpu::{Kernel, Params, Source};

// As in the kernels.
const THREADS: u32 = 128;
const MAX_SHORT_COLUMNS: usize = 1024;
const MAX_MEDIUM_COLUMNS: usize = 4096;

/// For short rows, and for medium ones.
pub(crate) const fn kernels<P: Params>(
    source: &'static Source,
    function: &'static str,
) -> [[Kernel; 3]; 2] {
    let kernel = Kernel::new::<P>(source, function, THREADS);
    [
        kernel.arguments("top_short::Short").for_each_float(),
        kernel.arguments("top_short::Medium").for_each_float(),
    ]
}

pub(crate) fn is_short(columns: usize) -> Result<(), &'static str> {
    if columns <= MAX_SHORT_COLUMNS { Ok(()) } else { Err("rows of up to 1024 columns") }
}

pub(crate) fn is_medium(columns: usize) -> Result<(), &'static str> {
    if columns <= MAX_MEDIUM_COLUMNS { Ok(()) } else { Err("rows of up to 4096 columns") }
}

/// Waves of 64 lanes take two rows each.
pub(crate) fn blocks(rows: usize) -> usize {
    rows.div_ceil(THREADS as usize / 32)
}
