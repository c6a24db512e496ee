//! A step on the device: passes that sum the gradients, and then the update.
//!
//! All memory is allocated once, and what changes from step to step is in tensors. So on a GPU each
//! pass and the update are one graph each, and the host only uploads tokens and reads two numbers.

use std::cell::Cell;
use std::convert::Infallible;

use lanefuse::{BackendKind, DType, Device, GradNorm, Graph, Result, Sum, Tensor};
use tracing::info_span;

use super::data::Batch;
use super::gpt2::{Activations, Gpt2, Sizes};
use super::settings::Settings;
use super::state::State;

pub struct Engine {
    pub state: State,
    device: Device,
    activations: Activations,
    /// The learning rate, the factor of each token's loss, and one over the loss scale.
    controls: Tensor,
    /// The mean loss, the gradients' norm, and the factor that unscales and clips them.
    results: Tensor,
    step_tokens: f32,
    max_norm: f32,
    first_pass: Repeated,
    later_pass: Repeated,
    update: Repeated,
}

pub struct Outcome {
    pub loss: f32,
    pub grad_norm: f32,
}

impl Engine {
    pub fn new(device: &Device, sizes: Sizes, settings: &Settings) -> Result<Self> {
        let allocate = |dtype, shape: &[usize]| Tensor::zeros(device, dtype, shape);
        Ok(Self {
            state: State::new(device, sizes, settings)?,
            device: device.clone(),
            activations: Activations::new(&sizes, settings, allocate)?,
            controls: allocate(DType::F32, &[3])?,
            results: allocate(DType::F32, &[3])?,
            step_tokens: settings.step_tokens() as f32,
            max_norm: if settings.clip > 0.0 { settings.clip as f32 } else { f32::INFINITY },
            first_pass: Repeated::default(),
            later_pass: Repeated::default(),
            update: Repeated::default(),
        })
    }

    /// What [`new`](Self::new) would allocate.
    pub fn bytes(sizes: &Sizes, settings: &Settings) -> usize {
        let total = Cell::new(State::bytes(sizes, settings));
        let Ok(_) = Activations::new(sizes, settings, |dtype, shape| {
            let bytes = shape.iter().fold(dtype.size(), |bytes, &it| bytes.saturating_mul(it));
            total.set(total.get().saturating_add(bytes));
            Ok::<_, Infallible>(())
        });
        total.get()
    }

    pub fn begin_step(&mut self, lr: f32, loss_scale: f32) -> Result<()> {
        let controls = [lr, loss_scale / self.step_tokens, loss_scale.recip()];
        self.controls.view_mut().copy_from_slice(&controls)
    }

    /// A step's first pass overwrites the gradients and the loss, so that nothing need be zeroed.
    pub fn add_gradients(&mut self, batch: &Batch, is_first: bool) -> Result<()> {
        let _span = info_span!("pass").entered();
        let Self { state, activations, controls, results, .. } = self;
        activations.batch.view_mut().copy_from_slice(&batch.0)?;
        let pass = if is_first { &mut self.first_pass } else { &mut self.later_pass };
        pass.run(&self.device, || {
            let State { sizes, master, working, gradients, .. } = state;
            let model = Gpt2::new(sizes, master, working.as_ref(), activations, !is_first)?;
            let scale = controls.view().narrow(0, 1..2)?;
            model.differentiate(activations, scale, sizes.views_mut(gradients)?)?;
            let mean = Sum::all().scale(self.step_tokens.recip()).accumulate(!is_first);
            mean.run_into(&activations.losses, results.view_mut().narrow(0, ..1)?.reshape([])?)
        })
    }

    /// Ends a step, and waits for it.
    pub fn update(&mut self) -> Result<Outcome> {
        let _span = info_span!("update").entered();
        let Self { state, controls, results, .. } = self;
        self.update.run(&self.device, || {
            let (lr, inv_scale) =
                (controls.view().narrow(0, ..1)?, controls.view().narrow(0, 2..)?);
            let [_, mut norm, mut factor] = results.view_mut().split_mut(0, [1; 3])?;
            let clip = GradNorm::new().max_norm(self.max_norm).inv_scale_tensor(inv_scale);
            clip.run_into(&state.gradients, &mut norm, &mut factor, None)?;
            state.update(lr, factor.view(), norm.view())
        })?;
        let results = results.to_vec()?;
        Ok(Outcome { loss: results[0], grad_norm: results[1] })
    }

    /// The sum of the losses of a batch's tokens.
    pub fn total_loss(&mut self, batch: &Batch) -> Result<f64> {
        let Self { state: State { sizes, master, working, .. }, activations, .. } = self;
        activations.batch.view_mut().copy_from_slice(&batch.0)?;
        let model = Gpt2::new(sizes, master, working.as_ref(), activations, false)?;
        self.device.scope(|| model.evaluate(activations))?;
        Ok(activations.losses.to_vec::<f32>()?.into_iter().map(f64::from).sum())
    }
}

/// Ops that are the same at every step.
#[derive(Default)]
struct Repeated(Option<Graph>);

impl Repeated {
    /// The first run compiles their kernels and reserves their scratch, as a capture requires.
    fn run(&mut self, device: &Device, mut ops: impl FnMut() -> Result<()>) -> Result<()> {
        if let Some(graph) = &self.0 {
            return graph.replay();
        }
        device.scope(&mut ops)?;
        if device.kind() != BackendKind::Cpu {
            self.0 = Some(device.capture(ops)?);
        }
        Ok(())
    }
}
