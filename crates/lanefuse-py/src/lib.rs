//! The native part of the Python package. It takes an op's tensors and options by their places in
//! its declaration; names, defaults and results are the Python part's.
#![cfg(feature = "python")]

mod array;
mod call;
mod describe;
mod devices;
mod dlpack;
mod errors;
mod frameworks;
mod op;
mod options;
mod warnings;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // The environment need not be activated, and may hold NVIDIA's wheels.
    let prefix = module.py().import("sys")?.getattr("prefix")?.extract()?;
    lanefuse::internals::search_prefix_first(prefix);
    warnings::collect();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("OPS", lanefuse::internals::OPS.iter().map(|&it| op::Op(it)).collect::<Vec<_>>())?;
    module.add("NO_AUTOGRAD", frameworks::NO_AUTOGRAD)?;
    module.add_class::<array::Array>()?;
    module.add_class::<op::Op>()
}
