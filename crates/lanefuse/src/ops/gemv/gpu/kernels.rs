//! The kernels' specialisations, and which one a problem takes.

use super::Params;
use super::resident::ResidentParams;
use super::ring::{ROOM_BYTES, RingParams};
use crate::backend::gpu::{Kernel, Source};
use crate::layout::DType;
use crate::ops::common::gpu as common;
use crate::ops::common::weights::WeightFormat;
use crate::ops::gemv::Problem;

// As in the kernels.
const SHARE_THREADS: u32 = 512;
const SEVERAL_THREADS: u32 = 128;
const NARROW_THREADS: u32 = 128;
const WIDE_THREADS: u32 = 128;
const WIDE_ROOM_BYTES: u32 = 128 * 66 * 8;
const SPREAD_THREADS: u32 = 256;
const PREPARE_THREADS: u32 = 512;
const FINISH_THREADS: u32 = 256;
pub(super) const BASELINE_THREADS: u32 = 256;

macro_rules! sources {
    ($($name:ident = $file:literal [$($included:path),*];)*) => {$(
        static $name: Source = Source { name: $file, text: include_str!($file), includes: &[$(&$included),*] };
    )*};
}

sources! {
    AROUND = "around.cuh" [common::SCAN, STAGING];
    CALL = "call.cuh" [common::ACTIVATION, common::DIVISOR, common::PER_ROW, common::WEIGHTS];
    NARROW_SOURCE = "narrow.cuh" [TENSOR];
    SEVERAL_SOURCE = "several.cuh" [STAGING];
    RESIDENT_SOURCE = "resident.cuh" [SHARE];
    RING_SOURCE = "ring.cuh" [SHARE];
    SHARE = "share.cuh" [STAGING];
    SINGLE_SOURCE = "single.cuh" [SHARE];
    STAGING = "staging.cuh" [CALL];
    SPREAD_SOURCE = "spread.cuh" [CALL];
    TENSOR = "tensor.cuh" [CALL];
    WIDE_SOURCE = "wide.cuh" [TENSOR];
}

/// A kernel for each format of blocks, raw and then packed, with `$form` as its form of x; and then one
/// for each of `$floats`. Registers allow so many blocks on a multiprocessor: with raw rows, with
/// packed ones, and with floats.
macro_rules! family {
    ($kernel:expr, $blocks:expr, $form:literal, [$($floats:literal),*]) => {
        family!(
            $kernel, $blocks, $form, [$($floats),*],
            Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 MXFP4 Q4_K Q5_K Q6_K
        )
    };
    ($kernel:expr, $blocks:expr, $form:literal, [$($floats:literal),*], $($format:ident)*) => {[
        $($kernel.blocks_per_unit($blocks[0]).arguments(concat!("Raw<", stringify!($format), ">, ", $form)),)*
        $($kernel.blocks_per_unit($blocks[1]).arguments(concat!("Packed<", stringify!($format), ">, ", $form)),)*
        $($kernel.blocks_per_unit($blocks[2]).arguments($floats),)*
    ]};
}

const BLOCK_FORMATS: usize = 9;

const fn kernel(source: &'static Source, function: &'static str, threads: u32) -> Kernel {
    Kernel::new::<Params>(source, function, threads).starting_early()
}

/// One for the kernels that stage x themselves, in the form that suits the weights.
macro_rules! staging_family {
    ($kernel:expr, $blocks:literal) => {
        family!(
            $kernel,
            [$blocks; 3],
            "gemv::ByteForm",
            [
                "Plain<f32>, gemv::FloatForm<f32>",
                "Plain<f16>, gemv::FloatForm<f32>",
                "Plain<bf16>, gemv::FloatForm<f32>",
                "Plain<f16>, gemv::FloatForm<f16>",
                "Plain<bf16>, gemv::FloatForm<bf16>"
            ]
        )
    };
}

pub(super) static SINGLE: [Kernel; 23] =
    staging_family!(kernel(&SINGLE_SOURCE, "gemv::single", SHARE_THREADS), 1);

pub(super) static RESIDENT: [Kernel; BLOCK_FORMATS] = {
    macro_rules! packed {
        ($($format:ident)*) => {[$(
            Kernel::new::<ResidentParams>(&RESIDENT_SOURCE, "gemv::resident", SHARE_THREADS)
                .starting_early()
                .arguments(concat!("Packed<", stringify!($format), ">"))
        ),*]};
    }
    packed!(Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 MXFP4 Q4_K Q5_K Q6_K)
};

pub(super) static RING: [Kernel; 23] = staging_family!(
    Kernel::new::<RingParams>(&RING_SOURCE, "gemv::ring", SHARE_THREADS)
        .copying_in_bulk(ROOM_BYTES as u32)
        .starting_early(),
    2
);

pub(super) static SEVERAL: [Kernel; 21] = family!(
    kernel(&SEVERAL_SOURCE, "gemv::several", SEVERAL_THREADS),
    [2, 3, 3],
    "gemv::ByteForm",
    [
        "Plain<f32>, gemv::FloatForm<f32>",
        "Plain<f16>, gemv::FloatForm<f32>",
        "Plain<bf16>, gemv::FloatForm<f32>"
    ]
);

pub(super) static NARROW: [Kernel; 20] = family!(
    kernel(&NARROW_SOURCE, "gemv::narrow", NARROW_THREADS)
        .starting_early_when_full()
        .on_tensor_cores(),
    [2, 3, 3],
    "bf16",
    ["Plain<f16>, f16", "Plain<bf16>, bf16"]
);

pub(super) static WIDE: [Kernel; 20] = family!(
    kernel(&WIDE_SOURCE, "gemv::wide", WIDE_THREADS)
        .starting_early_when_full()
        .on_tensor_cores()
        .with_room(WIDE_ROOM_BYTES),
    [2, 2, 2],
    "bf16",
    ["Plain<f16>, f16", "Plain<bf16>, bf16"]
);

pub(super) static SPREAD: [Kernel; 3] =
    kernel(&SPREAD_SOURCE, "gemv::spread", SPREAD_THREADS).blocks_per_unit(2).for_each_float();

pub(super) static PREPARE: [Kernel; 1] = [kernel(&AROUND, "gemv::prepare", PREPARE_THREADS)];
pub(super) static FINISH: [Kernel; 1] = [kernel(&AROUND, "gemv::finish", FINISH_THREADS)];
pub(super) static BASELINE: [Kernel; 1] =
    [Kernel::new::<Params>(&AROUND, "gemv::baseline", BASELINE_THREADS)];

/// Whether x and the weights have one 16-bit type.
pub(super) fn is_all_16_bit(problem: &Problem) -> bool {
    problem.x_type.size() == 2 && problem.storage.format().dtype() == problem.x_type
}

/// The member of a family that reads the problem's weights. Each family ends with those for
/// `is_all_16_bit`, where it has any.
pub(super) fn member(family: &'static [Kernel], problem: &Problem) -> &'static Kernel {
    let format = problem.storage.format();
    &family[if format.has_blocks() {
        // A family may lack those for raw rows.
        let skips_raw = problem.storage.is_packed() && family.len() > BLOCK_FORMATS;
        format as usize - WeightFormat::Q4_0 as usize + BLOCK_FORMATS * usize::from(skips_raw)
    } else if is_all_16_bit(problem) {
        family.len() - if problem.x_type == DType::F16 { 2 } else { 1 }
    } else {
        // A family that has none of these is not asked to launch one.
        (2 * BLOCK_FORMATS + format as usize).min(family.len() - 1)
    }]
}

/// Leaves out the kernels for other formats.
pub(in crate::ops::gemv) fn may_launch(problem: &Problem, kernel: &Kernel) -> bool {
    if SPREAD.as_ptr_range().contains(&std::ptr::from_ref(kernel)) {
        return kernel.dtype == Some(problem.storage.format().dtype());
    }
    let families: [&[Kernel]; 6] = [&RESIDENT, &RING, &SINGLE, &SEVERAL, &NARROW, &WIDE];
    let family =
        families.into_iter().find(|it| it.as_ptr_range().contains(&std::ptr::from_ref(kernel)));
    let has_packed_blocks = problem.storage.is_packed() && problem.storage.format().has_blocks();
    family.is_none_or(|family| {
        (family.len() > BLOCK_FORMATS || has_packed_blocks)
            && std::ptr::eq(member(family, problem), kernel)
    })
}
