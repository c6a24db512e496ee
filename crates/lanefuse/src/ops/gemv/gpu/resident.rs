//! What `resident` takes, and how it is launched.

use super::single::{accepts_single, launch_shares, single};
use super::{Params, is_aligned, kernels};
use crate::backend::gpu::Launcher;
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::VECTOR_BYTES;
use crate::ops::gemv::call::Call;
use crate::ops::gemv::{NORM_BIAS, Norm, Problem};

/// A stretch for each of a block's waves.
const MOST_COLUMNS: usize = 32_768;

pub(in crate::ops::gemv) const RESIDENT: Variant<Problem> =
    Variant::gpu("resident", "As `single`, with x in registers", &kernels::RESIDENT, launch)
        .accepting(accepts)
        .borrowing(const { &[&kernels::SINGLE, &kernels::BASELINE] });

fn accepts(problem: &Problem) -> Result<(), &'static str> {
    if !(problem.storage.is_packed() && problem.storage.format().has_blocks()) || problem.has_ids {
        Err("packed blocks, and no experts")
    } else if problem.norm == Norm::Layer {
        Err("no LayerNorm")
    } else if problem.columns > MOST_COLUMNS || !problem.sums_per_slot().is_multiple_of(2) {
        Err("at most 32768 columns, and a gate or an even number of rows")
    } else {
        accepts_single(problem, false)
    }
}

unsafe fn launch(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let call = Call::new(problem, operands);
    let row_bytes = problem.storage.format().row_bytes(problem.columns).unwrap_or_default();
    let has_no_gaps = [call.weight, call.gate]
        .iter()
        .all(|it| !it.is_present() || it.row_step == row_bytes.next_multiple_of(VECTOR_BYTES));
    let is_plain = has_no_gaps
        && [call.x, call.residual, call.y].iter().all(|it| it.rows.even_step().is_some())
        && operands.get(NORM_BIAS).is_none();
    // SAFETY: the caller's promises are passed on, and `single` accepts the problem too.
    unsafe {
        if is_plain && is_aligned(&call) && call.x.is_aligned() {
            launch_shares(&kernels::RESIDENT, problem, Params::new(call), operands.device, launcher)
        } else {
            single(problem, operands, launcher)
        }
    }
}
