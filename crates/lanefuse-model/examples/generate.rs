//! Streams a model's answer to a message.
//!
//! ```sh
//! cargo run --release --example generate -- HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
//! ```
//!
//! Without arguments it runs one of the tests' random-weight models, which needs no download.

use std::io::{Write, stdout};
use std::ops::ControlFlow;

use lanefuse::Device;
use lanefuse_model::{Generate, Message, Pretrained};

const TINY_MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama.gguf");

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let pretrained = Pretrained::open(arguments.next().unwrap_or(TINY_MODEL.into()))?;
    let message = Message::user(arguments.next().unwrap_or("Hello!".into()));
    let prompt = pretrained.tokenizer()?.encode_chat(&[message])?;
    let model = pretrained.load(&Device::auto()?)?;

    let answer =
        Generate::new().temperature(0.7).top_p(0.9).stream(&model, &prompt, |new| match write!(
            stdout(),
            "{}",
            new.text
        )
        .and_then(|()| stdout().flush())
        {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        })?;
    eprintln!("\n{} tokens at {:.1} tokens/s", answer.tokens.len(), answer.tokens_per_second);
    Ok(())
}
