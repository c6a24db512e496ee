//! How the op is launched on a GPU of either vendor.

use super::{Problem, Scoring, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::DType;
use crate::ops::common::gpu as common;
use crate::ops::common::order::Entry;
use crate::tensor::ScratchSize;

// These mirror the constants of the same names in the kernels.
const THREADS: usize = 128;
const BASELINE_THREADS: u32 = 256;
const QUAD: usize = 4;

const BASELINE_BLOCKS_PER_UNIT: usize = 4;

static SOURCE: Source = Source {
    name: "moe_gate.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[
        &common::MASS,
        &common::NETWORK,
        &common::PER_ROW,
        &common::RUNS,
        &common::SELECT,
        &common::SORT,
    ],
};

/// As in the kernels.
#[derive(Clone, Copy, PartialEq)]
#[expect(
    non_camel_case_types,
    clippy::upper_case_acronyms,
    reason = "the names are pasted into C++"
)]
enum Groups {
    NONE,
    IN_LANES,
    ANY,
}

/// How a kernel holds a token.
#[derive(Clone, Copy)]
struct Shape {
    lanes: usize,
    per_lane: usize,
}

impl Shape {
    fn group_lanes(self, problem: &Problem) -> usize {
        self.lanes / problem.groups.next_power_of_two()
    }

    fn holds(self, problem: &Problem, groups: Groups) -> bool {
        match groups {
            Groups::IN_LANES => self.group_lanes(problem) * self.per_lane >= problem.group_len(),
            _ => self.lanes * self.per_lane >= problem.experts,
        }
    }
}

/// Kernels that differ in their shape, smallest first.
struct Family {
    shapes: &'static [Shape],
    kernels: &'static [Kernel],
    groups: Groups,
    max_k: usize,
    needs: &'static str,
}

/// Each shape is its lanes, the experts in a lane, and how many of those the lane sorts.
macro_rules! variant {
    (
        $name:literal, $about:literal, groups: $groups:ident, max_k: $max_k:literal,
        shapes: [$(($lanes:literal, $per_lane:literal, $depth:literal)),*], needs: $needs:literal
    ) => {{
        const KERNEL: Kernel = Kernel::new::<Params>(&SOURCE, "moe_gate::route", THREADS as u32);
        static KERNELS: &[Kernel] =
            &[$(KERNEL.arguments(concat!($lanes, ", ", $per_lane, ", ", $depth, ", moe_gate::Groups::", stringify!($groups)))),*];
        static FAMILY: Family = Family {
            shapes: &[$(Shape { lanes: $lanes, per_lane: $per_lane }),*],
            kernels: KERNELS,
            groups: Groups::$groups,
            max_k: $max_k,
            needs: $needs,
        };
        // SAFETY: only the dispatcher launches a variant, with the promises that this needs.
        Variant::gpu($name, $about, KERNELS, |problem, operands, launcher| unsafe {
            FAMILY.launch(problem, operands, launcher)
        })
        .accepting(|problem| FAMILY.fit(problem).map(drop))
    }};
}

pub(super) const WAVE: Variant<Problem> = variant! {
    "wave", "32 lanes hold a token; for few tokens", groups: NONE, max_k: 32,
    shapes: [(32, 4, 4), (32, 8, 8), (32, 12, 12), (32, 16, 16), (32, 32, 32)],
    needs: "no groups, k of at most 32 and at most 1024 experts"
};

pub(super) const TEAM: Variant<Problem> = variant! {
    "team", "8 or 16 lanes hold a token; for many tokens", groups: NONE, max_k: 8,
    shapes: [(8, 8, 8), (8, 16, 8), (16, 16, 8), (16, 24, 8)],
    needs: "no groups, k of at most 8 and at most 384 experts"
};

pub(super) const GROUPED_WAVE: Variant<Problem> = variant! {
    "grouped_wave", "32 lanes hold a token, a few for each group", groups: IN_LANES, max_k: 32,
    shapes: [(32, 8, 8), (32, 16, 16), (32, 32, 32)],
    needs: "k of at most 32, and groups that fit a power of two of 32 lanes with 32 experts each"
};

pub(super) const GROUPED_TEAM: Variant<Problem> = variant! {
    "grouped_team", "8 or 16 lanes do, for many tokens", groups: IN_LANES, max_k: 8,
    shapes: [(8, 8, 8), (8, 24, 8), (16, 16, 8)],
    needs: "k of at most 8, and groups that fit a power of two of 16 lanes with 16 experts each"
};

pub(super) const ANY_GROUPS: Variant<Problem> = variant! {
    "any_groups", "32 lanes hold a token, and rank its groups apart", groups: ANY, max_k: 32,
    shapes: [(32, 8, 8), (32, 32, 32)],
    needs: "groups, k of at most 32 and at most 1024 experts"
};

static BASELINE_KERNELS: [Kernel; 1] =
    [Kernel::new::<Params>(&SOURCE, "moe_gate::baseline", BASELINE_THREADS)];

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "A block selects and sorts; any size", &BASELINE_KERNELS, baseline)
        .with_scratch(|problem, device| {
            let entries = baseline_blocks(problem, device) * (problem.groups + problem.k);
            ScratchSize::bytes(entries * size_of::<Entry>())
        });

impl Family {
    fn fit(&self, problem: &Problem) -> Result<(Shape, &'static Kernel), &'static str> {
        let suits =
            (self.groups == Groups::NONE) == (problem.groups == 1) && problem.k <= self.max_k;
        let mut members = self.shapes.iter().copied().zip(self.kernels);
        members.find(|(shape, _)| suits && shape.holds(problem, self.groups)).ok_or(self.needs)
    }

    unsafe fn launch(
        &self,
        problem: &Problem,
        operands: &Operands,
        launcher: &Launcher<'_>,
    ) -> Result<()> {
        let (shape, kernel) = self.fit(problem).expect("the variant accepted the problem");
        let group_lanes_log2 = shape.group_lanes(problem).max(1).ilog2();
        let params = |first_block| Params {
            first_block,
            group_lanes_log2,
            ..Params::new(problem, operands)
        };
        // SAFETY: the operands are valid for the problem, which the kernel's shape holds.
        unsafe {
            launcher.launch_rows(kernel, problem.tokens.div_ceil(THREADS / shape.lanes), params)
        }
    }
}

/// A block keeps its piece of the scratch for token after token.
fn baseline_blocks(problem: &Problem, device: &DeviceInfo) -> usize {
    problem.tokens.min(BASELINE_BLOCKS_PER_UNIT * device.units)
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let blocks = baseline_blocks(problem, operands.device);
    // SAFETY: the operands are valid for the problem, and the scratch has room for this many blocks.
    unsafe { launcher.launch(&BASELINE_KERNELS[0], blocks, &Params::new(problem, operands)) }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    scratch: usize,
    first_block: u32,
    tokens: u32,
    experts: u32,
    k: u32,
    groups: u32,
    kept_groups: u32,
    group_len: u32,
    group_lanes_log2: u32,
    shared_experts: u32,
    index_size: u32,
    /// The logits', as a place in [`DType::FLOATS`].
    dtype: u32,
    /// Whether every group's logits and biases can be loaded four at a time.
    is_aligned: u32,
    is_softmax: u32,
    is_renormalized: u32,
    sums_two: u32,
    scale: f32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "moe_gate::Params";
}

impl Params {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let tensors = Tensors::new(operands);
        let is_aligned = tensors.logits.is_aligned(QUAD * problem.dtype.size())
            && tensors.bias.is_multiple_of(QUAD * size_of::<f32>())
            && problem.group_len().is_multiple_of(QUAD);
        Self {
            tensors,
            scratch: operands.scratch.address,
            first_block: 0,
            tokens: problem.tokens as u32,
            experts: problem.experts as u32,
            k: problem.k as u32,
            groups: problem.groups as u32,
            kept_groups: problem.kept_groups as u32,
            group_len: problem.group_len() as u32,
            group_lanes_log2: 0,
            shared_experts: problem.shared_experts as u32,
            index_size: problem.index_type.size() as u32,
            dtype: DType::FLOATS.iter().take_while(|&&it| it != problem.dtype).count() as u32,
            is_aligned: is_aligned.into(),
            is_softmax: (problem.scoring == Scoring::Softmax).into(),
            is_renormalized: problem.is_renormalized.into(),
            sums_two: problem.sums_two().into(),
            scale: problem.scale,
        }
    }
}
