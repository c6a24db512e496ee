//! An op, as the Python part drives it.

use lanefuse::internals::{AnyOp, Arg, Kind, Request, Role, Spec, TensorSpec, Value};
use lanefuse::{DType, Layout};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyTuple};

use crate::call::{Call, Output};
use crate::dlpack::{Borrowed, Place, TYPES, place_in_types};
use crate::errors::{Argument, exception, python_name};
use crate::{devices, frameworks, options, warnings};

/// Its methods take a tuple with an entry for each input, and one for each option that is offered.
/// Where an input and an option share a name, both get the value, which counts for one of them.
#[pyclass(frozen, module = "lanefuse._native")]
pub struct Op(pub &'static dyn AnyOp);

/// A type's name in the frameworks, and a shape.
type Form = (String, Vec<usize>);

#[pymethods]
impl Op {
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        crate::describe::spec(py, self.0.spec())
    }

    /// An entry of `outputs` is a tensor to write, or whether one is wanted. Gives one for each.
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyTuple>,
        options: &Bound<'py, PyTuple>,
        outputs: &Bound<'py, PyTuple>,
        workspace: Option<Bound<'py, PyAny>>,
        variant: Option<&str>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let py = inputs.py();
        let (options, (mut call, inputs)) = (self.options(options)?, self.borrow(inputs)?);
        let request = Request { options: &options, variant };
        let outline =
            self.0.outline(&call.device, request, &layouts(&inputs)).map_err(exception)?;

        let mut written = Vec::with_capacity(outputs.len());
        for (slot, given) in (inputs.len()..self.0.spec().tensors.len()).zip(outputs) {
            written.push(self.output(&mut call, slot, outline.outputs[slot].as_ref(), given)?);
        }
        let of_workspace = self.argument("workspace");
        let mut workspace = match workspace {
            Some(given) => Some(call.output(given, of_workspace, &[DType::U8])?),
            // There the thread's own is the faster.
            None if outline.scratch_bytes == 0 || call.is_on_cpu() => None,
            None => {
                let bytes =
                    Layout::contiguous(DType::U8, [outline.scratch_bytes]).map_err(exception)?;
                Some(call.allocate(&bytes, of_workspace)?)
            }
        };

        let mut names = self.0.spec().tensors.iter().map(|it| self.argument(python_name(it)));
        let mut args = Vec::with_capacity(inputs.len() + written.len());
        for (input, argument) in inputs.iter().zip(&mut names) {
            args.push(input.as_ref().map(|it| call.read(it, argument)).transpose()?);
        }
        for (output, argument) in written.iter_mut().zip(names) {
            args.push(
                output.as_mut().map(|it| call.write(it, argument)).transpose()?.map(Arg::write),
            );
        }
        let scratch = workspace.as_mut().map(|it| call.write(it, of_workspace)).transpose()?;
        let (op, device, must_finish) = (self.0, &call.device, call.must_finish);
        let outcome = py.detach(|| {
            let work = || op.run_into(request, &args);
            scratch.map_or_else(work, |scratch| device.with_scratch(scratch, work))?;
            if must_finish { device.synchronize() } else { Ok(()) }
        });
        warnings::raise(py)?;
        outcome.map_err(|error| match error {
            lanefuse::Error::Argument { op: "with_scratch", .. } => of_workspace.blame(error),
            _ => exception(error),
        })?;
        call.mark_written()?;
        let results = written.into_iter().map(|it| it.map(|it| call.result(it)).transpose());
        PyTuple::new(py, results.collect::<PyResult<Vec<_>>>()?)
    }

    /// The variant, the reason for it, the bytes of workspace, and each output's form.
    fn plan(
        &self,
        inputs: &Bound<'_, PyTuple>,
        options: &Bound<'_, PyTuple>,
        variant: Option<&str>,
    ) -> PyResult<(&'static str, String, usize, Vec<Option<Form>>)> {
        let (options, (call, inputs)) = (self.options(options)?, self.borrow(inputs)?);
        let request = Request { options: &options, variant };
        let plan = self.0.plan(&call.device, request, &layouts(&inputs)).map_err(exception)?;
        let outputs = self.tensors(Role::Out).map(|it| plan.output(it.name).map(form_of));
        Ok((plan.variant(), plan.reason().into(), plan.scratch_bytes(), outputs.collect()))
    }

    /// Each output's form from each input's, for tensors that have no memory.
    fn forms(
        &self,
        inputs: Vec<Option<Form>>,
        options: &Bound<'_, PyTuple>,
    ) -> PyResult<Vec<Option<Form>>> {
        let layout = |(tensor, form): (&TensorSpec, &Option<Form>)| {
            form.as_ref()
                .map(|it| layout_of(it, tensor, self.argument(python_name(tensor))))
                .transpose()
        };
        let inputs =
            self.tensors(Role::In).zip(&inputs).map(layout).collect::<PyResult<Vec<_>>>()?;
        let request = Request { options: &self.options(options)?, variant: Some("baseline") };
        let cpu = devices::open(options.py(), Place::CPU, self.argument("inputs"))?;
        let given: Vec<_> = inputs.iter().map(Option::as_ref).collect();
        let outline = self.0.outline(&cpu, request, &given).map_err(exception)?;
        let outputs = &outline.outputs[inputs.len()..self.0.spec().tensors.len()];
        Ok(outputs.iter().map(|it| it.as_ref().map(form_of)).collect())
    }
}

impl Op {
    fn argument(&self, name: &'static str) -> Argument {
        Argument { op: self.0.spec().name, name }
    }

    fn tensors(&self, role: Role) -> impl Iterator<Item = &'static TensorSpec> {
        self.0.spec().tensors.iter().filter(move |it| it.role == role)
    }

    fn options(&self, given: &Bound<'_, PyTuple>) -> PyResult<Vec<Value>> {
        let (Spec { name: op, options, .. }, mut given) = (self.0.spec(), given.iter());
        let value = |option: &lanefuse::internals::OptionSpec| {
            let default = option.default.unwrap_or(Value::Unset);
            let Some(given) = option.is_offered().then(|| given.next()).flatten() else {
                return Ok(default);
            };
            let may_be_a_tensor = || self.tensors(Role::In).any(|it| it.name == option.name);
            if matches!(option.kind, Kind::Int(..) | Kind::Float)
                && !is_number(&given)
                && frameworks::is_tensor(&given)?
            {
                // Reading it would wait for its device, and drop its gradient.
                let fault = format_args!("expected {}, got a tensor", option.kind);
                return if may_be_a_tensor() {
                    Ok(default)
                } else {
                    Err(self.argument(option.name).error::<PyTypeError>(fault))
                };
            }
            options::read(op, option, &given)
        };
        options.iter().map(value).collect()
    }

    fn borrow<'py>(
        &self,
        given: &Bound<'py, PyTuple>,
    ) -> PyResult<(Call<'py>, Vec<Option<Borrowed<'py>>>)> {
        let (first, specs) = (given.get_item(0)?, self.0.spec().tensors);
        let (mut call, borrowed) = Call::new(first, self.argument(specs[0].name), &specs[0])?;
        let mut inputs = Vec::with_capacity(given.len());
        inputs.push(Some(borrowed));
        for (spec, tensor) in self.tensors(Role::In).zip(given).skip(1) {
            let may_be_an_option = || self.0.spec().options.iter().any(|it| it.name == spec.name);
            let is_absent = tensor.is_none()
                || may_be_an_option() && (is_number(&tensor) || !frameworks::is_tensor(&tensor)?);
            let borrowed = (!is_absent)
                .then(|| call.input(&tensor, self.argument(python_name(spec)), spec.types));
            inputs.push(borrowed.transpose()?);
        }
        Ok((call, inputs))
    }

    /// `layout` is that of the output, if the problem has it.
    fn output<'py>(
        &self,
        call: &mut Call<'py>,
        slot: usize,
        layout: Option<&Layout>,
        given: Bound<'py, PyAny>,
    ) -> PyResult<Option<Output<'py>>> {
        let spec = &self.0.spec().tensors[slot];
        let argument = self.argument(spec.name);
        match (layout, given.cast::<PyBool>().map(|it| it.is_true())) {
            (Some(layout), Ok(true)) => call.allocate(layout, argument).map(Some),
            (_, Ok(_)) => Ok(None),
            (Some(_), Err(_)) => call.output(given, argument, spec.types).map(Some),
            (None, Err(_)) => {
                Err(argument.error::<PyValueError>("these arguments give no such output"))
            }
        }
    }
}

/// The usual case, which is quicker to tell than a missing attribute.
fn is_number(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>()
}

fn layouts<'a>(inputs: &'a [Option<Borrowed<'_>>]) -> Vec<Option<&'a Layout>> {
    inputs.iter().map(|it| it.as_ref().map(|it| &it.layout)).collect()
}

fn form_of(layout: &Layout) -> Form {
    (TYPES[place_in_types(layout.dtype())].2.into(), layout.shape().into())
}

fn layout_of((name, shape): &Form, tensor: &TensorSpec, argument: Argument) -> PyResult<Layout> {
    let name = if name == "bool" && tensor.types == [DType::U8] { "uint8" } else { name };
    let Some(&(dtype, ..)) = TYPES.iter().find(|it| it.2 == name) else {
        return Err(argument.unsupported(tensor.types, name));
    };
    Layout::contiguous(dtype, shape).map_err(|it| argument.blame(it))
}
