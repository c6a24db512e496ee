//! The variants for many tokens. One launch stages x and sorts the slots, and the next takes them in tiles.

use super::kernels::{self, member};
use super::{AROUND, Form, Params, accepts_blocks, accepts_columns, baseline, is_aligned};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{Kernel, Launcher};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::Divisor;
use crate::ops::common::weights::WeightFormat;
use crate::ops::gemv::call::{Call, Workspace};
use crate::ops::gemv::{Norm, Problem};
use crate::tensor::ScratchSize;

// As in the kernels.
const MAX_SORTED_EXPERTS: usize = 4096;
/// Their sums are rounded towards zero, which in a longer row adds up to more than is allowed.
const MOST_ON_TENSOR_CORES: usize = 1 << 16;

macro_rules! tiled {
    ($name:literal, $about:literal, $tiling:ident) => {
        // SAFETY: the dispatcher's promises are passed on.
        Variant::gpu($name, $about, $tiling.family, |problem, operands, launcher| unsafe {
            $tiling.launch(problem, operands, launcher)
        })
        .accepting(|problem| $tiling.accepts(problem))
        .with_scratch(|problem, _| ScratchSize::bytes($tiling.workspace(problem).end))
        .borrowing(&AROUND)
    };
}

pub(in crate::ops::gemv) const SEVERAL: Variant<Problem> =
    tiled!("several", "Tiles of 8 tokens, by dot products", SEVERAL_TILING);
pub(in crate::ops::gemv) const NARROW: Variant<Problem> =
    tiled!("narrow", "Tiles of 16 tokens on tensor cores, with the columns split", NARROW_TILING);
pub(in crate::ops::gemv) const WIDE: Variant<Problem> =
    tiled!("wide", "Tiles of 128 tokens on tensor cores", WIDE_TILING);

const SEVERAL_TILING: Tiling = Tiling {
    family: &kernels::SEVERAL,
    slots: 8,
    pairs: 8,
    forms: [Form::Bytes, Form::F32, Form::F32],
    is_on_tensor_cores: false,
};
pub(in crate::ops::gemv) const NARROW_TILING: Tiling = Tiling {
    family: &kernels::NARROW,
    slots: 16,
    pairs: 16,
    forms: [Form::BF16, Form::F16, Form::BF16],
    is_on_tensor_cores: true,
};
pub(in crate::ops::gemv) const WIDE_TILING: Tiling = Tiling {
    family: &kernels::WIDE,
    slots: 128,
    pairs: 64,
    forms: [Form::WovenForBlocks, Form::WovenF16, Form::WovenBF16],
    is_on_tensor_cores: true,
};

/// By a block of `prepare`, whose 512 threads take 8 columns at a time. Each row has whole waves.
fn rows_staged_at_once(problem: &Problem) -> usize {
    if problem.norm == Norm::None {
        4096 / problem.columns.next_power_of_two().clamp(512, 4096)
    } else {
        1
    }
}

/// A family of kernels whose blocks each take a tile of slots and a run of pairs.
pub(in crate::ops::gemv) struct Tiling {
    family: &'static [Kernel],
    slots: usize,
    pairs: usize,
    /// What they read x as: with blocks, with weights of f16, and with other floats.
    forms: [Form; 3],
    is_on_tensor_cores: bool,
}

impl Tiling {
    /// For each multiprocessor, if the slots are spread evenly.
    pub(in crate::ops::gemv) fn blocks_per_unit(
        &self,
        problem: &Problem,
        device: &DeviceInfo,
    ) -> f64 {
        let tiles =
            problem.used_experts() as f64 * (problem.slots_per_expert() / self.slots as f64).ceil();
        tiles * problem.sums_per_slot() as f64 / (2 * self.pairs * device.units) as f64
    }

    /// The slots in a tile, times the share of the GPU that the blocks fill.
    pub(in crate::ops::gemv) fn gain(&self, problem: &Problem, device: &DeviceInfo) -> f64 {
        self.blocks_per_unit(problem, device).min(1.0)
            * problem.slots_per_expert().min(self.slots as f64)
    }

    fn form(&self, problem: &Problem) -> Form {
        let [for_blocks, for_f16, for_others] = self.forms;
        match problem.storage.format() {
            format if format.has_blocks() => for_blocks,
            WeightFormat::F16 => for_f16,
            _ => for_others,
        }
    }

    fn parts(&self, problem: &Problem) -> usize {
        problem.sums_per_slot().div_ceil(2 * self.pairs)
    }

    fn accepts(&self, problem: &Problem) -> Result<(), &'static str> {
        accepts_columns(problem)?;
        if self.is_on_tensor_cores
            && !problem.storage.format().has_blocks()
            && !kernels::is_all_16_bit(problem)
        {
            Err("weights in blocks, or of the same 16-bit type as x")
        } else if self.is_on_tensor_cores && problem.columns > MOST_ON_TENSOR_CORES {
            Err("at most 65536 columns")
        } else if problem.experts > MAX_SORTED_EXPERTS {
            Err("at most 4096 experts")
        } else {
            accepts_blocks(problem.most_tiles(self.slots), self.parts(problem))
        }
    }

    fn workspace(&self, problem: &Problem) -> Workspace {
        Workspace::new(
            problem,
            self.form(problem).row_bytes(problem.columns),
            problem.is_summed,
            Some(self.slots),
        )
    }

    unsafe fn launch(
        &self,
        problem: &Problem,
        operands: &Operands,
        launcher: &Launcher<'_>,
    ) -> Result<()> {
        let (call, form, workspace) =
            (Call::new(problem, operands), self.form(problem), self.workspace(problem));
        let (tiles, at) =
            (problem.most_tiles(self.slots), |offset| operands.scratch.address + offset);
        let is_ready =
            form == Form::of(problem.x_type) && problem.norm == Norm::None && call.x.is_aligned();
        let as_it_is = call.x.rows.even_step().filter(|_| is_ready);
        let params = Params {
            staged: as_it_is.map_or(at(workspace.staged), |_| call.x.rows.address(0)),
            staged_step: as_it_is.unwrap_or(form.row_bytes(problem.columns)),
            sums: if problem.is_summed { at(workspace.sums) } else { 0 },
            sums_step: problem.sums_per_slot(),
            order: at(workspace.order),
            tiles: if problem.has_ids { at(workspace.tiles) } else { 0 },
            tile_count: tiles as u32,
            tile_slots: self.slots as u32,
            form,
            ..Params::new(call)
        };
        let rows_at_once = rows_staged_at_once(problem);
        let preparing = usize::from(problem.has_ids)
            + as_it_is.map_or(problem.x_rows().div_ceil(rows_at_once), |_| 0);
        // SAFETY: the operands were validated, and the workspace has room for all that is put there.
        unsafe {
            if !is_aligned(&call) {
                return baseline(problem, operands, launcher);
            }
            Params { parts: Divisor::new(rows_at_once), ..params }.launch(
                launcher,
                &kernels::PREPARE[0],
                preparing,
            )?;
            params.launch(launcher, member(self.family, problem), tiles * self.parts(problem))?;
            if problem.is_summed { params.finish(problem, launcher) } else { Ok(()) }
        }
    }
}
