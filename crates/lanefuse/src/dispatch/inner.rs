//! An op as a step of another, on some of that one's tensors and in its scratch.

use std::marker::PhantomData;

use super::choose::choose;
use super::variant::Body;
use super::{Inputs, MAX_TENSORS, Op, Operands, Value, validate};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{Kernel, Launcher};
use crate::error::Result;
use crate::layout::Layout;
use crate::tensor::ScratchSize;

pub(crate) struct Inner<O>(PhantomData<O>);

impl<O: Op> Inner<O> {
    /// All that it may launch.
    pub(crate) fn kernels() -> Vec<&'static Kernel> {
        O::VARIANTS.iter().flat_map(|variant| variant.kernels()).collect()
    }

    /// Enough for any of its variants, if its one input is such a tensor.
    pub(crate) fn scratch(options: &[Value], input: &Layout, device: &DeviceInfo) -> ScratchSize {
        let Ok(problem) = validate::problem::<O>(options, &Inputs::new([Some(input)])) else {
            return ScratchSize::NONE;
        };
        let runnable = O::VARIANTS.iter().filter(|variant| variant.runs_on(device));
        runnable.map(|it| (it.scratch)(&problem, device)).fold(ScratchSize::NONE, ScratchSize::max)
    }

    /// `slots` has, for each of its tensors, the slot of the outer op's that stands for it.
    ///
    /// # Safety
    ///
    /// The outputs must suit the inputs, and the scratch must be as [`scratch`](Self::scratch) says.
    /// `launcher` is the device's, if that is a GPU.
    pub(crate) unsafe fn run(
        options: &[Value],
        outer: &Operands,
        slots: &[Option<usize>],
        launcher: Option<&Launcher<'_>>,
    ) -> Result<()> {
        let tensors: [_; MAX_TENSORS] =
            std::array::from_fn(|at| outer.tensors[(*slots.get(at)?)?]);
        let inputs = Inputs::new(tensors.iter().map(|it| it.as_ref().map(|(_, layout)| layout)));
        let problem = validate::problem::<O>(options, &inputs)?;
        let operands = Operands { tensors, ..*outer };
        // SAFETY: the inputs were just validated, and the caller vouches for the rest.
        unsafe {
            match choose::<O>(&problem, outer.device, None)?.variant.body {
                Body::Cpu(_, kernel) => kernel(&problem, &operands),
                Body::Gpu(_, launch) => {
                    launch(&problem, &operands, launcher.expect("the device is a GPU"))?;
                }
            }
        }
        Ok(())
    }
}
