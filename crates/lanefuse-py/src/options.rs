//! Python's values as an op's options, and back.

use lanefuse::internals::{Kind, OptionSpec, Value};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};

use crate::errors::Argument;

/// The library checks the range.
pub fn read(op: &'static str, option: &OptionSpec, given: &Bound<'_, PyAny>) -> PyResult<Value> {
    if given.is_none() && option.default == Some(Value::Unset) {
        return Ok(Value::Unset);
    }
    let argument = Argument { op, name: option.name };
    let fault = || format!("expected {}, got {given:?}", option.kind);
    let value = match option.kind {
        Kind::Flag => given.extract().ok().map(Value::Flag),
        // Python takes them for numbers, which a caller seldom means.
        _ if given.is_instance_of::<PyBool>() => None,
        Kind::Int(..) => {
            let narrow = given.extract::<i64>().map(i128::from);
            narrow.or_else(|_| given.extract()).ok().map(Value::Int)
        }
        Kind::Float => given.extract().ok().map(|it: f64| Value::Float(it as f32)),
        Kind::Choice(words) => match given.cast::<PyString>() {
            Ok(word) => {
                let word = word.to_str().unwrap_or_default();
                let known = words.iter().find(|it| **it == word);
                Some(Value::Choice(known.ok_or_else(|| argument.error::<PyValueError>(fault()))?))
            }
            Err(_) => None,
        },
    };
    value.ok_or_else(|| argument.error::<PyTypeError>(fault()))
}

pub fn to_python(py: Python<'_>, value: Value) -> PyResult<Py<PyAny>> {
    match value {
        Value::Unset => Ok(py.None()),
        Value::Int(value) => value.into_py_any(py),
        // By way of its shortest digits, so that 1e-5 stays 1e-5.
        Value::Float(value) => value.to_string().parse::<f64>()?.into_py_any(py),
        Value::Flag(value) => value.into_py_any(py),
        Value::Choice(word) => word.into_py_any(py),
    }
}
