//! Tensors that own their memory.

use std::fmt;
use std::sync::Arc;

use super::buffer::Buffer;
use super::{Device, Owner, View, ViewMut};
use crate::error::Result;
use crate::layout::{DType, Element, Layout};

/// A contiguous tensor that owns its memory on a [`Device`].
///
/// Ops take `&tensor` to read it and `&mut tensor` to write it. Dropping it frees the memory in
/// stream order, so work that is still queued is safe.
///
/// ```
/// use lanefuse::{Device, Tensor};
///
/// let tensor = Tensor::from_slice(&Device::auto()?, &[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
/// let second_column: Vec<f32> = tensor.view().narrow(1, 1..)?.to_vec()?;
/// assert_eq!(second_column, [2.0, 4.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
pub struct Tensor {
    device: Device,
    pub(super) buffer: Arc<Buffer>,
    layout: Layout,
}

impl Tensor {
    /// A tensor of zeros.
    pub fn zeros(device: &Device, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let turn = device.turn();
        let tensor = Self::untouched(device, Layout::contiguous(dtype, shape)?)?;
        // The CPU's allocations are zero already, and untouched pages cost nothing.
        if turn.launcher().is_some() {
            tensor.buffer.zero()?;
        }
        Ok(tensor)
    }

    /// A copy of row-major `data`.
    pub fn from_slice<T: Element>(
        device: &Device,
        data: &[T],
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let layout = Layout::contiguous(T::DTYPE, shape)?;
        super::transfer::expect_slice::<T>("from_slice", &layout, data.len())?;
        Self::from_bytes(device, T::DTYPE, bytemuck::cast_slice(data), layout.shape())
    }

    /// A copy of row-major elements in the host's byte order. `bytes` need not be aligned.
    pub fn from_bytes(
        device: &Device,
        dtype: DType,
        bytes: &[u8],
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let layout = Layout::contiguous(dtype, shape)?;
        super::transfer::expect_bytes("from_bytes", &layout, bytes.len())?;
        let mut tensor = Self::unwritten(device, layout)?;
        tensor.view_mut().write_bytes(bytes)?;
        Ok(tensor)
    }

    /// A tensor with arbitrary contents, for a caller that fills it. `layout` is contiguous.
    pub(crate) fn unwritten(device: &Device, layout: Layout) -> Result<Self> {
        let tensor = Self::untouched(device, layout)?;
        // SAFETY: it is this backend's own allocation.
        unsafe { device.backend().expect_writes(tensor.buffer.address, layout.span_bytes()) };
        Ok(tensor)
    }

    fn untouched(device: &Device, layout: Layout) -> Result<Self> {
        let buffer = device.turn().allocate(layout.span_bytes())?;
        Ok(Self { device: device.clone(), buffer, layout })
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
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

    /// The whole tensor, for reading.
    pub fn view(&self) -> View<'_> {
        let owner = Owner::Tensor(&self.buffer);
        View { device: &self.device, owner, address: self.buffer.address, layout: self.layout }
    }

    /// The whole tensor, for writing.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut(self.view())
    }

    /// Waits for queued work, and copies the elements to the host. `T` must be the tensor's type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} on {})", self.layout, self.device)
    }
}
