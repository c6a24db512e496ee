//! The device that work on a place's memory runs on.

use std::cell::RefCell;

use lanefuse::Device;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::dlpack::Place;
use crate::errors::{Argument, exception};

thread_local! {
    /// Each thread has its own stream of the CPU, so that their calls run side by side.
    static OPENED: RefCell<Vec<(Place, Device)>> = const { RefCell::new(Vec::new()) };
}

/// `argument` is a tensor that is there.
pub fn open(py: Python<'_>, place: Place, argument: Argument) -> PyResult<Device> {
    let known = |all: &Vec<(Place, Device)>| Some(all.iter().find(|it| it.0 == place)?.1.clone());
    if let Some(device) = OPENED.with_borrow(known) {
        return Ok(device);
    }
    if place.backend().is_none() {
        let fault =
            format!("expected a tensor on the CPU or a GPU of NVIDIA or AMD, got one on {place}");
        return Err(argument.error::<PyValueError>(fault));
    }
    let opened = py.detach(|| {
        let device = Device::open(&place.to_string())?;
        if place == Place::CPU { device.new_stream() } else { Ok(device) }
    });
    let device = opened.map_err(exception)?;
    OPENED.with_borrow_mut(|all| all.push((place, device.clone())));
    Ok(device)
}
