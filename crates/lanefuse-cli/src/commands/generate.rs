//! `lanefuse generate`

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;
use lanefuse::Device;
use lanefuse_model::{Generation, Message, Model, Pretrained, Stop};
use serde_json::json;

use crate::console;

#[derive(clap::Args)]
pub struct Generate {
    /// The text to continue, or with --chat the user's message
    prompt: String,

    /// A Hugging Face name, a folder in that layout, or a GGUF file
    #[arg(long, value_name = "M", default_value = super::DEFAULT_MODEL)]
    model: PathBuf,

    /// The most tokens to add
    #[arg(long, value_name = "N", default_value_t = 256)]
    max_tokens: usize,

    /// Divides the logits; 0 takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = 0.0, allow_negative_numbers = true)]
    temperature: f32,

    /// Draw from only so many of the likeliest tokens; 0 keeps all
    #[arg(long, value_name = "K", default_value_t = 0)]
    top_k: usize,

    /// Then keep the fewest tokens whose mass reaches this; 1 keeps all
    #[arg(long, value_name = "P", default_value_t = 1.0, allow_negative_numbers = true)]
    top_p: f32,

    /// Selects the random numbers; equal seeds give equal text
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,

    /// Put the prompt into the model's chat template
    #[arg(long)]
    chat: bool,

    /// Print one JSON object at the end, rather than the text as it comes
    #[arg(long)]
    json: bool,

    /// Run every op by itself, to measure what fusion gains
    #[arg(long)]
    no_fusion: bool,
}

impl Generate {
    pub fn execute(self) -> Result<()> {
        // Before any download, so that a backend that cannot start fails at once.
        let device = Device::auto()?;
        let pretrained = console::with_downloads(|progress| {
            Pretrained::open_with_progress(&self.model, progress)
        })?;
        let prompt = self.encode(&pretrained)?;
        let options = self.options();
        options.check(&pretrained, &prompt)?;
        if self.temperature == 0.0 && (self.top_k > 0 || self.top_p < 1.0 || self.seed != 0) {
            console::note("note: --top-k, --top-p and --seed have no effect at --temperature 0");
        }

        let (name, on) = (self.model.display(), super::describe(&device));
        console::note(format_args!("{name} on {on}"));
        let model = pretrained.fusion(!self.no_fusion).load(&device)?;
        let generation = if self.json {
            let generation = options.run(&model, &prompt)?;
            print_json(&generation, &prompt)?;
            generation
        } else {
            print_as_it_comes(&options, &model, &prompt)?
        };
        report(&generation, &model, &prompt);
        Ok(())
    }

    fn encode(&self, pretrained: &Pretrained) -> lanefuse_model::Result<Vec<u32>> {
        let tokenizer = pretrained.tokenizer()?;
        if self.chat {
            return tokenizer.encode_chat(&[Message::user(&self.prompt)]);
        }
        tokenizer.encode(&self.prompt)
    }

    fn options(&self) -> lanefuse_model::Generate {
        lanefuse_model::Generate::new()
            .max_tokens(self.max_tokens)
            .temperature(self.temperature)
            .top_k(self.top_k)
            .top_p(self.top_p)
            .seed(self.seed)
    }
}

fn print_as_it_comes(
    options: &lanefuse_model::Generate,
    model: &Model,
    prompt: &[u32],
) -> Result<Generation> {
    let mut is_read = Ok(true);
    let generation = options.stream(model, prompt, |new| {
        is_read = console::offer(new.text);
        if matches!(is_read, Ok(true)) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    if is_read? {
        console::print("\n")?;
    }
    Ok(generation)
}

fn print_json(generation: &Generation, prompt: &[u32]) -> Result<()> {
    let stop = match generation.stop {
        Stop::Token => "stop-token",
        Stop::Context => "context",
        _ => "max-tokens",
    };
    console::print_json(&json!({
        "tokens": generation.tokens,
        "text": generation.text,
        "tokens_per_second": generation.tokens_per_second,
        "prompt_tokens": prompt,
        "prompt_tokens_per_second": generation.prompt_tokens_per_second,
        "stop": stop,
    }))
}

fn report(generation: &Generation, model: &Model, prompt: &[u32]) {
    match generation.stop {
        Stop::Caller => return,
        Stop::Context => console::note(format_args!(
            "note: stopped at the end of the model's context of {} tokens",
            model.context()
        )),
        _ => {}
    }
    console::note(format_args!(
        "{} prompt tokens at {:.1} tokens/s, {} new at {:.1} tokens/s",
        prompt.len(),
        generation.prompt_tokens_per_second,
        generation.tokens.len(),
        generation.tokens_per_second
    ));
}
