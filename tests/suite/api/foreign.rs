//! Memory, streams and contexts that other code owns. Our own tensors and streams play that part.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use lanefuse::internals::device_info;
use lanefuse::{Add, DType, Device, Layout, Result, SoftmaxTopK, Tensor, View, ViewMut};

use crate::support::{
    Batch, COLUMNS, assert_close, assert_error, assert_refused_in_capture, assert_usable, counting,
    op_with_scratch, vector,
};

pub const TESTS: crate::Tests = tests![
    unusable_pointers_and_strides_are_refused,
    a_stride_of_zero_repeats_a_row,
    overlap_is_refused,
    the_in_place_forms_are_allowed,
    outputs_may_interleave,
];
pub const CPU_TESTS: crate::Tests = tests![the_cpu_adopts_no_stream];
pub const GPU_TESTS: crate::Tests = tests![
    ops_run_in_the_order_of_an_adopted_stream,
    the_owner_of_a_stream_may_capture_our_ops,
    the_null_stream_can_be_adopted,
];
pub const CUDA_TESTS: crate::Tests = tests![the_current_context_is_left_as_it_was];

/// A vector of `f32` that is reached only through pointers.
struct Memory(Tensor);

impl Memory {
    /// The elements of `shape` and `strides` from element `first` on.
    fn part<const RANK: usize>(
        &self,
        dtype: DType,
        first: usize,
        shape: [usize; RANK],
        strides: [usize; RANK],
    ) -> Result<ViewMut<'_>> {
        let last = shape.iter().zip(strides).map(|(size, stride)| (size - 1) * stride);
        let within = self.0.view().narrow(0, first..=first + last.sum::<usize>())?;
        let layout = Layout::strided(dtype, shape, strides)?;
        // SAFETY: the part is within the tensor, which is only used on its own stream.
        unsafe { ViewMut::from_raw(self.0.device(), within.as_ptr().cast_mut(), layout) }
    }

    fn run(&self, first: usize, len: usize) -> Result<ViewMut<'_>> {
        self.part(DType::F32, first, [len], [1])
    }
}

fn unusable_pointers_and_strides_are_refused(device: &Device) -> Result<()> {
    let memory = Memory(counting(device, [8])?);
    let (start, layout) = (memory.0.view().as_ptr(), Layout::contiguous(DType::F32, [2])?);
    for pointer in [std::ptr::null(), start.wrapping_byte_add(2), start.with_addr(usize::MAX - 3)] {
        // SAFETY: no view comes of it.
        assert_error(unsafe { View::from_raw(device, pointer, layout) }, &["from_raw: `pointer`"]);
    }
    for strides in [[0, 1], [2, 1]] {
        assert_error(memory.part(DType::F32, 0, [2, 3], strides), &["`layout`", "its own memory"]);
    }
    Ok(())
}

fn a_stride_of_zero_repeats_a_row(device: &Device) -> Result<()> {
    let row = vector(device, &[1.0, 3.0, 2.0])?;
    // SAFETY: each row is the tensor, which outlives the views.
    let repeated = |rows| unsafe {
        View::from_raw(device, row.view().as_ptr(), Layout::strided(DType::F32, [rows, 3], [0, 1])?)
    };
    assert_eq!(SoftmaxTopK::new(2).run(repeated(2)?)?.indices.to_vec::<i32>()?, [1, 2, 1, 2]);
    assert_error(SoftmaxTopK::new(2).run(repeated(1 << 58)?), &["`logits`", "rows"]);
    assert_error(repeated(1 << 58)?.to_vec::<f32>(), &["the host is out of memory"]);
    Ok(())
}

fn overlap_is_refused(device: &Device) -> Result<()> {
    let (memory, add, top) = (Memory(counting(device, [12])?), Add::new(), SoftmaxTopK::new(2));
    let (a, b) = (memory.run(0, 4)?, memory.run(8, 4)?);
    assert_error(add.run_into(&a, &b, memory.run(3, 4)?), &["add: `out`", "elements with `a`"]);
    assert_error(add.run_into(&a, &b, memory.run(5, 4)?), &["add: `out`", "elements with `b`"]);
    let broadcast = add.run_in_place(memory.run(0, 4)?, &memory.run(0, 1)?);
    assert_error(broadcast, &["add: `out`", "elements with `b`"]);
    let owned = memory.0.view().narrow(0, 1..5)?;
    assert_error(add.run_into(owned, &b, memory.run(0, 4)?), &["add: `out`", "elements with `a`"]);

    let indices = |first| memory.part(DType::I32, first, [2], [1]);
    let in_place = top.run_into(&memory.run(0, 2)?, memory.run(0, 2)?, indices(4)?);
    assert_error(in_place, &["softmax_topk: `probs`", "elements with `logits`"]);
    let outputs = top.run_into(&a, memory.run(4, 2)?, indices(5)?);
    assert_error(outputs, &["softmax_topk: `indices`", "elements with `probs`"]);
    let scratch = device.with_scratch(memory.run(3, 2)?, || add.run(&a, &b));
    assert_error(scratch, &["add: `a`", "elements with `scratch`"]);

    assert_eq!(memory.0.to_vec::<f32>()?, counting(device, [12])?.to_vec::<f32>()?);
    Ok(())
}

fn the_in_place_forms_are_allowed(device: &Device) -> Result<()> {
    let memory = Memory(vector(device, &[1.0, 2.0, 10.0, 20.0])?);
    let (a, b) = (|| memory.run(0, 2), || memory.run(2, 2));
    Add::new().run_into(&a()?, &b()?, a()?)?;
    Add::new().run_into(&a()?, &b()?, b()?)?;
    Add::new().run_into(&a()?, &a()?, a()?)?;
    assert_eq!(memory.0.to_vec::<f32>()?, [22.0, 44.0, 21.0, 42.0]);
    Ok(())
}

fn outputs_may_interleave(device: &Device) -> Result<()> {
    // Each record is three logits, a probability and an index.
    let memory = Memory(vector(device, &[0.0, 2.0, 1.0, 9.0, 9.0, 4.0, 5.0, 6.0, 9.0, 9.0])?);
    let field = |dtype, first, len| memory.part(dtype, first, [2, len], [5, 1]);
    let (mut probs, mut indices) = (field(DType::F32, 3, 1)?, field(DType::I32, 4, 1)?);
    SoftmaxTopK::new(1).run_into(&field(DType::F32, 0, 3)?, &mut probs, &mut indices)?;
    assert_eq!(indices.view().to_vec::<i32>()?, [1, 2]);
    assert_close(&probs.view().to_vec()?, &[0.66524, 0.66524]);
    Ok(())
}

fn the_cpu_adopts_no_stream(cpu: &Device) -> Result<()> {
    // SAFETY: no device comes of it.
    assert_error(unsafe { cpu.with_raw_stream(null_mut()) }, &["with_raw_stream", "a GPU's"]);
    Ok(())
}

/// `owner`'s stream, as other code would be handed it.
///
/// # Safety
///
/// `owner` must outlive the result and its tensors.
unsafe fn adopt(owner: &Device) -> Result<Device> {
    // SAFETY: the stream is of this GPU, and the caller keeps it alive.
    unsafe { Device::open(&owner.to_string())?.with_raw_stream(owner.raw_stream()) }
}

fn ops_run_in_the_order_of_an_adopted_stream(owner: &Device) -> Result<()> {
    // SAFETY: the owner outlives the test.
    let (adopted, again) = unsafe { (adopt(owner)?, adopt(owner)?) };
    assert_eq!((&adopted, adopted.raw_stream()), (&again, owner.raw_stream()));

    let mut total = vector(owner, &[1.0, 2.0])?;
    let (one, ten) = (vector(owner, &[1.0])?, vector(&adopted, &[10.0])?);
    let (pointer, layout) = (total.view_mut().as_mut_ptr(), *total.layout());
    for _ in 0..3 {
        Add::new().run_in_place(&mut total, &one)?;
        // SAFETY: the tensor is live, and both devices are one stream.
        Add::new().run_in_place(unsafe { ViewMut::from_raw(&adopted, pointer, layout) }?, &ten)?;
    }
    assert_eq!(total.to_vec::<f32>()?, [34.0, 35.0]);
    Ok(())
}

fn the_owner_of_a_stream_may_capture_our_ops(owner: &Device) -> Result<()> {
    // SAFETY: the owner outlives the test.
    let adopted = unsafe { adopt(owner) }?;
    let (op, mut batch) = (op_with_scratch(&adopted, 4)?, Batch::new(&adopted, [2, COLUMNS], 4)?);
    op.prepare(&adopted, batch.logits.layout())?;
    let bystander = counting(&adopted, [4])?;
    let graph = owner.capture(|| {
        assert_refused_in_capture(counting(&adopted, [4]));
        assert_refused_in_capture(bystander.to_vec::<f32>());
        drop(bystander);
        batch.run(&op)
    })?;

    Batch::new(&adopted, [3, COLUMNS], 100)?.run(&op_with_scratch(&adopted, 100)?)?;
    for seed in 1..3 {
        batch.refill(seed)?;
        graph.replay()?;
        batch.verify()?;
    }
    Ok(())
}

fn the_null_stream_can_be_adopted(gpu: &Device) -> Result<()> {
    // SAFETY: the null stream always exists, and no device comes of the per-thread stream.
    let adopt = |raw| unsafe { gpu.with_raw_stream(std::ptr::without_provenance_mut(raw)) };
    assert_error(adopt(2), &["with_raw_stream", "per-thread"]);
    assert_usable(&adopt(0)?)
}

fn the_current_context_is_left_as_it_was(gpu: &Device) -> Result<()> {
    type Context = *mut c_void;
    type GetCurrent = unsafe extern "C" fn(*mut Context) -> c_int;
    type Create = unsafe extern "C" fn(*mut Context, c_uint, c_int) -> c_int;
    type Destroy = unsafe extern "C" fn(Context) -> c_int;

    // SAFETY: the driver is loaded already, and the types are those of cuda.h.
    unsafe {
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        let driver = libloading::Library::new(name).unwrap();
        let current = || {
            let mut context = null_mut();
            assert_eq!(driver.get::<GetCurrent>("cuCtxGetCurrent").unwrap()(&mut context), 0);
            context
        };
        assert_usable(gpu)?;
        assert_eq!(current(), null_mut());

        // A new context needs memory, so this also shows that a refused allocation keeps none.
        let whole = device_info(gpu).memory.expect("a GPU has its own");
        assert_error(Tensor::zeros(gpu, DType::U8, [whole]), &["out of memory"]);
        let mut other = null_mut();
        assert_eq!(driver.get::<Create>("cuCtxCreate_v2").unwrap()(&mut other, 0, 0), 0);
        assert_usable(gpu)?;
        assert_eq!(current(), other);
        assert_eq!(driver.get::<Destroy>("cuCtxDestroy_v2").unwrap()(other), 0);
    }
    Ok(())
}
