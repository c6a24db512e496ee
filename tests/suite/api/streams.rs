//! Second streams, and one stream among several threads.

use std::thread;

use lanefuse::{Add, BackendKind, Device, Pending, Result, Tensor};
use lanefuse_tests::is_quick;

use crate::support::{
    Batch, COLUMNS, assert_error, assert_refused_in_capture, assert_usable, op_with_scratch,
    panic_within, vector,
};

pub const TESTS: crate::Tests = tests![
    a_name_always_opens_the_same_stream,
    lent_work_is_ordered_between_the_owners,
    a_loan_may_be_dropped_or_forgotten,
    a_loan_may_end_during_a_capture,
    a_failure_or_a_panic_ends_the_loan,
    graphs_and_loans_never_share_a_tensor,
    a_tensor_stays_on_its_hardware,
    threads_share_one_device,
];

const STEPS: usize = 8;

/// Long enough that on a GPU the work is still running when the host moves on.
fn long_vector(device: &Device, value: f32) -> Result<Tensor> {
    let is_worthwhile = device.kind() != BackendKind::Cpu && !is_quick();
    vector(device, &vec![value; if is_worthwhile { 1 << 22 } else { 1000 }])
}

fn is_all(tensor: &Tensor, value: f32) -> Result<bool> {
    Ok(tensor.to_vec::<f32>()?.iter().all(|&element| element == value))
}

/// Adds `step` to `total` [`STEPS`] times, on a stream that is dropped at once.
fn add_aside(total: Tensor, step: Tensor) -> Result<Pending<2>> {
    total.device().new_stream()?.submit([total, step], |[mut total, step]| {
        (0..STEPS).try_for_each(|_| Add::new().run_in_place(&mut total, &step))
    })
}

fn a_name_always_opens_the_same_stream(device: &Device) -> Result<()> {
    let name = device.to_string();
    assert_eq!(Device::open(&name)?, Device::open(&name.to_uppercase())?);
    assert_ne!(&Device::open(&name)?, device);
    assert_eq!(&device.clone(), device);
    Ok(())
}

fn lent_work_is_ordered_between_the_owners(device: &Device) -> Result<()> {
    let (total, mut step) = (long_vector(device, 0.0)?, long_vector(device, 0.0)?);
    let one = long_vector(device, 1.0)?;
    (0..STEPS).try_for_each(|_| Add::new().run_in_place(&mut step, &one))?;
    let [mut total, step] = add_aside(total, step)?.wait()?;
    Add::new().run_in_place(&mut total, &step)?;
    assert_eq!(total.device(), device);
    assert!(is_all(&total, (STEPS * STEPS + STEPS) as f32)?);
    Ok(())
}

fn a_loan_may_be_dropped_or_forgotten(device: &Device) -> Result<()> {
    for abandon in [drop, std::mem::forget] {
        let zeros = long_vector(device, 0.0)?;
        abandon(add_aside(long_vector(device, 1.0)?, long_vector(device, 1.0)?)?);
        // These would take over memory that was freed while the other stream still wrote to it.
        for newcomer in [Add::new().run(&zeros, &zeros)?, Add::new().run(&zeros, &zeros)?] {
            assert!(is_all(&newcomer, 0.0)?);
        }
    }
    Ok(())
}

fn a_loan_may_end_during_a_capture(device: &Device) -> Result<()> {
    let pending = add_aside(long_vector(device, 0.0)?, long_vector(device, 1.0)?)?;
    let mut sum = long_vector(device, 0.0)?;
    let graph = device.capture(|| {
        let [total, step] = pending.wait()?;
        Add::new().run_into(&total, &step, &mut sum)
    })?;
    graph.replay()?;
    assert!(is_all(&sum, (STEPS + 1) as f32)?);
    Ok(())
}

fn a_failure_or_a_panic_ends_the_loan(device: &Device) -> Result<()> {
    let side = device.new_stream()?;
    let (lent, kept) = (vector(device, &[1.0])?, vector(device, &[1.0])?);
    let mixed = side.submit([lent], |[lent]| Add::new().run_in_place(lent, &kept));
    assert_error(mixed, &["add: `b`", "a tensor on"]);
    panic_within(|panic| side.submit([kept], |_| panic()));
    assert_usable(&side).and(assert_usable(device))
}

fn graphs_and_loans_never_share_a_tensor(device: &Device) -> Result<()> {
    let (mut total, step) = (vector(device, &[1.0])?, vector(device, &[2.0])?);
    let graph = device.capture(|| Add::new().run_in_place(&mut total, &step))?;
    let side = device.new_stream()?;
    assert_error(side.submit([step], |_| Ok(())), &["submit: `tensors`", "no graph holds"]);
    graph.replay()?;
    drop(graph);

    let pending = side.submit([total, vector(device, &[2.0])?], |[total, step]| {
        assert_refused_in_capture(side.capture(|| Add::new().run_in_place(total, &step)));
        Ok(())
    })?;
    assert!(is_all(&pending.wait()?[0], 3.0)?);
    Ok(())
}

fn a_tensor_stays_on_its_hardware(device: &Device) -> Result<()> {
    let mut others = ["cpu:portable", "cpu"].into_iter().flat_map(Device::open);
    let here = device.submit([vector(device, &[1.0])?], |_| Ok(()))?.wait()?;
    assert!(is_all(&here[0], 1.0)?);
    if let Some(other) = others.find(|other| other.to_string() != device.to_string()) {
        let words = ["submit: `tensors`", &format!("tensors on {other}")];
        assert_error(other.submit(here, |_| Ok(())), &words);
    }
    Ok(())
}

/// All contend for the stream's scratch, while they grow it, capture it and free memory.
fn threads_share_one_device(device: &Device) -> Result<()> {
    let rounds = if is_quick() { 2 } else { 20 };
    let work = |k: usize| {
        let op = op_with_scratch(device, k)?;
        (0..rounds).try_for_each(|round| {
            let mut batch = Batch::new(device, [1, COLUMNS], k)?;
            batch.refill(100 * round + k as u64)?;
            if round % 2 == 0 {
                device.scope(|| batch.run(&op))?;
            } else {
                device.capture(|| batch.run(&op))?.replay()?;
            }
            batch.verify()
        })
    };
    thread::scope(|threads| {
        let workers = [1, 7, 30, 64].map(|k| threads.spawn(move || work(k)));
        workers.into_iter().try_for_each(|worker| worker.join().unwrap())
    })
}
