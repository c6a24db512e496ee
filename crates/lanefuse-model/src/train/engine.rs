//! A step on the device: passes that sum the gradients, and then the update.
//!
//! All memory is allocated once, and what changes from step to step is in tensors. So on a GPU a
//! step is a few graphs, and the host only uploads tokens and reads two numbers. Among several
//! ranks, the last pass is a graph for each stage, with the collectives started between them.

use std::cell::Cell;
use std::convert::Infallible;

use lanefuse::{
    BackendKind, Communicator, DType, Device, GradNorm, Graph, Reduction, Result, Sum, Tensor,
    ViewMut,
};
use tracing::info_span;

use super::data::Batch;
use super::gpt2::{Activations, Gpt2, Sizes, Stage};
use super::settings::Settings;
use super::state::State;

pub struct Engine {
    pub state: State,
    device: Device,
    activations: Activations,
    /// The learning rate, the factor of each token's loss, and one over the loss scale.
    controls: Tensor,
    /// The mean loss; the three sums of the gradients' squares; their norm; and the factor that
    /// unscales and clips them.
    results: Tensor,
    step_tokens: f32,
    max_norm: f32,
    first_pass: Repeated,
    later_pass: Repeated,
    /// Of a last pass that reduces.
    stages: Vec<(Stage, Repeated)>,
    measure: Repeated,
    update: Repeated,
}

pub struct Outcome {
    pub loss: f32,
    pub grad_norm: f32,
}

/// The lengths of the parts of `results`.
const RESULTS: [usize; 4] = [1, 3, 1, 1];

impl Engine {
    pub fn new(device: &Device, sizes: Sizes, settings: &Settings, rank: usize) -> Result<Self> {
        let allocate = |dtype, shape: &[usize]| Tensor::zeros(device, dtype, shape);
        Ok(Self {
            state: State::new(device, sizes, settings, rank)?,
            device: device.clone(),
            activations: Activations::new(&sizes, settings, allocate)?,
            controls: allocate(DType::F32, &[3])?,
            results: allocate(DType::F32, &[RESULTS.iter().sum()])?,
            step_tokens: settings.step_tokens() as f32,
            max_norm: if settings.clip > 0.0 { settings.clip as f32 } else { f32::INFINITY },
            first_pass: Repeated::default(),
            later_pass: Repeated::default(),
            stages: sizes.stages().map(|stage| (stage, Repeated::default())).collect(),
            measure: Repeated::default(),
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
    /// The last is given the `ranks`, and sums each bucket over them as soon as it is complete.
    pub fn add_gradients(
        &mut self,
        batch: &Batch,
        is_first: bool,
        ranks: Option<&mut Communicator>,
    ) -> Result<()> {
        let _span = info_span!("pass").entered();
        let Self { state, device, activations, controls, results, .. } = self;
        let State { sizes, share, weights, gradients, .. } = state;
        activations.batch.view_mut().copy_from_slice(&batch.0)?;
        let mut buckets = share.buckets(gradients)?;
        let mut run = |stage: Stage, buckets: &mut [ViewMut]| {
            let model =
                Gpt2::new(sizes, &weights.working, weights.norms()?, activations, !is_first)?;
            let scale = controls.view().narrow(0, 1..2)?;
            model.differentiate(stage, activations, scale, buckets[stage.bucket()].view_mut())?;
            if stage != Stage::Head {
                return Ok(());
            }
            let mean = Sum::all().scale(self.step_tokens.recip()).accumulate(!is_first);
            mean.run_into(&activations.losses, results.view_mut().narrow(0, ..1)?.reshape([])?)
        };

        let Some(ranks) = ranks else {
            let pass = if is_first { &mut self.first_pass } else { &mut self.later_pass };
            return pass.run(device, || sizes.stages().try_for_each(|it| run(it, &mut buckets)));
        };
        ranks.overlap(|collectives| {
            for (stage, repeated) in &mut self.stages {
                repeated.run(device, || run(*stage, &mut buckets))?;
                // All stages but the head complete their bucket, from the last to the first.
                match buckets.pop_if(|_| *stage != Stage::Head) {
                    Some(it) if share.is_sharded => {
                        collectives.reduce_scatter(it, Reduction::Sum)?
                    }
                    Some(it) => collectives.all_reduce(it, Reduction::Sum)?,
                    None => {}
                }
            }
            Ok(())
        })
    }

    /// Ends a step, and waits for it.
    pub fn update(&mut self, mut ranks: Option<&mut Communicator>) -> Result<Outcome> {
        let _span = info_span!("update").entered();
        let Self { state, device, controls, results, .. } = self;
        let (lr, inv_scale) = (controls.view().narrow(0, ..1)?, controls.view().narrow(0, 2..)?);
        let clip = GradNorm::new().max_norm(self.max_norm).inv_scale_tensor(inv_scale);

        // Each rank measures its own part, so that all get the same norm from one sum.
        let place = ranks.as_ref().map_or([0, 1], |it| [it.rank(), it.ranks()]);
        self.measure.run(device, || {
            let [_, mut squares, mut norm, mut factor] =
                results.view_mut().split_mut(0, RESULTS)?;
            for (index, range) in state.share.measured(place).into_iter().enumerate() {
                let part = state.gradients.view().narrow(0, range)?;
                let sums = Some(squares.view_mut());
                clip.clone().accumulate(index > 0).run_into(part, &mut norm, &mut factor, sums)?;
            }
            Ok(())
        })?;
        if let Some(ranks) = &mut ranks {
            let loss_and_squares = results.view_mut().narrow(0, ..RESULTS[0] + RESULTS[1])?;
            ranks.all_reduce(loss_and_squares, Reduction::Sum)?;
        }

        self.update.run(device, || {
            let [_, squares, mut norm, mut factor] = results.view_mut().split_mut(0, RESULTS)?;
            if ranks.is_some() {
                clip.finish(&squares, &mut norm, &mut factor)?;
            }
            state.update(lr, factor.view(), norm.view())
        })?;
        if let Some(ranks) = ranks {
            if state.share.is_sharded {
                state.spread(ranks)?;
            }
            ranks.synchronize()?;
        }
        let results = results.to_vec()?;
        Ok(Outcome { loss: results[0], grad_norm: results[RESULTS[0] + RESULTS[1]] })
    }

    /// The sum of the losses of a batch's tokens.
    pub fn total_loss(&mut self, batch: &Batch) -> Result<f64> {
        let Self { state: State { sizes, weights, .. }, activations, .. } = self;
        activations.batch.view_mut().copy_from_slice(&batch.0)?;
        let model = Gpt2::new(sizes, &weights.working, weights.norms()?, activations, false)?;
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
