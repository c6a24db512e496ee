//! A kernel of one's own: each row's entropy, from its logits. It needs a GPU, or the simulator:
//!
//! ```sh
//! cargo xtask sim -- cargo run --example own_kernel
//! ```

use lanefuse::{BackendKind, CustomKernel, DType, Device, Result, Tensor};

const THREADS: u32 = 256;

fn main() -> Result<()> {
    let device = Device::auto()?;
    if device.kind() == BackendKind::Cpu {
        println!("This example needs a GPU, and found only {device}.");
        return Ok(());
    }
    // Row r has r + 1 equally likely classes, and so log2(r + 1) bits.
    let (rows, columns) = (8, 1000);
    let logit = |at: usize| if at % columns <= at / columns { 3.0f32 } else { -100.0 };
    let logits: Vec<_> = (0..rows * columns).map(logit).collect();
    let logits = Tensor::from_slice(&device, &logits, [rows, columns])?;
    let mut bits = Tensor::zeros(&device, DType::F32, [rows])?;

    let entropy =
        CustomKernel::new(include_str!("entropy.cuh"), format!("entropy<{THREADS}>"), THREADS);
    let args = [(&logits).into(), (&mut bits).into(), (columns as u32).into()];
    // SAFETY: there is a block for each row, which reads just that row and writes its one result.
    let graph = device.capture(|| unsafe { entropy.launch(&device, rows, &args) })?;
    graph.replay()?;

    println!("On {device}:");
    for (row, bits) in bits.to_vec::<f32>()?.into_iter().enumerate() {
        println!("{} classes: {bits:.4} bits", row + 1);
        assert!((bits - (row as f32 + 1.0).log2()).abs() < 1e-4);
    }
    Ok(())
}
