//! Whose tensor an argument is, and so how it is borrowed and how its like is allocated.

mod torch;

use lanefuse::{DType, Layout};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
pub use torch::{NO_AUTOGRAD, Torch};

use crate::dlpack::{Borrowed, MAJOR_VERSION, Place, TYPES, place_in_types};
use crate::errors::Argument;

#[derive(Clone, Copy)]
pub enum Framework {
    Torch(&'static Torch),
    /// Any other, of which `lanefuse._frameworks` knows what there is to know.
    Other,
}

fn helper<'py>(
    py: Python<'py>,
    name: &Bound<'py, pyo3::types::PyString>,
) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let module =
        MODULE.get_or_try_init(py, || py.import("lanefuse._frameworks").map(Bound::unbind))?;
    module.bind(py).getattr(name)
}

pub fn is_tensor(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    object.hasattr(intern!(object.py(), "__dlpack__"))
}

fn is_masked(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    helper(object.py(), intern!(object.py(), "is_masked"))?.call1((object,))?.extract()
}

impl Framework {
    pub fn of(tensor: &Bound<'_, PyAny>, argument: Argument) -> PyResult<Self> {
        match Torch::of(tensor)? {
            Some(torch) => torch.vet(tensor, argument).map(|()| Self::Torch(torch)),
            None if is_masked(tensor)? => {
                Err(argument.error::<PyTypeError>("its mask would be ignored; call filled()"))
            }
            None if is_tensor(tensor)? => Ok(Self::Other),
            None => {
                let given = tensor.get_type().name()?;
                Err(argument
                    .error::<PyTypeError>(format!("expected a tensor with DLPack, got {given}")))
            }
        }
    }

    /// `stream` is told to wait for the tensor. With none, the caller sees to the order.
    pub fn borrow<'py>(
        self,
        tensor: &Bound<'py, PyAny>,
        stream: Option<usize>,
        argument: Argument,
        types: &[DType],
    ) -> PyResult<Borrowed<'py>> {
        let capsule = match (self, stream) {
            (Self::Torch(torch), None) => torch.capsule(tensor),
            // It refuses a parameter even where no gradient is recorded.
            (Self::Torch(_), _) => tensor.call_method0("detach").and_then(|it| export(&it, stream)),
            (Self::Other, _) => export(tensor, stream),
        };
        let refused =
            |cause| argument.wrap::<PyTypeError>(tensor.py(), "it cannot be shared", cause);
        Borrowed::new(capsule.map_err(refused)?, argument, types)
    }

    /// Refuses a tensor of the caller's whose capsule tells of memory that it does not have.
    pub fn vet_memory<'py>(
        self,
        tensor: &Bound<'py, PyAny>,
        borrowed: Borrowed<'py>,
        argument: Argument,
    ) -> PyResult<Borrowed<'py>> {
        if let Self::Torch(_) = self {
            Torch::vet_storage(tensor, &borrowed, argument)?;
        }
        Ok(borrowed)
    }

    /// For a tensor whose capsule does not tell.
    pub fn is_writable(self, tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
        match self {
            Self::Torch(_) => Ok(true),
            Self::Other => {
                helper(tensor.py(), intern!(tensor.py(), "is_mutable"))?.call1((tensor,))?.extract()
            }
        }
    }

    /// A new tensor beside `like`, if the framework has any that can be written.
    pub fn empty<'py>(
        self,
        like: &Bound<'py, PyAny>,
        layout: &Layout,
        argument: Argument,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = like.py();
        if let Self::Torch(torch) = self {
            return torch.empty(like, layout).map(Some);
        }
        let (shape, dtype) =
            (PyTuple::new(py, layout.shape())?, TYPES[place_in_types(layout.dtype())].2);
        match helper(py, intern!(py, "empty"))?.call1((like, shape, dtype)) {
            Err(cause) if cause.is_instance_of::<PyTypeError>(py) => {
                Err(argument.wrap::<PyTypeError>(py, "it cannot be allocated", cause))
            }
            made => Ok(Some(made?).filter(|it| !it.is_none())),
        }
    }
}

/// An `Array` as a tensor of the same kind as `like`.
pub fn adopt<'py>(
    like: &Bound<'py, PyAny>,
    array: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    helper(like.py(), intern!(like.py(), "adopt"))?.call1((like, array))
}

pub fn place_of(tensor: &Bound<'_, PyAny>, argument: Argument) -> PyResult<Place> {
    let py = tensor.py();
    let told = tensor.call_method0(intern!(py, "__dlpack_device__")).and_then(|it| it.extract());
    let (kind, number) =
        told.map_err(|it| argument.wrap::<PyTypeError>(py, "it has no device", it))?;
    Ok(Place { kind, number }.normalised())
}

fn export<'py>(tensor: &Bound<'py, PyAny>, stream: Option<usize>) -> PyResult<Bound<'py, PyAny>> {
    let (py, keywords) = (tensor.py(), PyDict::new(tensor.py()));
    let (method, version) = (intern!(py, "__dlpack__"), intern!(py, "max_version"));
    if let Some(stream) = stream {
        keywords.set_item(intern!(py, "stream"), stream)?;
    }
    keywords.set_item(version, (MAJOR_VERSION, 1))?;
    tensor.call_method(method, (), Some(&keywords)).or_else(|error| {
        // So says a framework from before DLPack 1.
        if !error.is_instance_of::<PyTypeError>(py) {
            return Err(error);
        }
        keywords.del_item(version)?;
        tensor.call_method(method, (), Some(&keywords))
    })
}
