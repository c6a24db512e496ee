//! How the ops are launched on a GPU of either vendor.

pub(super) mod backward;
pub(super) mod decode;
pub(super) mod strips;

use super::{Problem, Tensors};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu as common;

// These mirror the constants in the kernels.
const THREADS: usize = 128;
const TILE_ROWS: usize = 32;
const MAX_WAVE: usize = 64;
/// The tuned kernels are built for heads of these sizes, and pad others.
const SHORT_HEAD: usize = 64;
const LONG_HEAD: usize = 128;
const BROAD_HEAD: usize = 256;

static COMMON: Source = Source {
    name: "attention.cuh",
    text: include_str!("attention.cuh"),
    includes: &[&common::HEADS, &common::PER_ROW, &common::PIECE],
};
static TILE_SOURCE: Source =
    Source { name: "attention_tiles.cuh", text: include_str!("tiles.cuh"), includes: &[&COMMON] };

const TILE_KERNEL: Kernel =
    Kernel::new::<Params>(&TILE_SOURCE, "attention::tiles", THREADS as u32).blocks_per_unit(3);
static SHORT_TILE_KERNELS: [Kernel; 3] = TILE_KERNEL.arguments("64").for_each_float();
static LONG_TILE_KERNELS: [Kernel; 3] = TILE_KERNEL.arguments("128").for_each_float();
static BASELINE_KERNELS: [Kernel; 3] =
    Kernel::new::<Params>(&COMMON, "attention::baseline", THREADS as u32).for_each_float();

pub(super) const TILES: Variant<Problem> = Variant::gpu(
    "tiles",
    "A block takes 32 queries through tiles of keys",
    &LONG_TILE_KERNELS,
    tiles,
)
.borrowing(const { &[&SHORT_TILE_KERNELS] })
.accepting(has_regular_heads);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "A wave takes a query; any head", &BASELINE_KERNELS, baseline);

fn has_usual_heads(problem: &Problem) -> Result<(), &'static str> {
    if problem.head_len <= LONG_HEAD { Ok(()) } else { Err("heads of up to 128 elements") }
}

fn has_regular_heads(problem: &Problem) -> Result<(), &'static str> {
    match problem.head_len <= LONG_HEAD && problem.head_len.is_multiple_of(8) {
        true => Ok(()),
        false => Err("heads of a multiple of 8 elements, up to 128"),
    }
}

fn has_broad_heads(problem: &Problem) -> Result<(), &'static str> {
    let is_broad = (LONG_HEAD + 1..=BROAD_HEAD).contains(&problem.head_len);
    match is_broad && problem.head_len.is_multiple_of(8) && problem.dtype.size() == 2 {
        true => Ok(()),
        false => Err("f16 or bf16, and heads of a multiple of 8 elements from 136 to 256"),
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    batch: u32,
    queries: u32,
    keys: u32,
    kv_heads: u32,
    group: u32,
    head_len: u32,
    is_causal: u32,
    scale_log2: f32,
    /// For kernels with more blocks than one launch has: where this launch starts.
    first_block: u32,
    /// For kernels on matrix units: the heads whose blocks run side by side.
    section_heads: u32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "attention::Params";
}

impl Params {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        Self {
            tensors: Tensors::new(problem, operands),
            batch: problem.batch as u32,
            queries: problem.queries as u32,
            keys: problem.keys as u32,
            kv_heads: problem.kv_heads as u32,
            group: problem.group as u32,
            head_len: problem.head_len as u32,
            is_causal: problem.is_causal.into(),
            scale_log2: problem.scale_log2(),
            first_block: 0,
            section_heads: 1,
        }
    }

    /// Whether the inputs' heads are whole, aligned units of so many bytes.
    fn has_heads_in(&self, bytes: usize, problem: &Problem) -> bool {
        let Tensors { q, k, v, .. } = &self.tensors;
        (problem.head_len * problem.dtype.size()).is_multiple_of(bytes)
            && [q, k, v].iter().all(|it| it.is_aligned(bytes))
    }
}

/// A launch whose blocks each take a tile of one head's tokens, and go through that head's others.
struct Pass {
    kernel: &'static Kernel,
    blocks: usize,
    section_heads: usize,
}

impl Pass {
    /// What the blocks of a section go through. With their own tokens, a large GPU's cache holds it.
    const SECTION_BYTES: usize = 12 << 20;

    fn over_queries(problem: &Problem, family: &'static [Kernel], tile: usize) -> Self {
        let (tiles, others) = (problem.queries.div_ceil(tile), problem.keys / problem.group.max(1));
        Self::new(problem, family, [problem.heads(), tiles, others])
    }

    fn over_keys(problem: &Problem, family: &'static [Kernel], tile: usize) -> Self {
        Self::new(
            problem,
            family,
            [problem.kv_heads, problem.keys.div_ceil(tile), problem.group_rows()],
        )
    }

    fn new(
        problem: &Problem,
        family: &'static [Kernel],
        [heads, tiles, others]: [usize; 3],
    ) -> Self {
        let heads = problem.batch * heads;
        let bytes = heads * 2 * others * problem.head_len * problem.dtype.size();
        let section_heads = heads.div_ceil(bytes.div_ceil(Self::SECTION_BYTES).max(1));
        Self {
            kernel: Kernel::for_dtype(family, problem.dtype),
            blocks: heads * tiles,
            section_heads,
        }
    }

    fn params(&self, params: Params, first_block: u32) -> Params {
        Params { first_block, section_heads: self.section_heads as u32, ..params }
    }
}

/// The member of two families, for short heads and for long ones, that a problem needs.
fn kernel_for(problem: &Problem, [short, long]: [&'static [Kernel]; 2]) -> &'static Kernel {
    Kernel::for_dtype(if problem.head_len <= SHORT_HEAD { short } else { long }, problem.dtype)
}

unsafe fn tiles(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let params = Params::new(problem, operands);
    let kernel = kernel_for(problem, [&SHORT_TILE_KERNELS, &LONG_TILE_KERNELS]);
    let blocks = problem.batch * problem.kv_heads * problem.group_rows().div_ceil(TILE_ROWS);
    // SAFETY: the operands are valid for the problem.
    unsafe { launcher.launch(kernel, blocks, &params) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&BASELINE_KERNELS, problem.dtype);
    let blocks = (problem.batch * problem.queries * problem.heads()).div_ceil(THREADS / MAX_WAVE);
    // SAFETY: the operands are valid for the problem.
    unsafe { launcher.launch(kernel, blocks, &Params::new(problem, operands)) }
}
