//! How the op is launched on a GPU of either vendor.
//!
//! A problem holds no addresses, so any variant may meet weights, or those of a norm, that are not aligned as its loads
//! need. It then hands the call to the baseline.

mod kernels;
mod ring;

pub(super) use kernels::may_launch;
use kernels::member;
pub(super) use ring::RING;

use super::call::{Call, Workspace};
use super::{Norm, Problem};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};
use crate::ops::common::floats::Floats;
use crate::ops::common::gpu::Divisor;
use crate::ops::common::weights::Matrix;
use crate::ops::common::weights::blocks::PIECE_WEIGHTS;
use crate::tensor::ScratchSize;

// As in the kernels.
const VECTOR_BYTES: usize = 16;
const GROUP_COLUMNS: usize = 8;
const SHARED_BYTES: usize = 47 * 1024;
const ITEM_BYTES: usize = 8;
pub(super) const WIDE_SLOTS: usize = 64;
const MAX_TERMS: usize = 32;
const MAX_SORTED_EXPERTS: usize = 4096;

static AROUND_SINGLE: [&[Kernel]; 1] = [&kernels::BASELINE];
static AROUND_TILES: [&[Kernel]; 3] = [&kernels::PREPARE, &kernels::FINISH, &kernels::BASELINE];

pub(super) const SINGLE: Variant<Problem> =
    Variant::gpu("single", "A row of y at a time, all in one launch", &kernels::SINGLE, single)
        .accepting(|problem| accepts_single(problem, problem.is_summed))
        .borrowing(&AROUND_SINGLE);

pub(super) const UNFUSED: Variant<Problem> = Variant::gpu(
    "unfused",
    "The norm, each product and the rest as launches of their own",
    &kernels::SINGLE,
    unfused,
)
.accepting(|problem| problem.may_be_unfused().and(accepts_single(problem, false)))
.with_scratch(|problem, _| ScratchSize::bytes(unfused_workspace(&problem.within_unfused()).end))
.borrowing(&AROUND_TILES);

macro_rules! tiled {
    ($name:literal, $about:literal, $tiling:ident) => {
        // SAFETY: the dispatcher's promises are passed on.
        Variant::gpu($name, $about, $tiling.family, |problem, operands, launcher| unsafe {
            $tiling.launch(problem, operands, launcher)
        })
        .accepting(|problem| $tiling.accepts(problem))
        .with_scratch(|problem, _| ScratchSize::bytes($tiling.workspace(problem).end))
        .borrowing(&AROUND_TILES)
    };
}

pub(super) const SEVERAL: Variant<Problem> =
    tiled!("several", "Tiles of 8 tokens, by dot products", BY_EIGHT);
pub(super) const NARROW: Variant<Problem> =
    tiled!("narrow", "Tiles of 16 tokens on tensor cores, with the columns split", BY_SIXTEEN);
pub(super) const WIDE: Variant<Problem> =
    tiled!("wide", "Tiles of 64 tokens on tensor cores", BY_SIXTY_FOUR);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "A wave an element of y", &kernels::BASELINE, baseline);

const BY_EIGHT: Tiling =
    Tiling { family: &kernels::SEVERAL, slots: 8, pairs: 8, is_on_tensor_cores: false };
const BY_SIXTEEN: Tiling =
    Tiling { family: &kernels::NARROW, slots: 16, pairs: 16, is_on_tensor_cores: true };
const BY_SIXTY_FOUR: Tiling =
    Tiling { family: &kernels::WIDE, slots: WIDE_SLOTS, pairs: 64, is_on_tensor_cores: true };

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
    /// The blocks that share a row of y.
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
        let blocks = problem.y.len().div_ceil(kernels::FINISH_THREADS as usize);
        // SAFETY: the caller's promises are passed on.
        unsafe { launcher.launch(&kernels::FINISH[0], blocks, self) }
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

/// The weights that a lane reads at a time.
fn piece_columns(problem: &Problem) -> usize {
    let format = problem.storage.format();
    if format.has_blocks() { PIECE_WEIGHTS } else { VECTOR_BYTES / format.dtype().size() }
}

/// What x takes in a block that stages its own, where an element of y has so many slots.
fn staged_bytes(problem: &Problem, terms: usize) -> usize {
    let form = match problem.storage.format().has_blocks() {
        true => Form::Bytes,
        false if kernels::is_all_16_bit(problem) => Form::of(problem.x_type),
        false => Form::F32,
    };
    form.row_bytes(problem.columns * if problem.x_is_per_slot { terms } else { 1 })
}

/// The blocks that share each of so many rows of y, if one has room for the sums of `most` pairs.
fn parts_of_row(pairs: usize, most: usize, rows: usize, device: &DeviceInfo) -> usize {
    // Whole rounds of blocks end together.
    pairs.div_ceil(most).next_multiple_of((device.units / rows).max(1)).min(pairs)
}

/// How a block of `single` divides its shared memory, where an element of y has so many slots.
struct Room {
    x_bytes: usize,
    /// The most that the rest has room for the sums of.
    pairs: usize,
}

impl Room {
    fn new(problem: &Problem, terms: usize) -> Self {
        // No kernel's stretches are shorter.
        let depth = if problem.storage.format().has_blocks() { 1 } else { 4 };
        let (x_bytes, stretch) =
            (staged_bytes(problem, terms), 32 * depth * piece_columns(problem));
        let pair_bytes = terms * problem.columns.div_ceil(stretch) * ITEM_BYTES;
        Self { x_bytes, pairs: SHARED_BYTES.saturating_sub(x_bytes) / pair_bytes }
    }
}

fn accepts_single(problem: &Problem, is_summed: bool) -> Result<(), &'static str> {
    /// With fewer, staging x would be most of a block's work.
    const LEAST_PAIRS: usize = 16;
    accepts_columns(problem)?;
    let terms = if is_summed { problem.slots_per_token } else { 1 };
    if terms > MAX_TERMS || terms > 1 && problem.x_is_per_slot && problem.norm != Norm::None {
        Err("at most 32 experts in a sum, and a norm only on an x that they share")
    } else if Room::new(problem, terms).pairs < LEAST_PAIRS {
        Err("a token's x to fit shared memory")
    } else {
        accepts_blocks(problem.slots(), problem.rows)
    }
}

/// # Safety
///
/// `params` must be valid for the problem, but for the fields that share out the work.
unsafe fn launch_single(
    problem: &Problem,
    params: Params,
    device: &DeviceInfo,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let terms = if problem.is_summed && params.sums == 0 { problem.slots_per_token } else { 1 };
    let pairs = if params.call.gate.is_present() { problem.rows } else { problem.rows.div_ceil(2) };
    let (runs, room) = (problem.slots() / terms, Room::new(problem, terms));
    let parts = parts_of_row(pairs, room.pairs, runs, device);
    let params = Params { parts: Divisor::new(parts), staged_step: room.x_bytes, ..params };
    // SAFETY: the caller vouches for the rest, and no block has more items than it has room for.
    unsafe { params.launch(launcher, member(&kernels::SINGLE, problem), runs * parts) }
}

unsafe fn single(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let call = Call::new(problem, operands);
    // SAFETY: the caller's promises are passed on.
    unsafe {
        if !is_aligned(&call) {
            return baseline(problem, operands, launcher);
        }
        launch_single(problem, Params::new(call), operands.device, launcher)
    }
}

fn unfused_workspace(problem: &Problem) -> Workspace {
    let staged = if problem.norm == Norm::None { 0 } else { Form::F32.row_bytes(problem.columns) };
    Workspace::new(problem, staged, true, None)
}

unsafe fn unfused(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let (call, workspace, scratch) =
        (Call::new(problem, operands), unfused_workspace(problem), operands.scratch.address);
    let whole = Params {
        staged: scratch + workspace.staged,
        staged_step: Form::F32.row_bytes(problem.columns),
        sums: scratch + workspace.sums,
        sums_step: problem.sums_per_slot(),
        ..Params::new(call)
    };
    let mut bare = call;
    (bare.gate, bare.norm) = (Matrix::ABSENT, Norm::None);
    [bare.norm_weight, bare.norm_bias, bare.bias] = [Floats::ABSENT; 3];
    // SAFETY: the operands were validated, and the workspace has room for the normalised x and for
    // the sums of both matrices.
    unsafe {
        if !is_aligned(&call) {
            return baseline(problem, operands, launcher);
        }
        if problem.norm != Norm::None {
            whole.launch(launcher, &kernels::PREPARE[0], problem.x_rows())?;
            let normalised = Layout::contiguous(DType::F32, [problem.x_rows(), problem.columns])?;
            bare.x = Floats::new(DType::F32, Rows::new(whole.staged, &normalised));
        }
        for (half, matrix) in
            [call.weight, call.gate].into_iter().filter(Matrix::is_present).enumerate()
        {
            bare.weight = matrix;
            let params = Params {
                sums: whole.sums + half * problem.rows * size_of::<f32>(),
                call: bare,
                ..whole
            };
            launch_single(problem, params, operands.device, launcher)?;
        }
        whole.finish(problem, launcher)
    }
}

/// The blocks of `wide` for each multiprocessor, if the slots are spread evenly.
pub(super) fn wide_tiles_per_unit(problem: &Problem, device: &DeviceInfo) -> f64 {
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
