//! A model before and after its weights are loaded.

use std::fmt;
use std::path::Path;

use lanefuse::{DType, Device};

use crate::config::Config;
use crate::decoder::Decoder;
use crate::source::{self, Opened};
use crate::{Download, Error, Result, Tokenizer};

/// A model whose files are found and checked, and whose weights are still on disk.
pub struct Pretrained {
    pub(crate) opened: Opened,
    is_fused: bool,
    activations: Option<DType>,
}

impl Pretrained {
    /// Opens a GGUF file, a folder in Hugging Face's layout, or else the model of that name on the
    /// hub. That is downloaded into Hugging Face's cache, unless it is already there.
    pub fn open(model: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_progress(model, |_| {})
    }

    /// The same, and tells how each download proceeds.
    pub fn open_with_progress(
        model: impl AsRef<Path>,
        mut progress: impl FnMut(Download),
    ) -> Result<Self> {
        let opened = source::open(model.as_ref(), &mut progress)?;
        Ok(Self { opened, is_fused: true, activations: None })
    }

    /// Whether to fuse ops where the device gains by it, which is the default.
    #[must_use]
    pub fn fusion(self, is_fused: bool) -> Self {
        Self { is_fused, ..self }
    }

    /// The type of the activations: f32, f16 or bf16. By default it suits the device.
    #[must_use]
    pub fn activations(self, dtype: DType) -> Self {
        Self { activations: Some(dtype), ..self }
    }

    /// The model's tokenizer, or why it has none that works. Token ids work without one.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.opened.tokenizer.as_ref().map_err(Error::clone)
    }

    /// The most tokens that a prompt and its continuation may have together.
    pub fn context(&self) -> usize {
        self.opened.config.context
    }

    /// Reads the weights into the device's memory.
    pub fn load(self, device: &Device) -> Result<Model> {
        let Self { opened: Opened { config, checkpoint, tokenizer }, is_fused, activations } = self;
        if let Some(dtype) = activations
            && !matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
        {
            return Err(Error::argument("activations", "f32, f16 or bf16", dtype));
        }
        let decoder = Decoder::load(device, &config, &checkpoint, is_fused, activations)?;
        Ok(Model { config, decoder, tokenizer })
    }
}

/// A model on a device. [`Generate`](crate::Generate) continues prompts with it.
pub struct Model {
    pub(crate) config: Config,
    pub(crate) decoder: Decoder,
    tokenizer: Result<Tokenizer>,
}

impl Model {
    /// As [`Pretrained::tokenizer`].
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.as_ref().map_err(Error::clone)
    }

    /// As [`Pretrained::context`].
    pub fn context(&self) -> usize {
        self.config.context
    }

    /// The logits of the token that follows `prompt`, one for each of the vocabulary.
    pub fn logits(&self, prompt: &[u32]) -> Result<Vec<f32>> {
        check_prompt(&self.config, prompt)?;
        self.decoder.logits(prompt)
    }
}

pub(crate) fn check_prompt(config: &Config, prompt: &[u32]) -> Result<()> {
    let Config { context, vocabulary, .. } = *config;
    let refuse = |expected: String, given: String| Err(Error::argument("prompt", expected, given));
    if prompt.is_empty() {
        return refuse("at least one token".into(), "an empty prompt".into());
    }
    if prompt.len() > context {
        let expected = format!("at most the model's context of {context} tokens");
        return refuse(expected, prompt.len().to_string());
    }
    match prompt.iter().find(|&&token| token as usize >= vocabulary) {
        Some(token) => {
            refuse(format!("token ids below the vocabulary's {vocabulary}"), token.to_string())
        }
        None => Ok(()),
    }
}

impl fmt::Debug for Pretrained {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let config = &self.opened.config;
        formatter.debug_struct("Pretrained").field("config", config).finish_non_exhaustive()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Model").field("config", &self.config).finish_non_exhaustive()
    }
}
