//! An op without its type, for the code that loops over all of them.

use std::convert::Infallible;
use std::marker::PhantomData;

use super::common::testing::{Case, Checked, HostTensor, Judge, Point};
use crate::backend::DeviceInfo;
use crate::backend::gpu::Kernel;
use crate::dispatch::selector::{self, Origin, Selector, Tree};
use crate::dispatch::{self, Arg, Outline, Plan, Request, Spec, Value};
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
    /// The GPU kernels that it may launch, its own last.
    pub kernels: Vec<&'static Kernel>,
    /// Whether it waits at barriers or for other blocks when it does not wait for memory.
    pub synchronises: bool,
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

    /// The outputs and the scratch of that plan.
    fn outline(
        &self,
        device: &Device,
        request: Request<'_>,
        inputs: &[Option<&Layout>],
    ) -> Result<Outline>;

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

    /// Those that no kernel was made for, which show cliffs.
    fn awkward_benchmarks(&self, device: &DeviceInfo) -> Vec<Case>;

    /// The problem at a point of a sweep.
    fn grid_case(&self, point: Point) -> Case;

    /// What a selector may ask of a problem.
    fn features(
        &self,
        device: &DeviceInfo,
        options: &[Value],
        inputs: &[Option<&Layout>],
    ) -> Result<Vec<(&'static str, f64)>>;

    /// The tree that chooses on this device.
    fn selector(&self, device: &'static DeviceInfo) -> (Tree, Origin);

    /// What a tuning file knows the op's kernels by.
    fn kernels_key(&self, device: &DeviceInfo) -> String;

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
            synchronises: variant.synchronises,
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

    fn outline(
        &self,
        device: &Device,
        request: Request<'_>,
        inputs: &[Option<&Layout>],
    ) -> Result<Outline> {
        dispatch::outline::<O>(device, request, inputs)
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

    fn awkward_benchmarks(&self, device: &DeviceInfo) -> Vec<Case> {
        let first = || O::awkward_benchmarks(device).swap_remove(0);
        let mut cases = O::awkward_benchmarks(device);
        cases.splice(1..1, [first().strided(), first().misaligned()]);
        cases
    }

    fn grid_case(&self, mut point: Point) -> Case {
        O::grid_case(&mut point)
    }

    fn features(
        &self,
        device: &DeviceInfo,
        options: &[Value],
        inputs: &[Option<&Layout>],
    ) -> Result<Vec<(&'static str, f64)>> {
        let problem = dispatch::problem::<O>(options, &dispatch::Inputs::new(inputs.to_vec()))?;
        Ok(O::FEATURES.iter().map(|it| (it.name, it.value(&problem, device))).collect())
    }

    fn selector(&self, device: &'static DeviceInfo) -> (Tree, Origin) {
        let Selector { tree, origin } = Selector::of::<O>(device);
        let spelt = |name: &str| Ok::<_, Infallible>(name.to_owned());
        let Ok(mut tree) =
            tree.rename(&|&at| spelt(O::FEATURES[at].name), &|&at| spelt(O::VARIANTS[at].name));
        if let Origin::Table = origin {
            tree = Tree::Use(self.variants(Some(device)).iter().map(|it| it.name.into()).collect());
        }
        (tree, origin.clone())
    }

    fn kernels_key(&self, device: &DeviceInfo) -> String {
        selector::kernels_key::<O>(device)
    }

    fn judge(&self, options: &[Value], inputs: &[Option<HostTensor>]) -> Result<Judge> {
        let layouts = inputs.iter().map(|input| input.as_ref().map(HostTensor::layout));
        Ok(O::judge(&dispatch::problem::<O>(options, &dispatch::Inputs::new(layouts))?, inputs))
    }
}
