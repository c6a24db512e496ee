//! The variants for many tokens. One launch stages x and sorts the slots, and the next takes them in tiles.

use super::kernels::{self, member};
use super::{AROUND, Form, Params, accepts_blocks, accepts_columns, baseline, is_aligned};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{Kernel, Launcher};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::gemv::call::{Call, Workspace};
use crate::ops::gemv::{Norm, Problem};
use crate::tensor::ScratchSize;

// As in the kernels.
pub(in crate::ops::gemv) const WIDE_SLOTS: usize = 64;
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
    tiled!("several", "Tiles of 8 tokens, by dot products", BY_EIGHT);
pub(in crate::ops::gemv) const NARROW: Variant<Problem> =
    tiled!("narrow", "Tiles of 16 tokens on tensor cores, with the columns split", BY_SIXTEEN);
pub(in crate::ops::gemv) const WIDE: Variant<Problem> =
    tiled!("wide", "Tiles of 64 tokens on tensor cores", BY_SIXTY_FOUR);

const BY_EIGHT: Tiling =
    Tiling { family: &kernels::SEVERAL, slots: 8, pairs: 8, is_on_tensor_cores: false };
const BY_SIXTEEN: Tiling =
    Tiling { family: &kernels::NARROW, slots: 16, pairs: 16, is_on_tensor_cores: true };
const BY_SIXTY_FOUR: Tiling =
    Tiling { family: &kernels::WIDE, slots: WIDE_SLOTS, pairs: 64, is_on_tensor_cores: true };

/// The blocks of `wide` for each multiprocessor, if the slots are spread evenly.
pub(in crate::ops::gemv) fn wide_tiles_per_unit(problem: &Problem, device: &DeviceInfo) -> f64 {
    let tiles =
        problem.used_experts() as f64 * (problem.slots_per_expert() / WIDE_SLOTS as f64).ceil();
    tiles * problem.sums_per_slot() as f64 / (2 * BY_SIXTY_FOUR.pairs * device.units) as f64
}

/// A family of kernels whose blocks each take a tile of slots and a run of pairs.
struct Tiling {
    family: &'static [Kernel],
    slots: usize,
    pairs: usize,
    is_on_tensor_cores: bool,
}

impl Tiling {
    fn form(&self, problem: &Problem) -> Form {
        match (self.is_on_tensor_cores, problem.storage.format().has_blocks()) {
            (true, true) => Form::BF16,
            (true, false) => Form::of(problem.x_type),
            (false, true) => Form::Bytes,
            (false, false) => Form::F32,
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
        let preparing = usize::from(problem.has_ids) + as_it_is.map_or(problem.x_rows(), |_| 0);
        // SAFETY: the operands were validated, and the workspace has room for all that is put there.
        unsafe {
            if !is_aligned(&call) {
                return baseline(problem, operands, launcher);
            }
            params.launch(launcher, &kernels::PREPARE[0], preparing)?;
            params.launch(launcher, member(self.family, problem), tiles * self.parts(problem))?;
            if problem.is_summed { params.finish(problem, launcher) } else { Ok(()) }
        }
    }
}
