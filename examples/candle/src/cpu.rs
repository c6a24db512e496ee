//! Tensors in the host's memory.

use std::ffi::c_void;

use candle_core::{CpuStorage, Device, Error, Result, Shape, Tensor};
use lanefuse::{View, ViewMut};

use crate::{Logits, Op};

pub fn select(
    storage: &CpuStorage,
    logits: &Logits,
    shape: Shape,
    op: Op<'_>,
) -> Result<(Tensor, Tensor)> {
    let start: *const c_void = match storage {
        CpuStorage::F32(data) => data.as_ptr().cast(),
        CpuStorage::F16(data) => data.as_ptr().cast(),
        CpuStorage::BF16(data) => data.as_ptr().cast(),
        _ => unreachable!("the type was checked"),
    };
    let (mut values, mut ids) = (vec![0f32; shape.elem_count()], vec![0u32; shape.elem_count()]);
    let mut run = || {
        let (cpu, first) = (lanefuse::Device::cpu()?, start.wrapping_byte_add(logits.offset_bytes));
        // SAFETY: candle keeps a layout within its storage, which is locked for reading meanwhile.
        let logits = unsafe { View::from_raw(&cpu, first, logits.layout) }?;
        let values = ViewMut::from_slice(&cpu, &mut values, shape.dims())?;
        op(logits, values, ViewMut::from_slice(&cpu, &mut ids, shape.dims())?)
    };
    run().map_err(Error::wrap)?;
    Ok((
        Tensor::from_vec(values, &shape, &Device::Cpu)?,
        Tensor::from_vec(ids, &shape, &Device::Cpu)?,
    ))
}
