//! From one generic kernel to a variant for each level.
//!
//! An entry point runs one task rather than a whole call: a closure that the thread pool calls would
//! not have the level's instructions.

use super::{Float, Scalar, Simd, with_float};
use crate::backend::cpu::pool;
use crate::layout::DType;

/// One call's work, as tasks that may run on any thread.
pub(crate) trait Job: Sync {
    /// A job that looks at its tensors' types itself is compiled once, for `f32`.
    const IS_TYPED: bool = true;

    /// Which float type [`Job::run`] gets.
    fn dtype(&self) -> DType {
        DType::F32
    }

    /// Runs one task. Implementations must be `#[inline(always)]`.
    ///
    /// # Safety
    ///
    /// The job's memory must be valid and `T` its type. `task` and `thread` must be as the pool gives
    /// them for the job's number of tasks.
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize);
}

/// [`Job::run`], compiled for one level.
pub(crate) struct EntryPoint<J>(pub(crate) unsafe fn(&J, usize, usize));

impl<J: Job> EntryPoint<J> {
    /// The job with one lane, as a baseline.
    pub(crate) fn scalar() -> Self {
        // SAFETY: `run` makes these promises.
        Self(|job, task, thread| unsafe { run_job(Scalar, job, task, thread) })
    }

    /// Runs all of a job's tasks. A single one stays on the calling thread.
    ///
    /// # Safety
    ///
    /// The processor must have the level, the job's memory must be valid, and `tasks` its own count.
    pub(crate) unsafe fn run(&self, job: &J, tasks: usize) {
        // SAFETY: the caller vouches for the level and the job, and the pool for the two numbers.
        pool::for_each(tasks, &|task, thread| unsafe { self.0(job, task, thread) });
    }
}

/// The body of an entry point.
///
/// # Safety
///
/// As for [`Job::run`].
#[inline(always)]
pub(crate) unsafe fn run_job<S: Simd, J: Job>(simd: S, job: &J, task: usize, thread: usize) {
    // SAFETY: the caller's promises are passed on, with the job's own type.
    unsafe {
        if J::IS_TYPED {
            with_float!(job.dtype(), T => job.run::<S, T>(simd, task, thread))
        } else {
            job.run::<S, f32>(simd, task, thread)
        }
    }
}

/// Defines what [`Simd::apart`] calls.
macro_rules! parts {
    ($($name:ident = $features:literal;)*) => {$(
        #[cfg(target_arch = "x86_64")]
        #[inline(never)]
        #[target_feature(enable = $features)]
        pub(super) fn $name(work: impl FnOnce()) {
            work()
        }
    )*};
}

parts! {
    part_with_avx2 = "avx2,fma,f16c";
    part_with_avx512 = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl";
    part_with_vnni = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni";
}

/// Defines the variants `PORTABLE`, `AVX2` and `AVX512`, and their entry points.
///
/// `launch` is an `unsafe fn(&Problem, &Operands, EntryPoint<Job>)`, which gets the promises of a CPU
/// kernel. A change to a file in `source` makes the op's tuning stale. On other processors
/// than x86-64 the AVX variants are listed, but no device can run them.
macro_rules! variants {
    (
        problem: $problem:ty, job: $job:ty, launch: $launch:path,
        $(scratch: $scratch:path,)? source: [$($file:literal),+], about: $about:literal $(,)?
    ) => {
        const SOURCE: $crate::backend::store::Fingerprint =
            $crate::backend::store::Fingerprint::EMPTY$(.and(include_bytes!($file)))+;

        $crate::simd::variants!(
            @level PORTABLE, Portable, portable_entry, $problem, $launch, $about $(, $scratch)?
        );
        $crate::simd::variants!(
            @level AVX2, Avx2, avx2_entry, $problem, $launch, $about $(, $scratch)?
        );
        $crate::simd::variants!(
            @level AVX512, Avx512, avx512_entry, $problem, $launch, $about $(, $scratch)?
        );

        unsafe fn portable_entry(job: &$job, task: usize, thread: usize) {
            // SAFETY: `EntryPoint::run` makes these promises.
            unsafe { $crate::simd::run_job($crate::simd::Portable, job, task, thread) }
        }
        $crate::simd::variants!(@x86 avx2_entry, Avx2, $job, "avx2,fma,f16c");
        $crate::simd::variants!(
            @x86 avx512_entry, Avx512, $job, "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"
        );
    };

    (
        @level $name:ident, $level:ident, $entry:ident,
        $problem:ty, $launch:path, $about:literal $(, $scratch:path)?
    ) => {
        pub(crate) const $name: $crate::dispatch::Variant<$problem> =
            $crate::dispatch::Variant::cpu(
                $crate::backend::cpu::Level::$level,
                $about,
                SOURCE,
                // SAFETY: only the dispatcher calls a kernel, with the promises that `launch` needs.
                |problem, operands| unsafe {
                    $launch(problem, operands, $crate::simd::EntryPoint($entry))
                },
            )
            $(.with_scratch($scratch))?;
    };

    // Adds the variant `VNNI`, for a job with integer dot products.
    (@vnni $problem:ty, $job:ty, $launch:path, $scratch:path, $about:literal) => {
        pub(crate) const VNNI: $crate::dispatch::Variant<$problem> =
            UNNAMED_VNNI.extended($crate::backend::cpu::Extension::Vnni);
        $crate::simd::variants!(
            @level UNNAMED_VNNI, Avx512, vnni_entry, $problem, $launch, $about, $scratch
        );
        $crate::simd::variants!(
            @x86 vnni_entry, Avx512Vnni, $job,
            "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
        );
    };

    (@x86 $entry:ident, $level:ident, $job:ty, $features:literal) => {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = $features)]
        unsafe fn $entry(job: &$job, task: usize, thread: usize) {
            // SAFETY: `EntryPoint::run` makes these promises.
            unsafe { $crate::simd::run_job($crate::simd::$level::new(), job, task, thread) }
        }

        #[cfg(not(target_arch = "x86_64"))]
        unsafe fn $entry(_: &$job, _: usize, _: usize) {
            unreachable!("only an x86-64 device has this level")
        }
    };
}
pub(crate) use variants;
