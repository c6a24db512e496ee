//! An output that lanefuse allocates, for a framework whose own tensors cannot be written.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use lanefuse::Tensor;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use crate::dlpack::{Element, LEGACY_NAME, Legacy, Place, RawTensor, TYPES, place_in_types};

/// A finished result, which any framework takes through its `from_dlpack`.
#[pyclass(frozen, module = "lanefuse")]
pub struct Array {
    pub tensor: Arc<Tensor>,
    pub place: Place,
}

/// What a capsule points to.
#[repr(C)]
struct Export {
    managed: Legacy,
    shape: Vec<i64>,
    strides: Vec<i64>,
    tensor: Arc<Tensor>,
}

unsafe extern "C" fn delete(managed: *mut Legacy) {
    // SAFETY: it is the start of a boxed `Export`, which DLPack has deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Export>()) });
}

/// A consumer renames the capsule, and then deletes the tensor itself.
unsafe extern "C" fn delete_unless_used(capsule: *mut ffi::PyObject) {
    // SAFETY: Python gives a capsule, and under this name it still owns its `Export`.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, LEGACY_NAME.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, LEGACY_NAME.as_ptr()).cast());
        }
    }
}

#[pymethods]
impl Array {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.layout().shape())
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        TYPES[place_in_types(self.tensor.layout().dtype())].2
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (self.place.kind, self.place.number)
    }

    /// Its work is done, so no stream has to wait. Every consumer reads the legacy capsule.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<Bound<'py, PyAny>>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop((stream, max_version));
        if copy == Some(true) || dl_device.is_some_and(|it| it != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err("a lanefuse.Array is shared, and never copied"));
        }
        let layout = self.tensor.layout();
        let [shape, strides] = [layout.shape(), layout.strides()]
            .map(|sizes| sizes.iter().map(|&it| it as i64).collect::<Vec<_>>());
        let tensor = RawTensor {
            data: self.tensor.view().as_ptr().cast_mut(),
            place: self.place,
            rank: shape.len() as i32,
            element: Element::of(layout.dtype()),
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        let managed = Legacy { tensor, context: ptr::null_mut(), deleter: delete };
        let export = Box::new(Export { managed, shape, strides, tensor: self.tensor.clone() });
        let pointer = NonNull::from(Box::leak(export)).cast::<c_void>();
        // SAFETY: the export lives until the capsule or its consumer deletes it.
        unsafe {
            PyCapsule::new_with_pointer_and_destructor(
                py,
                pointer,
                LEGACY_NAME,
                Some(delete_unless_used),
            )
        }
    }

    fn __repr__(&self) -> String {
        format!("<lanefuse.Array of {} on {}>", self.tensor.layout(), self.place)
    }
}
