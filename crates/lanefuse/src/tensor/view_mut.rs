//! Borrowed tensors, for writing.

use std::ffi::c_void;
use std::fmt;
use std::ops::RangeBounds;

use super::{Device, Tensor, View};
use crate::error::{Error, Result};
use crate::layout::{Element, Layout};

/// A borrowed tensor that ops write. No two of its elements share memory, and nothing else can
/// reach them while it lives.
///
/// ```
/// use lanefuse::{DType, Device, Tensor};
///
/// let mut both = Tensor::zeros(&Device::auto()?, DType::I32, [2, 3])?;
/// let [mut left, mut right] = both.view_mut().split_mut(1, [1, 2])?;
/// left.copy_from_slice(&[1, 2])?;
/// right.copy_from_slice(&[3, 4, 5, 6])?;
/// assert_eq!(both.to_vec::<i32>()?, [1, 3, 4, 2, 5, 6]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
pub struct ViewMut<'a>(pub(crate) View<'a>);

impl<'a> ViewMut<'a> {
    /// Row-major host memory, with no copy. `device` must be the CPU.
    pub fn from_slice<T: Element>(
        device: &'a Device,
        data: &'a mut [T],
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        View::of_host(device, data.as_mut_ptr(), data.len(), shape.as_ref()).map(Self)
    }

    /// Memory that other code owns, starting at `pointer`, which must be aligned to an element.
    /// Strides under which elements could repeat are an error.
    ///
    /// # Safety
    ///
    /// As for [`View::from_raw`]. The memory must also be writable, and other code may read it only
    /// in the order of the device's stream.
    pub unsafe fn from_raw(
        device: &'a Device,
        pointer: *mut c_void,
        layout: Layout,
    ) -> Result<Self> {
        if !layout.has_distinct_elements() {
            let expected = "strides that give each element its own memory";
            return Err(Error::argument("from_raw", "layout", expected, format!("{layout:?}")));
        }
        // SAFETY: the caller promises all that `View::from_raw` needs.
        unsafe { View::from_raw(device, pointer, layout) }.map(Self)
    }

    /// Its type, shape and strides.
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// The address of the first element, in the device's memory.
    pub fn as_mut_ptr(&mut self) -> *mut c_void {
        self.0.as_ptr().cast_mut()
    }

    /// The same elements, for reading.
    pub fn view(&self) -> View<'_> {
        self.0
    }

    /// The same elements for a shorter time, so that this view outlives a method that consumes one.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut(self.0)
    }

    /// See [`View::narrow`].
    pub fn narrow(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.narrow(axis, range).map(Self)
    }

    /// See [`View::reshape`].
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.0.reshape(shape).map(Self)
    }

    /// See [`View::permute`].
    pub fn permute(self, order: impl AsRef<[usize]>) -> Result<Self> {
        self.0.permute(order).map(Self)
    }

    /// Cuts `axis` into consecutive parts of the given sizes, which must add up to its own.
    /// The parts share no element, though they may interleave in memory.
    pub fn split_mut<const N: usize>(self, axis: usize, sizes: [usize; N]) -> Result<[Self; N]> {
        let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
        if total.is_none() || total != self.0.shape().get(axis).copied() {
            let expected = format!("sizes that add up to axis {axis} of {}", self.0.layout);
            return Err(Error::argument("split_mut", "sizes", expected, format!("{sizes:?}")));
        }
        let mut end = 0;
        Ok(sizes.map(|size| {
            end += size;
            Self(self.0.narrow(axis, end - size..end).expect("the sizes fit the axis"))
        }))
    }
}

impl<'a> From<&'a mut Tensor> for ViewMut<'a> {
    fn from(tensor: &'a mut Tensor) -> Self {
        tensor.view_mut()
    }
}

impl<'a> From<&'a mut ViewMut<'_>> for ViewMut<'a> {
    fn from(view: &'a mut ViewMut<'_>) -> Self {
        view.view_mut()
    }
}

impl<'a> From<&'a ViewMut<'_>> for View<'a> {
    fn from(view: &'a ViewMut<'_>) -> Self {
        view.view()
    }
}

impl fmt::Debug for ViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ViewMut({:?} on {})", self.0.layout, self.0.device)
    }
}
