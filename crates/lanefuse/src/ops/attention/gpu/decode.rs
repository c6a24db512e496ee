//! How `attention_decode` is launched. The lengths are only on the device, so each tile of heads gets
//! as many blocks as the GPU can hold at once, and the kernel decides which of them it needs.

use super::{
    BASELINE_KERNELS, BROAD_HEAD, COMMON, LONG_HEAD, Params, has_broad_heads, has_usual_heads,
    kernel_for,
};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::attention::Problem;
use crate::ops::common::gpu::{DIVISOR, Divisor, VECTOR_BYTES};
use crate::tensor::ScratchSize;

// These mirror the kernels.
const TILE_HEADS: usize = 4;
const GROUPED_HEADS: usize = 8;

/// Registers allow no more.
const THREADS_PER_UNIT: u32 = 512;
const NARROW_THREADS: u32 = 128;
const GROUPED_THREADS: u32 = 256;
/// The last block would take longer to merge more parts than they save.
const MAX_SLOTS: usize = 64;
/// No part is shorter.
const LEAST_PART_KEYS: usize = 8;

static SOURCE: Source = Source {
    name: "attention_decode.cuh",
    text: include_str!("decode.cuh"),
    includes: &[&COMMON, &DIVISOR],
};

static GROUPED_SOURCE: Source = Source {
    name: "attention_decode_grouped.cuh",
    text: include_str!("decode_grouped.cuh"),
    includes: &[&SOURCE],
};

const fn family(threads: u32, arguments: &'static str) -> [Kernel; 3] {
    Kernel::new::<DecodeParams>(&SOURCE, "attention::decode", threads)
        .blocks_per_unit(THREADS_PER_UNIT / threads)
        .arguments(arguments)
        .starting_early()
        .for_each_float()
}

const fn grouped_family(head_len: &'static str) -> [Kernel; 2] {
    Kernel::new::<DecodeParams>(&GROUPED_SOURCE, "attention::decode_grouped", GROUPED_THREADS)
        .on_tensor_cores()
        .arguments(head_len)
        .starting_early()
        .for_each_16_bit_float()
}

static SHORT_GROUPED_KERNELS: [Kernel; 2] = grouped_family("64");
static LONG_GROUPED_KERNELS: [Kernel; 2] = grouped_family("128");
static SHORT_WIDE_KERNELS: [Kernel; 3] = family(THREADS_PER_UNIT, "64, 512");
static LONG_WIDE_KERNELS: [Kernel; 3] = family(THREADS_PER_UNIT, "128, 512");
static SHORT_NARROW_KERNELS: [Kernel; 3] = family(NARROW_THREADS, "64, 128");
static LONG_NARROW_KERNELS: [Kernel; 3] = family(NARROW_THREADS, "128, 128");
static BROAD_KERNELS: [Kernel; 2] = {
    let [kernel, ..] = family(NARROW_THREADS, "256, 128");
    kernel.blocks_per_unit(3).for_each_16_bit_float()
};
/// For heads that are not whole, aligned vectors. Gathering those takes more registers.
static WORD_KERNELS: [Kernel; 3] = {
    let [kernel, ..] = family(NARROW_THREADS, "128, 128, u32");
    kernel.blocks_per_unit(3).for_each_float()
};
static HALF_WORD_KERNELS: [Kernel; 2] = {
    let [kernel, ..] = family(NARROW_THREADS, "128, 128, u16");
    kernel.blocks_per_unit(2).for_each_16_bit_float()
};

macro_rules! variant {
    ($name:literal, $about:literal, $short:ident, $long:ident) => {
        // SAFETY: only the dispatcher launches a variant, on a problem that it accepts.
        Variant::gpu($name, $about, &$long, |problem, operands, launcher| unsafe {
            launch(kernel_for(problem, [&$short, &$long]), TILE_HEADS, problem, operands, launcher)
        })
        .borrowing(const { &[&$short, &WORD_KERNELS, &HALF_WORD_KERNELS] })
        .accepting(|problem| has_few_tiles(problem).and(has_usual_heads(problem)))
        .with_scratch(scratch)
        .synchronising()
    };
}

pub(crate) const WIDE: Variant<Problem> =
    variant!("wide", "Blocks of 512; for few sequences", SHORT_WIDE_KERNELS, LONG_WIDE_KERNELS);
pub(crate) const NARROW: Variant<Problem> =
    variant!("narrow", "Blocks of 128; for many", SHORT_NARROW_KERNELS, LONG_NARROW_KERNELS);

pub(crate) const GROUPED: Variant<Problem> = Variant::gpu(
    "grouped",
    "Tensor cores, for eight heads that share their keys",
    &LONG_GROUPED_KERNELS,
    grouped,
)
.borrowing(const { &[&SHORT_GROUPED_KERNELS, &WORD_KERNELS, &HALF_WORD_KERNELS] })
.accepting(|problem| match problem.dtype.size() {
    2 => has_few_tiles(problem).and(has_usual_heads(problem)),
    _ => Err("f16 or bf16"),
})
.with_scratch(scratch)
.synchronising();

pub(crate) const BROAD: Variant<Problem> =
    Variant::gpu("broad", "As `narrow`, for heads of up to 256", &BROAD_KERNELS, broad)
        .borrowing(const { &[&BASELINE_KERNELS] })
        .accepting(|problem| has_few_tiles(problem).and(has_broad_heads(problem)))
        .with_scratch(scratch)
        .synchronising();

fn has_few_tiles(problem: &Problem) -> Result<(), &'static str> {
    match tiles(problem) <= gpu::MAX_BLOCKS {
        true => Ok(()),
        false => Err("at most 2^21 heads in all sequences"),
    }
}

/// A tile is up to so many query heads of one sequence that share their keys.
fn tiles_of(problem: &Problem, tile_heads: usize) -> usize {
    problem.batch * problem.kv_heads * problem.group.div_ceil(tile_heads)
}

/// The most that any variant has.
pub(crate) fn tiles(problem: &Problem) -> usize {
    tiles_of(problem, TILE_HEADS)
}

/// Keys are only split among blocks that are all resident, so this is enough for any problem.
/// `grouped` has larger tiles, but fewer blocks.
fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    let blocks = device.units * (THREADS_PER_UNIT / NARROW_THREADS) as usize;
    let columns = if problem.head_len > LONG_HEAD { BROAD_HEAD } else { LONG_HEAD };
    let partial_bytes = (columns + 4) * size_of::<f32>();
    ScratchSize { bytes: blocks * TILE_HEADS * partial_bytes, counters: blocks }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct DecodeParams {
    common: Params,
    partials: usize,
    counters: usize,
    kv_divisor: Divisor,
    /// The tiles that share a head of keys.
    group_tiles: Divisor,
    /// The blocks that each tile has.
    slots: Divisor,
}

// SAFETY: the kernel's struct has these fields in this order, the first as its base.
unsafe impl gpu::Params for DecodeParams {
    const NAME: &'static str = "attention::DecodeParams";
}

unsafe fn grouped(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = kernel_for(problem, [&SHORT_GROUPED_KERNELS, &LONG_GROUPED_KERNELS]);
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(kernel, GROUPED_HEADS, problem, operands, launcher) }
}

unsafe fn broad(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&BROAD_KERNELS, problem.dtype);
    // SAFETY: the caller's promises are passed on.
    unsafe {
        match Params::new(problem, operands).has_heads_in(VECTOR_BYTES, problem) {
            true => launch(kernel, TILE_HEADS, problem, operands, launcher),
            false => super::baseline(problem, operands, launcher),
        }
    }
}

unsafe fn launch(
    kernel: &'static Kernel,
    tile_heads: usize,
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let common = Params::new(problem, operands);
    let (kernel, tile_heads) =
        match [VECTOR_BYTES, 4].map(|bytes| common.has_heads_in(bytes, problem)) {
            [true, _] => (kernel, tile_heads),
            [_, true] => (Kernel::for_dtype(&WORD_KERNELS, problem.dtype), TILE_HEADS),
            _ => (Kernel::for_dtype(&HALF_WORD_KERNELS, problem.dtype), TILE_HEADS),
        };
    let tiles = tiles_of(problem, tile_heads);
    let useful = (problem.keys / LEAST_PART_KEYS).clamp(tile_heads, MAX_SLOTS);
    let slots = (kernel.resident_blocks(operands.device.units) / tiles).clamp(1, useful);
    let params = DecodeParams {
        common,
        partials: operands.scratch.address,
        counters: operands.scratch.counters,
        kv_divisor: Divisor::new(problem.kv_heads),
        group_tiles: Divisor::new(problem.group.div_ceil(tile_heads)),
        slots: Divisor::new(slots),
    };
    // SAFETY: the operands are valid for the problem, and aligned if the kernel needs that.
    unsafe { launcher.launch(kernel, tiles * slots, &params) }
}
