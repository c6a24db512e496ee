//! The end of a decoding step, recorded once and replayed on new logits. On a GPU, a replay is one
//! launch however many ops it holds.

use lanefuse::{Add, DType, Device, Result, SoftmaxTopK, Tensor};

const VOCABULARY: usize = 4;
const BAN_TOKEN_0: [f32; VOCABULARY] = [f32::NEG_INFINITY, 0.0, 0.0, 0.0];
const STEPS: [[f32; VOCABULARY]; 3] =
    [[9.0, 1.0, 0.0, 2.0], [0.0, 0.5, 4.0, 1.0], [1.0, 2.0, 1.5, 0.0]];

fn main() -> Result<()> {
    let device = Device::auto()?;
    let greedy = SoftmaxTopK::new(1);

    // Nothing may be allocated during a capture, so the tensors and the op's scratch come first.
    let mask = Tensor::from_slice(&device, &BAN_TOKEN_0, [VOCABULARY])?;
    let mut logits = Tensor::zeros(&device, DType::F32, [VOCABULARY])?;
    let mut prob = Tensor::zeros(&device, DType::F32, [1])?;
    let mut token = Tensor::zeros(&device, DType::I32, [1])?;
    greedy.prepare(&device, logits.layout())?;

    let pick_token = device.capture(|| {
        Add::new().run_in_place(&mut logits, &mask)?;
        greedy.run_into(&logits, &mut prob, &mut token)
    })?;

    for scores in &STEPS {
        logits.view_mut().copy_from_slice(scores)?;
        pick_token.replay()?;
        let (token, prob) = (token.to_vec::<i32>()?[0], prob.to_vec::<f32>()?[0]);
        println!("token {token} with probability {prob:.2}");
    }
    Ok(())
}
