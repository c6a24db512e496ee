//! The shapes of tile that win somewhere, and the variants made of them.

use super::{Call, Family, Params, Pass, Problem, Route, SOURCE};
use crate::backend::gpu::Kernel;
use crate::dispatch::Variant;

/// A function's kernels for one shape: the bits of a load, the steps of a segment, the segments and
/// the lanes. Then come the blocks that share a multiprocessor, without x and with it.
macro_rules! family {
    (
        $function:literal, ($bits:literal, $steps:literal, $segments:literal, $lanes:literal),
        [$blocks:literal $(, $blocks_with_x:literal)?]
    ) => {{
        const KERNEL: Kernel = Kernel::new::<Params>(&SOURCE, concat!("mingru::", $function), $segments * $lanes);
        const FORMS: [&str; 2] = [
            concat!("false, ", $bits, ", ", $steps, ", ", $segments, ", ", $lanes),
            concat!("true, ", $bits, ", ", $steps, ", ", $segments, ", ", $lanes),
        ];
        static KERNELS: &[[Kernel; 3]] = &[
            KERNEL.arguments(FORMS[0]).blocks_per_unit($blocks).for_each_float(),
            $(KERNEL.arguments(FORMS[1]).blocks_per_unit($blocks_with_x).for_each_float())?
        ];
        Family { bits: $bits, tile: $steps * $segments, lanes: $lanes, kernels: KERNELS }
    }};
}

macro_rules! variant {
    ($name:literal, $about:literal, $route:expr) => {{
        static ROUTE: Route = $route;
        static OTHERS: &[&[Kernel]] = &ROUTE.other_kernels();
        // SAFETY: only the dispatcher launches a variant, with the promises that this needs.
        Variant::gpu($name, $about, ROUTE.usual.walk.all(), |problem, operands, launcher| unsafe {
            ROUTE.launch(&Call { problem, operands, launcher })
        })
        .borrowing(OTHERS)
        .accepting(|problem| ROUTE.accepts(problem))
        .with_scratch(|problem, device| ROUTE.scratch(problem, device))
    }};
}

impl Pass {
    const fn whole(walk: &'static Family) -> Self {
        Self { walk, summarize: None }
    }

    const fn summary_kernels(self) -> &'static [Kernel] {
        if let Some(summarize) = self.summarize { summarize.all() } else { &[] }
    }
}

impl Route {
    /// The same, but for its usual pass.
    const fn walking(self, walk: &'static Family) -> Self {
        Self { usual: Pass::whole(walk), ..self }
    }

    /// What it may launch besides its usual walk.
    const fn other_kernels(&self) -> [&'static [Kernel]; 7] {
        let forward = if let Some(forward) = self.forward { forward } else { self };
        [
            self.usual.summary_kernels(),
            self.fallback.summary_kernels(),
            self.fallback.walk.all(),
            forward.usual.summary_kernels(),
            forward.usual.walk.all(),
            forward.fallback.summary_kernels(),
            forward.fallback.walk.all(),
        ]
    }
}

pub(in super::super) mod forward {
    use super::*;

    static WALK_128_1: Family = family!("forward", (128, 1, 1, 128), [6, 6]);
    static WALK_32_2: Family = family!("forward", (32, 2, 1, 128), [8, 8]);
    static WALK_64_4: Family = family!("forward", (64, 4, 1, 128), [5, 4]);
    static WALK_32_32: Family = family!("forward", (32, 4, 8, 16), [8, 6]);
    static WALK_64_32: Family = family!("forward", (64, 4, 8, 32), [2, 2]);
    static WALK_SCALAR_32: Family = family!("forward", (0, 8, 4, 32), [6, 5]);
    static WALK_SCALAR_4: Family = family!("forward", (0, 4, 1, 128), [8, 8]);
    static SUMMARY_32: Family = family!("summarize_forward", (32, 4, 8, 16), [8]);
    static SUMMARY_SCALAR: Family = family!("summarize_forward", (0, 8, 4, 32), [6]);

    const SCALAR: Pass = Pass::whole(&WALK_SCALAR_32);
    pub(super) static WHOLE: Route =
        Route { usual: Pass::whole(&WALK_32_32), fallback: SCALAR, forward: None };
    pub(super) static CHUNKED: Route = Route {
        usual: Pass { walk: &WALK_32_32, summarize: Some(&SUMMARY_32) },
        fallback: Pass { walk: &WALK_SCALAR_32, summarize: Some(&SUMMARY_SCALAR) },
        forward: None,
    };

    pub(crate) const LOAD32_TILE32: Variant<Problem> =
        variant!("load32_tile32", "Eight threads share 32 steps; for few channels", WHOLE)
            .synchronising();
    pub(crate) const LOAD64_TILE32: Variant<Problem> = variant!(
        "load64_tile32",
        "The same with wider loads; for long sequences",
        WHOLE.walking(&WALK_64_32)
    )
    .synchronising();
    pub(crate) const LOAD64_TILE4: Variant<Problem> = variant!(
        "load64_tile4",
        "A thread walks alone; for many channels",
        WHOLE.walking(&WALK_64_4)
    );
    pub(crate) const LOAD32_TILE2: Variant<Problem> = variant!(
        "load32_tile2",
        "The same with more threads; for small rollouts",
        WHOLE.walking(&WALK_32_2)
    );
    pub(crate) const LOAD128_TILE1: Variant<Problem> = variant!(
        "load128_tile1",
        "The same with the widest loads; for large rollouts",
        WHOLE.walking(&WALK_128_1)
    );
    pub(crate) const CHUNKS: Variant<Problem> =
        variant!("chunks", "Blocks share a sequence too; for long ones of few channels", CHUNKED)
            .synchronising();
    pub(crate) const BASELINE: Variant<Problem> = variant!(
        "baseline",
        "A thread walks one channel, four steps at a time",
        WHOLE.walking(&WALK_SCALAR_4)
    );
}

pub(in super::super) mod backward {
    use super::*;

    static WALK_64_2: Family = family!("backward", (64, 2, 1, 128), [6, 5]);
    static WALK_32_8: Family = family!("backward", (32, 4, 2, 64), [6, 6]);
    static WALK_32_16: Family = family!("backward", (32, 4, 4, 32), [6, 6]);
    static WALK_32_32: Family = family!("backward", (32, 4, 8, 16), [6, 6]);
    static WALK_64_32: Family = family!("backward", (64, 4, 8, 16), [5, 3]);
    static WALK_SCALAR_32: Family = family!("backward", (0, 8, 4, 32), [5, 4]);
    static WALK_SCALAR_4: Family = family!("backward", (0, 4, 1, 128), [6, 6]);
    static SUMMARY_32: Family = family!("summarize_backward", (32, 4, 8, 16), [6, 6]);
    static SUMMARY_SCALAR: Family = family!("summarize_backward", (0, 8, 4, 32), [5, 5]);

    const WHOLE: Route = Route {
        usual: Pass::whole(&WALK_32_32),
        fallback: Pass::whole(&WALK_SCALAR_32),
        forward: Some(&forward::WHOLE),
    };
    const CHUNKED: Route = Route {
        usual: Pass { walk: &WALK_32_32, summarize: Some(&SUMMARY_32) },
        fallback: Pass { walk: &WALK_SCALAR_32, summarize: Some(&SUMMARY_SCALAR) },
        forward: Some(&forward::CHUNKED),
    };

    pub(crate) const LOAD32_TILE32: Variant<Problem> =
        variant!("load32_tile32", "Eight threads share 32 steps", WHOLE).synchronising();
    pub(crate) const LOAD64_TILE32: Variant<Problem> = variant!(
        "load64_tile32",
        "The same with wider loads; for large problems",
        WHOLE.walking(&WALK_64_32)
    )
    .synchronising();
    pub(crate) const LOAD32_TILE16: Variant<Problem> =
        variant!("load32_tile16", "Four threads share 16 steps", WHOLE.walking(&WALK_32_16))
            .synchronising();
    pub(crate) const LOAD32_TILE8: Variant<Problem> =
        variant!("load32_tile8", "Two threads share 8 steps", WHOLE.walking(&WALK_32_8))
            .synchronising();
    pub(crate) const LOAD64_TILE2: Variant<Problem> = variant!(
        "load64_tile2",
        "A thread walks alone; for one step or two",
        WHOLE.walking(&WALK_64_2)
    );
    pub(crate) const CHUNKS: Variant<Problem> =
        variant!("chunks", "Blocks share a sequence too; for long ones of few channels", CHUNKED)
            .synchronising();
    pub(crate) const BASELINE: Variant<Problem> = variant!(
        "baseline",
        "A thread walks one channel, four steps at a time",
        WHOLE.walking(&WALK_SCALAR_4)
    )
    .accepting(|_| Ok(()));
}
