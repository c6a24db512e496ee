//! The three most likely next words, on whatever hardware this machine has.

use lanefuse::{Device, Result, SoftmaxTopK, Tensor};

const WORDS: [&str; 6] = ["roof", "mat", "moon", "sofa", "floor", "piano"];
const LOGITS: [f32; 6] = [1.2, 4.1, -0.7, 2.9, 3.3, 0.4];

fn main() -> Result<()> {
    let device = Device::auto()?;
    let logits = Tensor::from_slice(&device, &LOGITS, [LOGITS.len()])?;

    let top = SoftmaxTopK::new(3).temperature(0.8).run(&logits)?;

    println!("The cat sat on the ... (computed on {device})");
    let (indices, probs) = (top.indices.to_vec::<i32>()?, top.probs.to_vec::<f32>()?);
    for (index, prob) in indices.into_iter().zip(probs) {
        println!("{:>6} {:5.1}%", WORDS[index as usize], 100.0 * prob);
    }
    Ok(())
}
