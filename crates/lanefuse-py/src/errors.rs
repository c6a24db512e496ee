//! The library's errors as ordinary exceptions.

use std::fmt::Display;

use lanefuse::internals::{OPS, Role, TensorSpec};
use lanefuse::{DType, Error};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::type_object::PyTypeInfo;

/// The keyword `out` is for the outputs, so an input of that name goes by another.
pub fn python_name(tensor: &TensorSpec) -> &'static str {
    if tensor.role == Role::In && tensor.name == "out" { "forward_out" } else { tensor.name }
}

pub fn exception(error: Error) -> PyErr {
    let mut message = error.to_string().replace("`scratch`", "`workspace`");
    if let Error::Argument { op, .. } = error {
        for tensor in OPS.iter().filter(|it| it.spec().name == op).flat_map(|it| it.spec().tensors)
        {
            message = message
                .replace(&format!("`{}`", tensor.name), &format!("`{}`", python_name(tensor)));
        }
    }
    match error {
        Error::Argument { .. } | Error::UnknownVariant { .. } | Error::VariantRejected { .. } => {
            PyValueError::new_err(message)
        }
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// What an exception blames.
#[derive(Clone, Copy)]
pub struct Argument {
    pub op: &'static str,
    pub name: &'static str,
}

impl Argument {
    #[cold]
    pub fn error<E: PyTypeInfo>(self, fault: impl Display) -> PyErr {
        PyErr::new::<E, _>(format!("{}: `{}`: {fault}", self.op, self.name))
    }

    #[cold]
    pub fn unsupported(self, types: &[DType], given: &str) -> PyErr {
        let names: Vec<_> = types.iter().map(|it| it.name()).collect();
        self.error::<PyValueError>(format_args!("expected {}, got {given}", names.join(" or ")))
    }

    /// For an error of the library's that came before it knew the argument's name.
    #[cold]
    pub fn blame(self, error: Error) -> PyErr {
        match error {
            Error::Argument { expected, given, .. } => {
                self.error::<PyValueError>(format_args!("expected {expected}, got {given}"))
            }
            other => exception(other),
        }
    }

    /// For one of a framework's, which stays as the cause. Interrupts and the like pass unchanged.
    #[cold]
    pub fn wrap<E: PyTypeInfo>(self, py: Python<'_>, fault: &str, cause: PyErr) -> PyErr {
        if !cause.is_instance_of::<pyo3::exceptions::PyException>(py) {
            return cause;
        }
        let error = self.error::<E>(format_args!("{fault}: {}", cause.value(py)));
        error.set_cause(py, Some(cause));
        error
    }
}
