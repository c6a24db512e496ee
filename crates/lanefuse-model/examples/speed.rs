//! Times a model with fusion on and off, and prints tokens a second as JSON. It needs no tokenizer.
//!
//! ```sh
//! cargo run --release --example speed -- FOLDER_OR_GGUF [TYPE_OF_ACTIVATIONS]
//! ```
//!
//! Without an argument it runs one of the tests' random-weight models.

use lanefuse::{DType, Device};
use lanefuse_model::{Generate, Pretrained};
use serde_json::json;

const TINY_MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama");
const PROMPT_TOKENS: usize = 512;
const NEW_TOKENS: usize = 128;
const RUNS: usize = 5;

/// The first run loads kernels, and does not count.
fn median(mut run: impl FnMut() -> lanefuse_model::Result<f64>) -> anyhow::Result<f64> {
    let mut speeds = (0..=RUNS).map(|_| run()).collect::<Result<Vec<_>, _>>()?.split_off(1);
    speeds.sort_by(f64::total_cmp);
    Ok((10.0 * speeds[RUNS / 2]).round() / 10.0)
}

fn float_type(name: &str) -> anyhow::Result<DType> {
    let named = [DType::F32, DType::F16, DType::BF16].into_iter().find(|it| it.to_string() == name);
    named.ok_or_else(|| anyhow::anyhow!("`{name}` is none of f32, f16 and bf16"))
}

fn main() -> anyhow::Result<()> {
    let (name, device) = (std::env::args().nth(1).unwrap_or(TINY_MODEL.into()), Device::auto()?);
    let activations = std::env::args().nth(2).map(|it| float_type(&it)).transpose()?;
    for is_fused in [true, false] {
        let pretrained = Pretrained::open(&name)?.fusion(is_fused);
        let model =
            activations.into_iter().fold(pretrained, Pretrained::activations).load(&device)?;
        let prompt: Vec<u32> =
            (10..100).cycle().take(PROMPT_TOKENS.min(model.context() - 1)).collect();
        let (first, more) = (
            Generate::new().max_tokens(1),
            Generate::new().max_tokens(NEW_TOKENS + 1).stop_tokens([]),
        );
        let report = json!({
            "device": device.name(),
            "fusion": is_fused,
            "prompt_tokens_per_second": median(|| Ok(first.run(&model, &prompt)?.prompt_tokens_per_second))?,
            "tokens_per_second": median(|| Ok(more.run(&model, &prompt[..8])?.tokens_per_second))?,
        });
        println!("{report}");
    }
    Ok(())
}
