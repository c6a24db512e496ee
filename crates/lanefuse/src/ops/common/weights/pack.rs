//! Brings rows of blocks into a device's layout.
//!
//! A GPU sorts each row into planes, as `blocks.cuh` tells. The CPU interleaves the fields of each
//! eight rows, as `blocks.rs` tells; an expert's last rows stay raw if they are fewer.

use super::{WeightFormat, packed_row_bytes};
use crate::backend::cpu::pool;
use crate::backend::gpu::{self, Kernel, Source};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};
use crate::ops::common::gpu as common;
use crate::simd::PANEL_ROWS;
use crate::tensor::{Device, Tensor, View, expect_bytes};

/// As in the kernel.
const THREADS: u32 = 256;

static SOURCE: Source =
    Source { name: "pack.cuh", text: include_str!("pack.cuh"), includes: &[&common::WEIGHTS] };

pub(crate) static KERNEL: Kernel = Kernel::new::<Params>(&SOURCE, "pack::planes", THREADS);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    raw: Rows,
    packed: Rows,
    rows: usize,
    pieces: u32,
    format: u32,
}

// SAFETY: the kernel's struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "pack::Params";
}

/// `raw` is contiguous, and was checked to be a matrix of this format.
pub(super) fn from_host(
    device: &Device,
    format: WeightFormat,
    bytes: &[u8],
    raw: &Layout,
) -> Result<Tensor> {
    expect_bytes("PackedWeight", raw, bytes.len())?;
    let uploaded = || Tensor::from_bytes(device, raw.dtype(), bytes, raw.shape());
    match device.backend().gpu() {
        _ if !format.has_blocks() => uploaded(),
        Some(_) => on_device(format, uploaded()?.view()),
        None => on_device(format, View::from_slice(device, bytes, raw.shape())?),
    }
}

/// `raw` was checked to be a matrix of blocks of this format.
pub(crate) fn on_device(format: WeightFormat, raw: View<'_>) -> Result<Tensor> {
    let (device, row_bytes) = (raw.device, raw.layout.row_len());
    let turn = device.turn();
    let layout = raw.layout.with_rows_of(DType::U8, packed_row_bytes(device.info(), row_bytes))?;
    // Only a GPU's rows have padding.
    let packed = match turn.launcher() {
        Some(_) => Tensor::zeros(device, DType::U8, layout.shape())?,
        None => Tensor::unwritten(device, layout)?,
    };
    let (weights, bytes) = format.block();
    let params = Params {
        raw: Rows::new(raw.address, &raw.layout),
        packed: Rows::new(packed.view().address, &layout),
        rows: layout.row_count(),
        pieces: (row_bytes / bytes * weights / super::blocks::PIECE_WEIGHTS) as u32,
        format: format as u32,
    };
    let blocks = (params.rows * params.pieces as usize).div_ceil(THREADS as usize);
    // SAFETY: both have these rows, and the new tensor is ours alone. They are freed in stream order.
    unsafe {
        match turn.launcher() {
            _ if layout.is_empty() => {}
            Some(launcher) => launcher.launch(&KERNEL, blocks, &params)?,
            None => interleave(format, &params, layout.shape()[layout.rank() - 2], row_bytes),
        }
    }
    // Kernels read packed weights without waiting for earlier launches.
    device.synchronize().map(|()| packed)
}

/// # Safety
///
/// `params` must describe host memory, with rows of `row_bytes`, and the packed ones contiguous.
unsafe fn interleave(format: WeightFormat, params: &Params, expert_rows: usize, row_bytes: usize) {
    let (panels, widths) = (expert_rows.div_ceil(PANEL_ROWS), super::blocks::field_widths(format));
    pool::for_each(params.rows / expert_rows * panels, &|task, _| {
        let within = task % panels * PANEL_ROWS;
        let (first, count) =
            (task / panels * expert_rows + within, PANEL_ROWS.min(expert_rows - within));
        // SAFETY: the caller vouches for the rows, and no other task has these.
        let panel = unsafe {
            std::slice::from_raw_parts_mut(params.packed.start(first), count * row_bytes)
        };
        for lane in 0..count {
            // SAFETY: the caller vouches for the row.
            let row: &[u8] =
                unsafe { std::slice::from_raw_parts(params.raw.start(first + lane), row_bytes) };
            if count < PANEL_ROWS {
                panel[lane * row_bytes..][..row_bytes].copy_from_slice(row);
                continue;
            }
            let (mut offset, mut widths) = (0, widths.iter().cycle());
            while let Some(&width) = widths.next().filter(|_| offset < row_bytes) {
                let (to, from) = (&mut panel[offset * PANEL_ROWS + lane * width..], &row[offset..]);
                match width {
                    4 => to[..4].copy_from_slice(&from[..4]),
                    _ => to[..width].copy_from_slice(&from[..width]),
                }
                offset += width;
            }
        }
    });
}
