//! PyTorch: its streams, its allocator, and what its tensors hold that DLPack cannot tell.

use lanefuse::{DType, Layout};
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::dlpack::{Borrowed, Place, TYPES, place_in_types};
use crate::errors::Argument;

pub struct Torch {
    module: Py<PyAny>,
    tensor: Py<PyAny>,
    to_dlpack: Py<PyAny>,
    forward_ad: Py<PyAny>,
    is_jit_tracing: Py<PyAny>,
    count_dispatch_modes: Py<PyAny>,
    /// The keywords that ask for each of `TYPES`, where PyTorch has it.
    dtypes: Vec<Option<Py<PyDict>>>,
}

impl Torch {
    /// PyTorch, if the tensor is its. It is never imported for a program that does without.
    pub fn of(tensor: &Bound<'_, PyAny>) -> PyResult<Option<&'static Self>> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let py = tensor.py();
        if TORCH.get(py).is_none() {
            let module = MODULES.import(py, "sys", "modules")?.get_item(intern!(py, "torch"))?;
            if module.is_none_or(|it| it.is_none()) {
                return Ok(None);
            }
        }
        let torch = TORCH.get_or_try_init(py, || Self::import(py))?;
        let kind = tensor.get_type();
        Ok((kind.is(&torch.tensor) || kind.is_subclass(torch.tensor.bind(py))?).then_some(torch))
    }

    fn import(py: Python<'_>) -> PyResult<Self> {
        let module = py.import("torch")?.into_any();
        let keywords = |name: &str| {
            let keywords = PyDict::new(py);
            keywords.set_item("dtype", module.getattr(name).ok()?).ok()?;
            Some(keywords.unbind())
        };
        let native = |name| module.getattr("_C")?.getattr(name).map(Bound::unbind);
        Ok(Self {
            is_jit_tracing: native("_is_tracing")?,
            count_dispatch_modes: native("_len_torch_dispatch_stack")?,
            tensor: module.getattr("Tensor")?.unbind(),
            to_dlpack: py.import("torch.utils.dlpack")?.getattr("to_dlpack")?.unbind(),
            forward_ad: py.import("torch.autograd.forward_ad")?.into_any().unbind(),
            dtypes: TYPES.iter().map(|it| keywords(it.2)).collect(),
            module: module.unbind(),
        })
    }

    /// Refuses what would be misread, or would lose its gradient.
    pub fn vet(&self, tensor: &Bound<'_, PyAny>, argument: Argument) -> PyResult<()> {
        let py = tensor.py();
        let (module, forward_ad) = (self.module.bind(py), self.forward_ad.bind(py));
        if tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
            && module.call_method0(intern!(py, "is_grad_enabled"))?.is_truthy()?
        {
            return Err(argument.error::<PyRuntimeError>(NO_AUTOGRAD));
        }
        if forward_ad.getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0
            && !forward_ad.call_method1("unpack_dual", (tensor,))?.getattr("tangent")?.is_none()
        {
            return Err(argument.error::<PyRuntimeError>("it has a tangent, which would be lost"));
        }
        if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            return Err(argument.error::<PyValueError>("its sign is pending; call resolve_neg()"));
        }
        Ok(())
    }

    /// A trace would hold the allocation of an output, and nothing that fills it.
    pub fn refuse_tracing(&self, py: Python<'_>, argument: Argument) -> PyResult<()> {
        let fault = if self.is_jit_tracing.bind(py).call0()?.is_truthy()? {
            "torch.jit.trace would miss this call; use torch.export"
        } else if self.count_dispatch_modes.bind(py).call0()?.is_truthy()? {
            "a dispatch mode would miss this call; import lanefuse.torch"
        } else {
            return Ok(());
        };
        Err(argument.error::<PyRuntimeError>(fault))
    }

    /// A capsule is made even of a view whose storage has shrunk, or never had memory.
    pub fn vet_storage(
        tensor: &Bound<'_, PyAny>,
        borrowed: &Borrowed<'_>,
        argument: Argument,
    ) -> PyResult<()> {
        let py = tensor.py();
        let extent = || -> PyResult<(usize, usize)> {
            let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
            let number = |method| storage.call_method0(method)?.extract();
            Ok((number(intern!(py, "data_ptr"))?, number(intern!(py, "nbytes"))?))
        };
        let Some(end) = borrowed.end() else { return Ok(()) };
        match extent() {
            Ok((start, bytes)) if start != 0 && end <= start + bytes => Ok(()),
            Ok(_) => Err(argument.error::<PyTypeError>("its storage does not hold its elements")),
            Err(cause) => Err(argument.wrap::<PyTypeError>(py, "it has no storage", cause)),
        }
    }

    /// No stream waits for it, as one would after `__dlpack__`.
    pub fn capsule<'py>(&self, tensor: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.to_dlpack.bind(tensor.py()).call1((tensor,))
    }

    pub fn current_stream(&self, py: Python<'_>, place: Place) -> PyResult<usize> {
        // `torch.cuda.current_stream` takes longer than all the rest of a call.
        let native = self.module.bind(py).getattr(intern!(py, "_C"))?;
        native.call_method1(intern!(py, "_cuda_getCurrentRawStream"), (place.number,))?.extract()
    }

    pub fn empty<'py>(
        &self,
        like: &Bound<'py, PyAny>,
        layout: &Layout,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, keywords) = (like.py(), |dtype| self.dtypes[place_in_types(dtype)].as_ref());
        let keywords = keywords(layout.dtype()).or_else(|| keywords(DType::U8));
        let shape = PyTuple::new(py, layout.shape())?;
        like.call_method(intern!(py, "new_empty"), (shape,), keywords.map(|it| it.bind(py)))
    }

    /// Lets autograd notice if it has saved the tensor's old values.
    pub fn mark_written(tensor: &Bound<'_, PyAny>) -> PyResult<()> {
        static INCREMENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let increment =
            INCREMENT.import(tensor.py(), "torch.autograd.graph", "increment_version")?;
        increment.call1((tensor,)).map(drop)
    }
}

pub const NO_AUTOGRAD: &str = "it requires grad, and this function records none. \
    Detach it, use torch.no_grad(), or take an op with autograd from lanefuse.torch";
