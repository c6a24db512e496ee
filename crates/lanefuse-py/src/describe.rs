//! An op's declaration as plain Python data.

use lanefuse::internals::{Kind, OptionSpec, Role, Spec, TensorSpec};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::python_name;
use crate::options;

pub fn spec<'py>(py: Python<'py>, spec: &Spec) -> PyResult<Bound<'py, PyDict>> {
    let tensors = |role| {
        let tensors = spec.tensors.iter().filter(|it| it.role == role);
        tensors.map(|it| tensor(py, spec, it)).collect::<PyResult<Vec<_>>>()
    };
    let offered = spec.options.iter().filter(|it| it.is_offered());
    let fields = PyDict::new(py);
    fields.set_item("name", spec.name)?;
    fields.set_item("about", spec.about)?;
    fields.set_item("inputs", tensors(Role::In)?)?;
    fields.set_item("outputs", tensors(Role::Out)?)?;
    fields.set_item("options", offered.map(|it| option(py, it)).collect::<PyResult<Vec<_>>>()?)?;
    Ok(fields)
}

fn tensor<'py>(py: Python<'py>, spec: &Spec, tensor: &TensorSpec) -> PyResult<Bound<'py, PyDict>> {
    let replaced = tensor.replaces.iter().map(|&slot| spec.tensors[slot].name);
    let fields = PyDict::new(py);
    fields.set_item("name", python_name(tensor))?;
    fields.set_item("about", tensor.about)?;
    fields.set_item("axes", tensor.axes)?;
    fields.set_item("types", tensor.types.iter().map(|it| it.name()).collect::<Vec<_>>())?;
    fields.set_item("is_optional", tensor.optional)?;
    fields.set_item("is_on_request", tensor.is_on_request)?;
    fields.set_item("replaces", replaced.collect::<Vec<_>>())?;
    Ok(fields)
}

fn option<'py>(py: Python<'py>, option: &OptionSpec) -> PyResult<Bound<'py, PyDict>> {
    let (kind, choices): (_, &[_]) = match option.kind {
        Kind::Int(..) => ("int", &[]),
        Kind::Float => ("float", &[]),
        Kind::Flag => ("bool", &[]),
        Kind::Choice(words) => ("str", words),
    };
    let fields = PyDict::new(py);
    fields.set_item("name", option.name)?;
    fields.set_item("about", option.about)?;
    fields.set_item("kind", kind)?;
    fields.set_item("choices", choices)?;
    fields.set_item("is_required", option.default.is_none())?;
    fields.set_item("default", option.default.map(|it| options::to_python(py, it)).transpose()?)?;
    Ok(fields)
}
