//! An op without its type, for the code that loops over all of them.

use std::marker::PhantomData;

use super::common::testing::{Case, Checked, HostTensor, Judge};
use crate::backend::DeviceInfo;
use crate::backend::gpu::Kernel;
use crate::dispatch::{self, Arg, Plan, Request, Spec, Value};
use crate::error::Result;
use crate::layout::Layout;
use crate::tensor::{Device, Tensor, View};

/// A row of an op's table of variants.
#[derive(Debug, Clone)]
pub struct VariantInfo {
    /// `baseline` stands once for the CPU and once for GPUs.
    pub name: &'static str,
    /// One line.
    pub about: &'static str,
    /// `cpu`, `cpu:avx2`, `gpu`.
    pub needs: String,
    /// The GPU kernels that it may launch.
    pub kernels: &'static [Kernel],
}

/// An op, driven by its [`Spec`]. Tensors are listed by slot, and options in their declared order.
pub trait AnyOp: Sync {
    /// Its tensors and options.
    fn spec(&self) -> &'static Spec;

    /// The variants that `device` can run, or all of them.
    fn variants(&self, device: Option<&DeviceInfo>) -> Vec<VariantInfo>;

    /// As the typed `plan`.
    fn plan(
        &self,
        device: &Device,
        request: Request<'_>,
        inputs: &[Option<&Layout>],
    ) -> Result<Plan>;

    /// As the typed `prepare`.
    fn prepare(
        &self,
        device: &Device,
        request: Request<'_>,
        largest: &[Option<&Layout>],
    ) -> Result<Plan>;

    /// As the typed `run`, with an entry for each output. `wanted` is asked about optional outputs.
    fn run(
        &self,
        request: Request<'_>,
        inputs: &[Option<View<'_>>],
        wanted: &dyn Fn(usize) -> bool,
    ) -> Result<Vec<Option<Tensor>>>;

    /// As the typed `run_into`.
    fn run_into(&self, request: Request<'_>, args: &[Option<Arg<'_>>]) -> Result<()>;

    /// The problems that every variant is checked on.
    fn cases(&self) -> Vec<Case>;

    /// The problems that are timed on such a device.
    fn benchmarks(&self, device: &DeviceInfo) -> Vec<Case>;

    /// Computes the reference, and gives a judge of outputs against it.
    fn judge(&self, options: &[Value], inputs: &[Option<HostTensor>]) -> Result<Judge>;
}

struct Erased<O>(PhantomData<fn() -> O>);

pub(crate) const fn erase<O: Checked>() -> &'static dyn AnyOp {
    &Erased::<O>(PhantomData)
}

impl<O: Checked> AnyOp for Erased<O> {
    fn spec(&self) -> &'static Spec {
        O::SPEC
    }

    fn variants(&self, device: Option<&DeviceInfo>) -> Vec<VariantInfo> {
        let listed = O::VARIANTS.iter().filter(|it| device.is_none_or(|device| it.runs_on(device)));
        let rows = listed.map(|variant| VariantInfo {
            name: variant.name,
            about: variant.about,
            needs: variant.needs(),
            kernels: variant.kernels(),
        });
        rows.collect()
    }

    fn plan(
        &self,
        device: &Device,
        request: Request<'_>,
        inputs: &[Option<&Layout>],
    ) -> Result<Plan> {
        dispatch::plan::<O>(device, request, inputs)
    }

    fn prepare(
        &self,
        device: &Device,
        request: Request<'_>,
        largest: &[Option<&Layout>],
    ) -> Result<Plan> {
        dispatch::prepare::<O>(device, request, largest)
    }

    fn run(
        &self,
        request: Request<'_>,
        inputs: &[Option<View<'_>>],
        wanted: &dyn Fn(usize) -> bool,
    ) -> Result<Vec<Option<Tensor>>> {
        let args: Vec<_> = inputs.iter().map(|input| input.map(Arg::read)).collect();
        dispatch::run::<O>(request, &args, wanted)
    }

    fn run_into(&self, request: Request<'_>, args: &[Option<Arg<'_>>]) -> Result<()> {
        dispatch::run_into::<O>(request, args)
    }

    fn cases(&self) -> Vec<Case> {
        O::cases()
    }

    fn benchmarks(&self, device: &DeviceInfo) -> Vec<Case> {
        O::benchmarks(device)
    }

    fn judge(&self, options: &[Value], inputs: &[Option<HostTensor>]) -> Result<Judge> {
        let layouts = inputs.iter().map(|input| input.as_ref().map(HostTensor::layout));
        Ok(O::judge(&dispatch::problem::<O>(options, &dispatch::Inputs::new(layouts))?, inputs))
    }
}
