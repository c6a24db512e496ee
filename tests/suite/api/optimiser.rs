//! adamw and grad_norm: answers worked by hand, shards, skipped steps and graphs.

use std::ops::Range;

use lanefuse::internals::{HostTensor, Rng};
use lanefuse::{
    AdamW, Add, CopyTensor, DType, Device, GradNorm, Result, Rounding, Tensor, ViewMut,
};

use crate::support::{assert_close, assert_error, counting, vector, vector_of, with_each_variant};

pub const TESTS: crate::Tests = tests![
    a_first_step_moves_each_weight_by_the_rate,
    no_shard_variant_or_backend_changes_a_bit,
    the_working_copy_is_what_copy_gives,
    a_bad_gradient_changes_nothing,
    one_graph_serves_every_step,
    sums_of_squares_add_up_across_shards,
    wrong_arguments_are_named,
];

const LEN: usize = 1500;

struct State {
    params: Tensor,
    m: Tensor,
    v: Tensor,
    step: Tensor,
    working: Tensor,
}

impl State {
    fn new(device: &Device) -> Result<Self> {
        let zeros = |dtype| Tensor::zeros(device, dtype, [LEN]);
        Ok(Self {
            params: normal(device, 0, 1.0)?,
            m: zeros(DType::F32)?,
            v: zeros(DType::F32)?,
            step: Tensor::zeros(device, DType::I32, [])?,
            working: zeros(DType::BF16)?,
        })
    }

    fn advance(&mut self, op: &AdamW<'_>, grads: &Tensor) -> Result<()> {
        let Self { params, m, v, step, working } = self;
        op.run_in_place(params, grads, m, v, step, Some(working.view_mut()))
    }

    fn bits(&self) -> Result<Vec<HostTensor>> {
        let all = [&self.params, &self.m, &self.v, &self.step, &self.working];
        all.into_iter().map(|tensor| HostTensor::download(tensor.view())).collect()
    }
}

fn normal(device: &Device, seed: u64, spread: f32) -> Result<Tensor> {
    HostTensor::normal(DType::F32, &[LEN], spread, &mut Rng::new(seed)).upload(device)
}

fn a_first_step_moves_each_weight_by_the_rate(device: &Device) -> Result<()> {
    let (params, grads) = (vector(device, &[2.0; 4])?, vector(device, &[5.0, -1e-3, 0.0, 70.0])?);
    let (zeros, step) = (vector(device, &[0.0; 4])?, vector_of(device, &[0u32])?);
    let (ends, decays) = (vector_of(device, &[1, 1, 3])?, vector(device, &[0.0, 9.0, 0.5])?);
    let op = AdamW::new().lr(0.1).weight_decay(1.0).segments(&ends, &decays);
    let run =
        |variant| op.clone().variant(variant).run(&params, &grads, &zeros, &zeros, &step, None);
    for (_, new) in with_each_variant(device, "adamw", run)? {
        assert_close(&new.params.to_vec()?, &[1.9, 2.0, 1.9, 1.7]);
        assert_close(&new.m.to_vec()?, &[0.5, -1e-4, 0.0, 7.0]);
        assert_close(&new.v.to_vec()?, &[0.025, 1e-9, 0.0, 4.9]);
        assert_eq!(new.step.to_vec::<u32>()?, [1]);
    }
    Ok(())
}

/// Three steps, each taken a shard at a time.
fn sharded(device: &Device, variant: &'static str, cuts: &[usize]) -> Result<Vec<HostTensor>> {
    fn shard(tensor: &mut Tensor, range: Range<usize>) -> Result<ViewMut<'_>> {
        tensor.view_mut().narrow(0, range)
    }
    let mut state = State::new(device)?;
    let (ends, decays) =
        (vector_of(device, &[6i64, 701, 1203])?, vector(device, &[0.1, 0.0, 0.3])?);
    let op = AdamW::new().lr(0.01).segments(&ends, &decays).seed(7).variant(variant);
    for taken in 0..3 {
        // Squares of the second are subnormal.
        let grads = normal(device, 1 + taken as u64, [1.0, 1e-19, 0.01][taken as usize])?;
        for range in cuts.windows(2).map(|ends| ends[0]..ends[1]) {
            let State { params, m, v, step, working } = &mut state;
            step.view_mut().copy_from_slice(&[taken])?;
            let [params, m, v, working] =
                [params, m, v, working].map(|it| shard(it, range.clone()));
            let (op, grads) =
                (op.clone().offset(range.start as u64), grads.view().narrow(0, range)?);
            op.run_in_place(params?, grads, m?, v?, step, Some(working?))?;
        }
    }
    state.bits()
}

fn no_shard_variant_or_backend_changes_a_bit(device: &Device) -> Result<()> {
    let whole = sharded(&Device::cpu()?, "baseline", &[0, LEN])?;
    for cuts in [&[0, LEN][..], &[0, 1, 3, 3, 10, 701, 1222, LEN]] {
        for (variant, bits) in with_each_variant(device, "adamw", |it| sharded(device, it, cuts))? {
            assert!(bits == whole, "{variant} differs when cut at {cuts:?}");
        }
    }
    Ok(())
}

fn the_working_copy_is_what_copy_gives(device: &Device) -> Result<()> {
    for (dtype, rounding) in [(DType::BF16, Rounding::Stochastic), (DType::F16, Rounding::Nearest)]
    {
        let mut state =
            State { working: Tensor::zeros(device, dtype, [LEN])?, ..State::new(device)? };
        state.advance(&AdamW::new().seed(3).offset(13), &normal(device, 1, 1.0)?)?;
        let copy = CopyTensor::new().out_type(dtype).rounding(rounding).seed(3).offset(13);
        let copied = copy.step_tensor(&state.step).run(&state.params)?;
        assert!(
            HostTensor::download(copied.view())? == HostTensor::download(state.working.view())?
        );
    }
    Ok(())
}

fn a_bad_gradient_changes_nothing(device: &Device) -> Result<()> {
    let (mut state, mut grads) = (State::new(device)?, normal(device, 1, 1.0)?);
    state.advance(&AdamW::new(), &grads)?;
    let before = state.bits()?;
    for bad in [f32::NAN, f32::INFINITY] {
        grads.view_mut().narrow(0, 777..778)?.copy_from_slice(&[bad])?;
        let clip = GradNorm::new().max_norm(1.0).run(&grads)?;
        state.advance(&AdamW::new().grad_norm(&clip.norm), &grads)?;
        state.advance(&AdamW::new().grad_scale_tensor(&clip.factor), &grads)?;
        assert!(state.bits()? == before, "with {bad}");
    }
    Ok(())
}

fn one_graph_serves_every_step(device: &Device) -> Result<()> {
    let (mut replayed, mut called) = (State::new(device)?, State::new(device)?);
    let mut grads = Tensor::zeros(device, DType::F32, [LEN])?;
    let [mut lr, mut inv_scale, mut norm, mut factor] =
        [(); 4].map(|()| vector(device, &[0.0]).unwrap());
    let clipping = GradNorm::new().max_norm(20.0);
    clipping.prepare(device, grads.layout())?;
    AdamW::new().prepare(device, grads.layout(), Some(DType::BF16))?;
    let graph = device.capture(|| {
        clipping.clone().inv_scale_tensor(&inv_scale).run_into(
            &grads,
            &mut norm,
            &mut factor,
            None,
        )?;
        replayed.advance(
            &AdamW::new().lr_tensor(&lr).grad_scale_tensor(&factor).grad_norm(&norm),
            &grads,
        )
    })?;
    for (seed, rate, spread) in
        [(1, 0.1, 4.0), (2, 0.2, f32::INFINITY), (3, 0.3, 0.5), (4, 0.0, 9.0)]
    {
        CopyTensor::new().run_into(&normal(device, seed, spread)?, &mut grads)?;
        lr.view_mut().copy_from_slice(&[rate])?;
        inv_scale.view_mut().copy_from_slice(&[1.0 / seed as f32])?;
        graph.replay()?;
        let clip = clipping.clone().inv_scale(1.0 / seed as f32).run(&grads)?;
        called.advance(&AdamW::new().lr(rate).grad_scale_tensor(&clip.factor), &grads)?;
        assert!(replayed.bits()? == called.bits()?, "at seed {seed}");
    }
    assert_eq!(replayed.step.to_vec::<i32>()?, [3]);
    Ok(())
}

fn sums_of_squares_add_up_across_shards(device: &Device) -> Result<()> {
    for size in [1.0, 1e30, 1e-30f32] {
        let shards = [vector(device, &[3.0 * size, 4.0 * size])?, vector(device, &[-12.0 * size])?];
        let (op, expected) = (GradNorm::new().inv_scale(0.5).max_norm(1.0), 6.5 * f64::from(size));
        let (mut norm, mut factor) = (vector(device, &[0.0])?, vector(device, &[0.0])?);

        let [first, second] = [op.run(&shards[0])?.sum_squares, op.run(&shards[1])?.sum_squares];
        op.finish(&Add::new().run(&first, &second)?, &mut norm, &mut factor)?;
        assert_close(&norm.to_vec()?, &[expected]);
        assert_close(&factor.to_vec()?, &[0.5 / expected.max(1.0)]);

        let (mut sums, mut norm) = (first, vector(device, &[0.0])?);
        op.accumulate(true).run_into(&shards[1], &mut norm, &mut factor, Some(sums.view_mut()))?;
        assert_close(&norm.to_vec()?, &[expected]);
    }
    Ok(())
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (four, five, square) =
        (counting(device, [4])?, counting(device, [5])?, counting(device, [2, 2])?);
    let (step, ends) = (vector_of(device, &[0])?, vector_of(device, &[1, 2])?);
    let run = |op: AdamW<'_>| op.run(&four, &four, &four, &four, &step, None);
    assert_error(run(AdamW::new().betas(0.9, 1.0)), &["adamw", "beta2", "less than 1"]);
    assert_error(run(AdamW::new().lr(-0.1)), &["`lr`", "-0.1"]);
    assert_error(run(AdamW::new().offset(u64::MAX)), &["`offset`"]);
    assert_error(run(AdamW::new().lr_tensor(&four)), &["`lr`", "one element", "[4]"]);
    assert_error(run(AdamW::new().segments(&ends, &four)), &["segment_decays", "[2]", "[4]"]);
    let op = AdamW::new();
    assert_error(op.run(&four, &five, &four, &four, &step, None), &["`grads`", "[4]", "[5]"]);
    assert_error(op.run(&four, &four, &four, &four, &ends, None), &["`step`", "one element"]);
    assert_error(
        op.run(&square, &square, &square, &square, &step, None),
        &["`params`", "one axis"],
    );
    assert_error(
        op.run(&four, &four, &four, &four, &step, Some(four.view())),
        &["`working`", "bf16"],
    );

    let (mut norm, mut factor) = (vector(device, &[0.0])?, vector(device, &[0.0])?);
    assert_error(GradNorm::new().max_norm(-1.0).run(&four), &["grad_norm", "max_norm", "-1"]);
    assert_error(
        GradNorm::new().finish(&four, &mut norm, &mut factor),
        &["sum_squares", "[3]", "[4]"],
    );
    assert_error(
        GradNorm::new().finish(&ends, &mut norm, &mut factor),
        &["sum_squares", "f32", "i32"],
    );
    let accumulated =
        GradNorm::new().accumulate(true).run_into(&four, &mut norm, &mut factor, None);
    assert_error(accumulated, &["`sum_squares`", "none"]);
    Ok(())
}
