//! Decoder-only transformers on [`lanefuse`]: GPT-2, the Llama family and Granite's mixture of
//! experts, from a Hugging Face name, a folder in that layout, or a GGUF file.
//!
//! ```no_run
//! use lanefuse::Device;
//! use lanefuse_model::{Generate, Message, Pretrained};
//!
//! let pretrained = Pretrained::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let prompt = pretrained.tokenizer()?.encode_chat(&[Message::user("Why is the sky blue?")])?;
//! let model = pretrained.load(&Device::auto()?)?;
//! let answer = Generate::new().max_tokens(100).run(&model, &prompt)?;
//! println!("{}", answer.text);
//! # Ok::<(), lanefuse_model::Error>(())
//! ```
//!
//! [`Pretrained`] is a model whose files are found and checked, and [`Model`] is one whose weights
//! are on a device. A setting or a tensor that would change the result, and that the decoder does
//! not implement, is an [`Error`].

mod checkpoint;
mod config;
mod decoder;
mod error;
mod files;
mod generate;
mod hub;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod model;
mod source;
#[cfg(test)]
mod testing;
mod text;
#[cfg(feature = "train")]
mod train;

pub use error::{Error, Result};
pub use generate::{Candidate, Generate, Generation, Stop, Streamed};
pub use hub::Download;
pub use model::{Model, Pretrained};
pub use text::{Message, Tokenizer};
