//! What the device can do at best, measured, and the floor under an op's time that follows from it.

use std::ptr::with_exposed_provenance_mut as pointer;

use super::timing::seconds_per_call;
use crate::backend::cpu::pool;
use crate::backend::gpu::{self, Kernel, Source};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::cpu::bypass::Writer;
use crate::ops::common::gpu::{STRIPS, TILE_BYTES, TILE_SIDE};
use crate::ops::common::testing::{HostTensor, Rng};
use crate::tensor::{Device, Tensor};

/// Far beyond any cache, and on a GPU long enough to hide a launch.
const CPU_BYTES: usize = 512 << 20;
const GPU_BYTES: usize = 2 << 30;
const CPU_TASK_BYTES: usize = 1 << 20;

// As in the kernels.
const THREADS: u32 = 256;
const COPIED_PER_BLOCK: usize = THREADS as usize * 16;
const READ_PER_BLOCK: usize = COPIED_PER_BLOCK * 8;
const OPERATIONS_PER_BLOCK: usize = 512 * 4 * 2 * TILE_SIDE.pow(3);

static SOURCE: Source =
    Source { name: "ceilings.cuh", text: include_str!("ceilings.cuh"), includes: &[] };

static MATRIX_SOURCE: Source = Source {
    name: "matrix_rate.cuh",
    text: include_str!("matrix_rate.cuh"),
    includes: &[&SOURCE, &STRIPS],
};

pub(super) static KERNELS: [Kernel; 4] = [
    Kernel::new::<Params>(&SOURCE, "ceilings::idle", THREADS),
    Kernel::new::<Params>(&SOURCE, "ceilings::read", THREADS),
    Kernel::new::<Params>(&SOURCE, "ceilings::copy", THREADS),
    Kernel::on_matrix_units::<Params>(&MATRIX_SOURCE, "ceilings::multiply", 4 * TILE_BYTES)
        .blocks_per_unit(3),
];

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    from: usize,
    to: usize,
}

// SAFETY: the kernels' struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "ceilings::Params";
}

/// A device's measured limits.
#[derive(Debug, Clone, Copy)]
pub struct Ceilings {
    /// Bytes a second, only reading.
    pub read: f64,
    /// Bytes a second while copying, counting those read and those written.
    pub copy: f64,
    /// The seconds that an empty kernel takes in a graph. Zero on the CPU.
    pub launch: f64,
    /// Multiplications and additions a second in bf16, if the device has matrix units and a case
    /// counted on them.
    pub matrix: Option<f64>,
}

impl Ceilings {
    /// Takes about a second.
    pub fn measure(device: &Device) -> Result<Self> {
        let share_of_gpu =
            |memory: usize| GPU_BYTES.min(memory / 8).next_multiple_of(CPU_TASK_BYTES);
        let bytes = device.info().memory.map_or(CPU_BYTES, share_of_gpu);
        let noise = HostTensor::normal(DType::F32, &[1 << 16], 1.0, &mut Rng::new(0));
        let filled = || {
            let mut tensor = Tensor::unwritten(device, Layout::contiguous(DType::U8, [bytes])?)?;
            tensor.tile(noise.bytes()).map(|()| tensor)
        };
        let (from, to) = (filled()?, filled()?);
        let params = Params { from: from.view().address, to: to.view().address };

        let [launch, read, copy] = match device.backend().gpu() {
            Some(_) => {
                let time = |kernel, blocks| {
                    // SAFETY: the blocks cover just the two tensors, which outlive the timing.
                    seconds_per_call(device, || unsafe { launch(device, kernel, blocks, params) })
                };
                let [idle, read, copy, _] = &KERNELS;
                [
                    time(idle, 1)?,
                    time(read, bytes / READ_PER_BLOCK)?,
                    time(copy, bytes / COPIED_PER_BLOCK)?,
                ]
            }
            // SAFETY: both tensors have that many bytes, and nothing else can reach them.
            None => unsafe { time_cpu(device, params, bytes) }?,
        };
        Ok(Self {
            read: bytes as f64 / read,
            copy: 2.0 * bytes as f64 / copy,
            launch,
            matrix: None,
        })
    }

    /// The least seconds that so many operations take on the matrix units, which the first call
    /// measures. Without such units it is zero.
    pub(super) fn matrix_floor(&mut self, device: &Device, operations: usize) -> Result<f64> {
        let [.., kernel] = &KERNELS;
        if self.matrix.is_none() && operations > 0 && kernel.suits(&device.info().arch) {
            let values = [4 * TILE_SIDE, TILE_SIDE];
            let noise = HostTensor::normal(DType::BF16, &values, 1.0, &mut Rng::new(0));
            let (from, to) = (noise.upload(device)?, noise.upload(device)?);
            let params = Params { from: from.view().address, to: to.view().address };
            let blocks = 6 * device.info().units;
            // SAFETY: the kernel reads four tiles and may write a word, and both tensors outlive it.
            let seconds =
                seconds_per_call(device, || unsafe { launch(device, kernel, blocks, params) })?;
            self.matrix = Some((blocks * OPERATIONS_PER_BLOCK) as f64 / seconds);
        }
        Ok(self.matrix.map_or(0.0, |rate| operations as f64 / rate))
    }

    /// The least seconds in which so many bytes can move. Writes are paired with reads as in a copy.
    pub fn memory_floor(&self, read: usize, written: usize) -> f64 {
        let paired = read.min(written);
        (written + paired) as f64 / self.copy + (read - paired) as f64 / self.read
    }
}

/// Launches an empty kernel with nothing around it, against which a call's own cost can be measured.
/// On the CPU it does nothing.
pub fn launch_nothing(device: &Device) -> Result<()> {
    // SAFETY: the kernel uses no memory.
    unsafe { launch(device, &KERNELS[0], 1, Params { from: 0, to: 0 }) }
}

/// # Safety
///
/// The addresses must be valid for what the blocks cover, until they have run.
unsafe fn launch(
    device: &Device,
    kernel: &'static Kernel,
    blocks: usize,
    params: Params,
) -> Result<()> {
    // SAFETY: the caller vouches for the addresses.
    device.turn().launcher().map_or(Ok(()), |it| unsafe { it.launch(kernel, blocks, &params) })
}

/// # Safety
///
/// Both addresses must be valid for `bytes`, and used by nothing else.
unsafe fn time_cpu(device: &Device, params: Params, bytes: usize) -> Result<[f64; 3]> {
    const WORDS: usize = CPU_TASK_BYTES / size_of::<u64>();
    let piece = |start: usize, task: usize| pointer::<u64>(start + task * CPU_TASK_BYTES);
    let read = |task, _| {
        // SAFETY: the piece is within the tensor.
        let words = unsafe { std::slice::from_raw_parts(piece(params.from, task), WORDS) };
        std::hint::black_box(words.iter().fold(0, |mixed, word| mixed ^ word));
    };
    // SAFETY: the pieces are within the tensors, and each task has its own.
    let copy = |task, _| unsafe {
        piece(params.to, task).copy_from_nonoverlapping(piece(params.from, task), WORDS);
    };
    // SAFETY: as above.
    let copy_past_caches = |task, _| unsafe {
        Writer::new(true).write(piece(params.to, task), 0..WORDS, |words, to| {
            to.copy_from_nonoverlapping(piece(params.from, task).add(words.start), words.len());
        });
    };
    let best_of_five = |task: &(dyn Fn(usize, usize) + Sync)| {
        (0..5).try_fold(f64::INFINITY, |best, _| {
            let took = device.time(|| {
                pool::for_each(bytes / CPU_TASK_BYTES, task);
                Ok(())
            });
            took.map(|took| best.min(took.as_secs_f64()))
        })
    };
    Ok([0.0, best_of_five(&read)?, best_of_five(&copy)?.min(best_of_five(&copy_past_caches)?)])
}
