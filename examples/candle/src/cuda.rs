//! Tensors on an NVIDIA GPU. The op is queued in order with candle's work, and nothing waits for it.

use std::ffi::c_void;

use candle_core::cuda::CudaStorageSlice;
use candle_core::cuda::cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut};
use candle_core::op::BackpropOp;
use candle_core::{CudaStorage, Error, Result, Shape, Storage, Tensor};
use lanefuse::{DType, Device, Layout, View, ViewMut};

use crate::{Logits, Op};

/// CUDA's handle for the calling thread's own stream, which candle uses by default.
const PER_THREAD: usize = 2;

fn device_on(stream: &CudaStream) -> lanefuse::Result<Device> {
    // That handle means another stream on each thread, so lanefuse refuses it. But CUDA keeps the
    // null stream in order with all of those.
    let raw = if stream.cu_stream().addr() == PER_THREAD {
        std::ptr::null_mut()
    } else {
        stream.cu_stream()
    };
    let gpu = Device::open(&format!("cuda:{}", stream.context().ordinal()))?;
    // SAFETY: candle's stream is of the primary context, and outlives the call that this serves.
    unsafe { gpu.with_raw_stream(raw.cast()) }
}

pub fn select(
    storage: &CudaStorage,
    logits: &Logits,
    shape: Shape,
    op: Op<'_>,
) -> Result<(Tensor, Tensor)> {
    let (candle, len) = (&storage.device, shape.elem_count());
    let stream = candle.cuda_stream();
    // SAFETY: the op writes every element.
    let (mut values, mut ids) = unsafe { (candle.alloc::<f32>(len)?, candle.alloc::<u32>(len)?) };
    let mut run = || {
        // When the guards drop, cudarc learns that work on the stream uses the memory.
        let (start, _read) = match &storage.slice {
            CudaStorageSlice::F32(data) => data.device_ptr(&stream),
            CudaStorageSlice::F16(data) => data.device_ptr(&stream),
            CudaStorageSlice::BF16(data) => data.device_ptr(&stream),
            _ => unreachable!("the type was checked"),
        };
        let (values, _written) = values.device_ptr_mut(&stream);
        let (ids, _also_written) = ids.device_ptr_mut(&stream);
        let (device, first) = (device_on(&stream)?, start as usize + logits.offset_bytes);
        let output = |dtype| Layout::contiguous(dtype, shape.dims());
        // SAFETY: each layout lies within its allocation, which candle frees in the stream's order.
        unsafe {
            op(
                View::from_raw(&device, first as *const c_void, logits.layout)?,
                ViewMut::from_raw(&device, values as *mut c_void, output(DType::F32)?)?,
                ViewMut::from_raw(&device, ids as *mut c_void, output(DType::U32)?)?,
            )
        }
    };
    run().map_err(Error::wrap)?;
    let tensor =
        |storage| Tensor::from_storage(Storage::Cuda(storage), &shape, BackpropOp::none(), false);
    Ok((
        tensor(CudaStorage::wrap_cuda_slice(values, candle.clone())),
        tensor(CudaStorage::wrap_cuda_slice(ids, candle.clone())),
    ))
}
