//! Capture and replay.

use lanefuse::{Add, DType, Device, Result, Tensor, View};

use crate::support::{
    Batch, COLUMNS, assert_error, assert_refused_in_capture, assert_usable, counting,
    op_with_scratch, panic_within, vector,
};

pub const TESTS: crate::Tests = tests![
    ops_run_only_at_replay_and_in_order,
    a_replay_takes_new_data_and_dirty_scratch,
    a_replay_takes_a_callers_dirty_scratch,
    a_graph_keeps_dropped_tensors,
    a_graph_keeps_outgrown_scratch,
    what_a_graph_cannot_hold_is_refused,
    a_failure_or_a_panic_ends_the_capture,
];
pub const CPU_TESTS: crate::Tests = tests![a_host_slice_cannot_be_captured];

fn ops_run_only_at_replay_and_in_order(device: &Device) -> Result<()> {
    let (mut a, mut b) = (vector(device, &[0.0])?, vector(device, &[1.0])?);
    let fibonacci = device.capture(|| {
        Add::new().run_in_place(&mut a, &b)?;
        Add::new().run_in_place(&mut b, &a)
    })?;
    device.capture(|| Ok(()))?.replay()?;
    assert_eq!([a.to_vec::<f32>()?, b.to_vec()?], [[0.0], [1.0]]);
    (0..5).try_for_each(|_| fibonacci.replay())?;
    drop(fibonacci);
    assert_eq!([a.to_vec::<f32>()?, b.to_vec()?], [[55.0], [89.0]]);
    Ok(())
}

fn a_replay_takes_new_data_and_dirty_scratch(device: &Device) -> Result<()> {
    let op = op_with_scratch(device, 20)?;
    let mut batch = Batch::new(device, [2, COLUMNS], 20)?;
    let mut other = Batch::new(device, [2, COLUMNS], 20)?;
    other.run(&op)?;
    let graph = device.capture(|| batch.run(&op))?;
    for seed in 1..3 {
        batch.refill(seed)?;
        graph.replay()?;
        other.run(&op)?;
        batch.verify()?;
    }
    other.verify()
}

fn a_replay_takes_a_callers_dirty_scratch(device: &Device) -> Result<()> {
    let (op, mut batch) = (op_with_scratch(device, 20)?, Batch::new(device, [2, COLUMNS], 20)?);
    let bytes = op.plan(device, batch.logits.layout())?.scratch_bytes();
    let mut scratch = Tensor::zeros(device, DType::U8, [bytes])?;
    let graph = device.with_scratch(&mut scratch, || device.capture(|| batch.run(&op)))?;
    for dirt in [0xffu8, 0x01] {
        scratch.view_mut().copy_from_slice(&vec![dirt; bytes])?;
        batch.refill(dirt.into())?;
        graph.replay()?;
        batch.verify()?;
    }
    Ok(())
}

/// Runs `work` among new tensors, which would take over any freed memory of their size.
fn among_newcomers(device: &Device, bytes: usize, work: impl Fn() -> Result<()>) -> Result<()> {
    let pattern = vec![0x7fu8; bytes];
    let newcomers = (0..8).map(|_| Tensor::from_slice(device, &pattern, [bytes]));
    let newcomers = newcomers.collect::<Result<Vec<_>>>()?;
    work()?;
    for newcomer in newcomers {
        assert!(newcomer.to_vec::<u8>()? == pattern, "a replay wrote to freed memory");
    }
    Ok(())
}

fn a_graph_keeps_dropped_tensors(device: &Device) -> Result<()> {
    let filled = |value| vector(device, &[value; 256]);
    let (mut total, mut between, step) = (filled(0.0)?, filled(0.0)?, filled(1.0)?);
    let bystander = filled(0.0)?;
    let graph = device.capture(|| {
        Add::new().run_into(&step, &step, &mut between)?;
        Add::new().run_in_place(&mut total, &between)?;
        drop(between);
        std::thread::spawn(|| drop(bystander)).join().unwrap();
        Ok(())
    })?;
    drop(step);
    among_newcomers(device, 1024, || graph.replay().and(graph.replay()))?;
    assert_eq!(total.to_vec::<f32>()?, [4.0; 256]);
    Ok(())
}

fn a_graph_keeps_outgrown_scratch(device: &Device) -> Result<()> {
    let (op, mut batch) = (op_with_scratch(device, 4)?, Batch::new(device, [2, COLUMNS], 4)?);
    let bytes = op.prepare(device, batch.logits.layout())?.scratch_bytes();
    let graph = device.capture(|| batch.run(&op))?;
    let mut larger = Batch::new(device, [3, COLUMNS], 100)?;
    larger.run(&op_with_scratch(device, 100)?)?;
    among_newcomers(device, bytes, || graph.replay())?;
    batch.verify().and(larger.verify())
}

fn what_a_graph_cannot_hold_is_refused(device: &Device) -> Result<()> {
    let (mut total, step) = (vector(device, &[1.0])?, vector(device, &[2.0])?);
    let (op, mut unprepared) = (op_with_scratch(device, 4)?, Batch::new(device, [2, COLUMNS], 4)?);
    let (earlier, side) = (device.capture(|| Ok(()))?, device.new_stream()?);
    let (ours, theirs) = (counting(device, [4])?, counting(&side, [4])?);
    let graph = device.capture(|| {
        assert_refused_in_capture(Tensor::zeros(device, DType::F32, [1]));
        assert_refused_in_capture(Add::new().run(&step, &step));
        assert_error(unprepared.run(&op), &["allocate scratch during graph capture", "`prepare`"]);
        assert_refused_in_capture(step.to_vec::<f32>());
        assert_refused_in_capture(total.view_mut().copy_from_slice(&[9.0f32]));
        assert_refused_in_capture(device.synchronize());
        assert_refused_in_capture(device.time(|| Ok(())));
        assert_refused_in_capture(device.capture(|| Ok(())));
        assert_refused_in_capture(earlier.replay());
        assert_refused_in_capture(side.submit([ours], |_| Ok(())));
        assert_refused_in_capture(device.submit([theirs], |_| Ok(())));
        assert_refused_in_capture(device.submit([], |[]| Ok(())));
        Add::new().run_in_place(&mut total, &step)
    })?;
    graph.replay()?;
    assert_eq!(total.to_vec::<f32>()?, [3.0], "the refusals left the capture whole");
    assert_usable(device)
}

fn a_failure_or_a_panic_ends_the_capture(device: &Device) -> Result<()> {
    let (mut total, step) = (vector(device, &[1.0])?, vector(device, &[2.0])?);
    let mut advance = || Add::new().run_in_place(&mut total, &step);
    assert_refused_in_capture(device.capture(|| advance().and_then(|()| device.synchronize())));
    assert_usable(device)?;
    panic_within(|panic| device.capture(|| advance().and_then(|()| panic())));
    assert_usable(device)?;
    device.capture(advance)?.replay()?;
    assert_eq!(total.to_vec::<f32>()?, [3.0], "only the last capture ran");
    Ok(())
}

fn a_host_slice_cannot_be_captured(cpu: &Device) -> Result<()> {
    let (mut total, step) = (vector(cpu, &[1.0])?, View::from_slice(cpu, &[2.0f32], [1])?);
    let graph = cpu.capture(|| Add::new().run_in_place(&mut total, step));
    assert_error(graph, &["host slice", "during graph capture"]);
    Ok(())
}
