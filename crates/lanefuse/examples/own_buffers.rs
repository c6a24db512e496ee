//! Ops that write where the caller says: into a part of a tensor, or straight into a host array.

use lanefuse::{DType, Device, Result, SoftmaxTopK, Tensor, View, ViewMut};

const K: usize = 2;
const STEPS: [[f32; 4]; 3] = [[3.0, 1.0, 0.0, 2.0], [0.0, 0.5, 4.0, 1.0], [1.0, 2.0, 1.5, 0.0]];

fn main() -> Result<()> {
    into_rows_of_a_tensor(&Device::auto()?)?;
    into_host_arrays(&Device::cpu()?)
}

/// The outputs are allocated once, and each step fills its own row of them.
fn into_rows_of_a_tensor(device: &Device) -> Result<()> {
    let mut logits = Tensor::zeros(device, DType::F32, [1, 4])?;
    let mut probs = Tensor::zeros(device, DType::F32, [STEPS.len(), K])?;
    let mut indices = Tensor::zeros(device, DType::I32, [STEPS.len(), K])?;

    for (step, scores) in STEPS.iter().enumerate() {
        logits.view_mut().copy_from_slice(scores)?;
        SoftmaxTopK::new(K).run_into(
            &logits,
            probs.view_mut().narrow(0, step..=step)?,
            indices.view_mut().narrow(0, step..=step)?,
        )?;
    }
    println!("in tensors: {:?} {:.2?}", indices.to_vec::<i32>()?, probs.to_vec::<f32>()?);
    Ok(())
}

/// On the CPU any slice can be viewed as a tensor, so nothing is copied in or out.
fn into_host_arrays(cpu: &Device) -> Result<()> {
    let mut probs = [0.0f32; STEPS.len() * K];
    let mut indices = [0i32; STEPS.len() * K];

    SoftmaxTopK::new(K).run_into(
        View::from_slice(cpu, STEPS.as_flattened(), [STEPS.len(), 4])?,
        ViewMut::from_slice(cpu, &mut probs, [STEPS.len(), K])?,
        ViewMut::from_slice(cpu, &mut indices, [STEPS.len(), K])?,
    )?;
    println!("in arrays:  {indices:?} {probs:.2?}");
    Ok(())
}
