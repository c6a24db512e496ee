//! Borrowed tensors, for reading.

use std::ffi::c_void;
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::buffer::Buffer;
use super::{Device, Tensor};
use crate::backend::BackendKind;
use crate::error::{Error, Result};
use crate::layout::{DType, Element, Layout};

/// A borrowed tensor that ops read: of a [`Tensor`], of a host slice, or of foreign memory.
///
/// Deriving one view from another copies no data.
///
/// ```
/// use lanefuse::{Device, View};
///
/// let cpu = Device::cpu()?;
/// let data = [0, 1, 2, 3, 4, 5];
/// let matrix = View::from_slice(&cpu, &data, [2, 3])?;
/// assert_eq!(matrix.permute([1, 0])?.narrow(0, 1..)?.to_vec::<i32>()?, [1, 4, 2, 5]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(crate) device: &'a Device,
    pub(crate) owner: Owner<'a>,
    pub(crate) address: usize,
    pub(crate) layout: Layout,
}

/// What keeps a view's memory alive.
#[derive(Clone, Copy)]
pub(crate) enum Owner<'a> {
    Tensor(&'a Arc<Buffer>),
    Slice,
    /// The caller's promise.
    Foreign,
}

impl Owner<'_> {
    pub(crate) fn may_be_in_a_graph(self) -> bool {
        match self {
            Self::Tensor(buffer) => Arc::strong_count(buffer) > 1,
            Self::Slice => false,
            Self::Foreign => true,
        }
    }
}

impl<'a> View<'a> {
    /// Row-major host memory, with no copy. `device` must be the CPU.
    pub fn from_slice<T: Element>(
        device: &'a Device,
        data: &'a [T],
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        Self::of_host(device, data.as_ptr(), data.len(), shape.as_ref())
    }

    pub(super) fn of_host<T: Element>(
        device: &'a Device,
        start: *const T,
        len: usize,
        shape: &[usize],
    ) -> Result<Self> {
        if device.kind() != BackendKind::Cpu {
            let expected = "the CPU (`Tensor::from_slice` copies to a GPU)";
            return Err(Error::argument("from_slice", "device", expected, device));
        }
        let layout = Layout::contiguous(T::DTYPE, shape)?;
        super::transfer::expect_slice::<T>("from_slice", &layout, len)?;
        Ok(Self { device, owner: Owner::Slice, address: start.expose_provenance(), layout })
    }

    /// Memory that other code owns, starting at `pointer`, which must be aligned to an element.
    ///
    /// # Safety
    ///
    /// Every element of `layout` must be initialised memory on `device`. It must stay allocated, and
    /// be written only in the order of that device's stream, until all work that is given the view
    /// is done. That includes each replay of a graph that captured it.
    pub unsafe fn from_raw(
        device: &'a Device,
        pointer: *const c_void,
        layout: Layout,
    ) -> Result<Self> {
        let address = pointer.expose_provenance();
        let usable = address != 0
            && address.is_multiple_of(layout.dtype().size())
            && address.checked_add(layout.span_bytes()).is_some();
        if !usable && !layout.is_empty() {
            let expected = format!("the aligned address of {layout}");
            return Err(Error::argument("from_raw", "pointer", expected, format!("{pointer:p}")));
        }
        Ok(Self { device, owner: Owner::Foreign, address, layout })
    }

    /// The device that holds it.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// Its type, shape and strides.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The address of the first element, in the device's memory.
    pub fn as_ptr(&self) -> *const c_void {
        std::ptr::with_exposed_provenance(self.address)
    }

    /// The part within `range` on `axis`.
    pub fn narrow(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let (layout, skipped) = self.layout.narrow(axis, range)?;
        Ok(Self { layout, address: self.address + skipped, ..self })
    }

    /// The same elements in the same order under another shape. It is an error if that needs a copy.
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { layout: self.layout.reshape(shape.as_ref())?, ..self })
    }

    /// The same elements with the axes reordered: axis `i` of the result is `order[i]` of this view.
    pub fn permute(self, order: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self { layout: self.layout.permute(order.as_ref())?, ..self })
    }
}

impl<'a> From<&'a Tensor> for View<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl<'a> From<&View<'a>> for View<'a> {
    fn from(view: &View<'a>) -> Self {
        *view
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({:?} on {})", self.layout, self.device)
    }
}
