//! How the op is launched on a GPU of either vendor.
//!
//! A problem holds no addresses, so any variant may meet weights, or those of a norm, that are not aligned as its loads
//! need. It then hands the call to the baseline.

mod kernels;
mod resident;
mod ring;
mod single;
mod spread;
mod tiled;

pub(super) use kernels::may_launch;
pub(super) use resident::RESIDENT;
pub(super) use ring::RING;
pub(super) use single::{SINGLE, UNFUSED};
pub(super) use spread::SPREAD;
pub(super) use tiled::{NARROW, NARROW_TILING, SEVERAL, WIDE, WIDE_TILING};

use super::Problem;
use super::call::Call;
use crate::backend::gpu::{self, Kernel, Launcher};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::DType;
use crate::ops::common::floats::Floats;
use crate::ops::common::gpu::{Divisor, VECTOR_BYTES};
use crate::ops::common::weights::blocks::PIECE_WEIGHTS;

// As in the kernels.
const FINISH_COLUMNS: usize = 1024;
const WOVEN_COLUMNS: usize = 128;
const GROUP_COLUMNS: usize = 8;

static AROUND: [&[Kernel]; 3] = [&kernels::PREPARE, &kernels::FINISH, &kernels::BASELINE];

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "A wave an element of y", &kernels::BASELINE, baseline);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    /// Rows of x in the form that a product reads, and the bytes between them. `single` stages its
    /// own, in so many bytes of shared memory.
    staged: usize,
    staged_step: usize,
    /// Where unfinished sums go, or 0 to finish them at once; and the sums from slot to slot.
    sums: usize,
    sums_step: usize,
    /// These two are 0 unless slots are sorted by expert.
    order: usize,
    tiles: usize,
    tile_count: u32,
    tile_slots: u32,
    first_block: u32,
    /// The blocks that share a row of y. For `spread` and `finish` it is the parts of each sum, and
    /// for `prepare` the rows of x that a block takes.
    parts: Divisor,
    form: Form,
    call: Call,
}

// SAFETY: the kernels' struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "gemv::Params";
}

impl Params {
    fn new(call: Call) -> Self {
        Self {
            staged: 0,
            staged_step: 0,
            sums: 0,
            sums_step: 0,
            order: 0,
            tiles: 0,
            tile_count: 0,
            tile_slots: 0,
            first_block: 0,
            parts: Divisor::new(1),
            form: Form::F32,
            call,
        }
    }

    /// # Safety
    ///
    /// They must be valid for so many blocks of the kernel.
    unsafe fn launch(
        &self,
        launcher: &Launcher<'_>,
        kernel: &'static Kernel,
        blocks: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promises are passed on.
        unsafe { launcher.launch_rows(kernel, blocks, |first_block| Self { first_block, ..*self }) }
    }

    /// The same for the kernel that makes y from the sums.
    unsafe fn finish(&self, problem: &Problem, launcher: &Launcher<'_>) -> Result<()> {
        let blocks = problem.y.row_count() * problem.rows.div_ceil(FINISH_COLUMNS);
        // SAFETY: the caller's promises are passed on.
        unsafe { self.launch(launcher, &kernels::FINISH[0], blocks) }
    }
}

/// What x is staged as.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Form {
    F32,
    F16,
    BF16,
    Bytes,
    /// In the order in which the lanes of `wide` hold their weights.
    WovenF16,
    WovenBF16,
    WovenForBlocks,
}

impl Form {
    fn of(dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self::F16,
            DType::BF16 => Self::BF16,
            _ => Self::F32,
        }
    }

    fn row_bytes(self, columns: usize) -> usize {
        match self {
            Self::F32 => 4 * columns,
            Self::F16 | Self::BF16 => 2 * columns,
            Self::WovenF16 | Self::WovenBF16 | Self::WovenForBlocks => {
                2 * columns.next_multiple_of(WOVEN_COLUMNS)
            }
            Self::Bytes => (columns / PIECE_WEIGHTS * 40).next_multiple_of(VECTOR_BYTES),
        }
    }
}

fn is_aligned(call: &Call) -> bool {
    [call.weight, call.gate].iter().all(|matrix| matrix.is_aligned_for(call.storage))
        && [call.norm_weight, call.norm_bias].iter().all(Floats::is_aligned)
}

fn accepts_columns(problem: &Problem) -> Result<(), &'static str> {
    match problem.columns > 0
        && problem.columns.is_multiple_of(GROUP_COLUMNS)
        && problem.slots_per_token > 0
    {
        true => Ok(()),
        false => Err("columns in multiples of 8, and something to multiply"),
    }
}

/// Launches number their blocks in 32 bits.
fn accepts_blocks(runs: usize, parts: usize) -> Result<(), &'static str> {
    if runs.saturating_mul(parts) <= u32::MAX as usize {
        Ok(())
    } else {
        Err("fewer than 2^32 blocks")
    }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let blocks = problem.y.len().div_ceil(kernels::BASELINE_THREADS as usize / 32);
    // SAFETY: the operands were validated for the problem.
    unsafe {
        launcher.launch(&kernels::BASELINE[0], blocks, &Params::new(Call::new(problem, operands)))
    }
}
