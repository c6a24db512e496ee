//! One call's tensors. The first decides the device, the stream, and the kind of the outputs.

use std::sync::Arc;

use lanefuse::internals::{Arg, TensorSpec};
use lanefuse::{DType, Device, Layout, Tensor, View, ViewMut};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::Array;
use crate::devices;
use crate::dlpack::{Borrowed, Place};
use crate::errors::{Argument, exception};
use crate::frameworks::{self, Framework, Torch};

pub struct Call<'py> {
    first: Bound<'py, PyAny>,
    framework: Framework,
    place: Place,
    pub device: Device,
    /// Whether some tensor's owner knows nothing of the stream, and may free or read it at once.
    pub must_finish: bool,
    /// The outputs that the caller gave, and that are PyTorch's.
    overwritten: Vec<Bound<'py, PyAny>>,
}

/// Memory that an op writes.
pub enum Output<'py> {
    Foreign(Bound<'py, PyAny>, Borrowed<'py>),
    Own(Tensor),
}

impl<'py> Call<'py> {
    pub fn new(
        first: Bound<'py, PyAny>,
        argument: Argument,
        spec: &TensorSpec,
    ) -> PyResult<(Self, Borrowed<'py>)> {
        let (py, framework) = (first.py(), Framework::of(&first, argument)?);
        if let Framework::Torch(torch) = framework {
            torch.refuse_tracing(py, argument)?;
            let borrowed = framework.borrow(&first, None, argument, spec.types)?;
            let borrowed = framework.vet_memory(&first, borrowed, argument)?;
            let (place, mut device) =
                (borrowed.place, devices::open(py, borrowed.place, argument)?);
            if place != Place::CPU {
                let stream = torch.current_stream(py, place)?;
                // SAFETY: PyTorch's streams are of the primary context, and last as long as the process.
                device = unsafe { device.with_raw_stream(stream as _) }.map_err(exception)?;
            }
            return Ok((Self::on(first, framework, place, device), borrowed));
        }
        let place = frameworks::place_of(&first, argument)?;
        let device = devices::open(py, place, argument)?;
        let mut call = Self::on(first.clone(), framework, place, device);
        let borrowed = call.borrow_from(framework, &first, argument, spec.types)?;
        Ok((call, borrowed))
    }

    fn on(first: Bound<'py, PyAny>, framework: Framework, place: Place, device: Device) -> Self {
        Self { first, framework, place, device, must_finish: false, overwritten: Vec::new() }
    }

    pub fn is_on_cpu(&self) -> bool {
        self.place == Place::CPU
    }

    pub fn input(
        &mut self,
        tensor: &Bound<'py, PyAny>,
        argument: Argument,
        types: &[DType],
    ) -> PyResult<Borrowed<'py>> {
        let owner = Framework::of(tensor, argument)?;
        owner.vet_memory(tensor, self.borrow_from(owner, tensor, argument, types)?, argument)
    }

    fn borrow_from(
        &mut self,
        owner: Framework,
        tensor: &Bound<'py, PyAny>,
        argument: Argument,
        types: &[DType],
    ) -> PyResult<Borrowed<'py>> {
        let is_in_order = self.is_on_cpu()
            || matches!((self.framework, owner), (Framework::Torch(_), Framework::Torch(_)));
        if !is_in_order {
            // A tensor that is elsewhere would complain of the stream instead.
            self.expect_here(frameworks::place_of(tensor, argument)?, argument)?;
            self.must_finish = true;
        }
        let stream =
            (!is_in_order).then(|| self.place.stream_number(self.device.raw_stream().addr()));
        let borrowed = owner.borrow(tensor, stream, argument, types)?;
        self.expect_here(borrowed.place, argument).map(|()| borrowed)
    }

    fn expect_here(&self, place: Place, argument: Argument) -> PyResult<()> {
        if place == self.place {
            return Ok(());
        }
        let fault =
            format!("expected a tensor on {}, like the first, got one on {place}", self.place);
        Err(argument.error::<PyValueError>(fault))
    }

    /// One that the caller gave.
    pub fn output(
        &mut self,
        tensor: Bound<'py, PyAny>,
        argument: Argument,
        types: &[DType],
    ) -> PyResult<Output<'py>> {
        let owner = Framework::of(&tensor, argument)?;
        let borrowed = self.borrow_from(owner, &tensor, argument, types)?;
        let borrowed = owner.vet_memory(&tensor, borrowed, argument)?;
        if !borrowed.is_writable.map_or_else(|| owner.is_writable(&tensor), Ok)? {
            return Err(argument.error::<PyValueError>("it is written, but is read-only"));
        }
        if let Framework::Torch(_) = owner {
            self.overwritten.push(tensor.clone());
        }
        Ok(Output::Foreign(tensor, borrowed))
    }

    /// For a call that has not been refused.
    pub fn mark_written(&self) -> PyResult<()> {
        self.overwritten.iter().try_for_each(Torch::mark_written)
    }

    pub fn allocate(&mut self, layout: &Layout, argument: Argument) -> PyResult<Output<'py>> {
        match self.framework.empty(&self.first, layout, argument)? {
            Some(tensor) => {
                let borrowed =
                    self.borrow_from(self.framework, &tensor, argument, &[layout.dtype()])?;
                Ok(Output::Foreign(tensor, borrowed))
            }
            None => Tensor::zeros(&self.device, layout.dtype(), layout.shape())
                .map(Output::Own)
                .map_err(exception),
        }
    }

    /// An output as the caller gets it, once its work is queued.
    pub fn result(&self, output: Output<'py>) -> PyResult<Bound<'py, PyAny>> {
        match output {
            Output::Foreign(tensor, _) => Ok(tensor),
            Output::Own(tensor) => {
                let array = Array { tensor: Arc::new(tensor), place: self.place };
                frameworks::adopt(&self.first, Bound::new(self.first.py(), array)?.into_any())
            }
        }
    }

    pub fn read<'a>(
        &'a self,
        borrowed: &'a Borrowed<'py>,
        argument: Argument,
    ) -> PyResult<Arg<'a>> {
        // SAFETY: the capsule describes memory on this device, and keeps it for the call. Beyond that,
        // its owner uses this stream or the call waits for its work.
        let view = unsafe { View::from_raw(&self.device, borrowed.pointer, borrowed.layout) };
        view.map(Arg::read).map_err(|it| argument.blame(it))
    }

    pub fn write<'a>(
        &'a self,
        output: &'a mut Output<'py>,
        argument: Argument,
    ) -> PyResult<ViewMut<'a>> {
        match output {
            Output::Own(tensor) => Ok(tensor.view_mut()),
            Output::Foreign(_, it) => {
                // SAFETY: as for reading, and it is new or its owner lets it be written.
                unsafe { ViewMut::from_raw(&self.device, it.pointer, it.layout) }
                    .map_err(|it| argument.blame(it))
            }
        }
    }
}
