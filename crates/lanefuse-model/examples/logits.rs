//! Prints the logits that follow some token ids, as a JSON list. The model needs no tokenizer.
//!
//! ```sh
//! cargo run --release --example logits -- FOLDER_OR_GGUF 464 3139 286
//! ```
//!
//! Without arguments it runs one of the tests' random-weight models.

use anyhow::Context;
use lanefuse::Device;
use lanefuse_model::Pretrained;

const TINY_MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama");

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (model, tokens) = match arguments.split_first() {
        Some((model, ids)) => {
            let parse = |id: &String| id.parse().with_context(|| format!("{id:?} is no token id"));
            (model.as_str(), ids.iter().map(parse).collect::<Result<_, _>>()?)
        }
        None => (TINY_MODEL, vec![0, 100, 200]),
    };
    let logits = Pretrained::open(model)?.load(&Device::auto()?)?.logits(&tokens)?;
    println!("{}", serde_json::to_string(&logits)?);
    Ok(())
}
