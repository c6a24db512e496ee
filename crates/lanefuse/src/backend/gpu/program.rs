//! All that a compiler is given: text, headers and options.

use super::Kernel;
use crate::backend::store::fingerprint;

/// No compiled program comes near this size, so a larger one on disk is not ours.
pub(super) const MAX_IMAGE_BYTES: u64 = 64 << 20;

/// A GPU architecture to compile for, with its vendor's lane header and compiler options.
#[derive(Debug, Clone)]
pub struct Target {
    /// As the compiler takes it: `sm_90`, `gfx942:sramecc+:xnack-`.
    pub arch: String,
    /// Lanes in a wave.
    pub wave: u32,
    pub(crate) lane_headers: &'static [(&'static str, &'static str)],
    pub(crate) vendor_options: Vec<String>,
}

impl Target {
    /// `gfx942` for `gfx942:sramecc+:xnack-`. Its code runs however a card's features are set.
    pub fn without_features(&self) -> Self {
        let processor = processor(&self.arch);
        let options = self.vendor_options.iter().map(|it| it.replace(&self.arch, processor));
        Self { arch: processor.into(), vendor_options: options.collect(), ..*self }
    }
}

/// An architecture without the features that AMD appends to its name.
pub(crate) fn processor(arch: &str) -> &str {
    arch.split_once(':').map_or(arch, |(processor, _)| processor)
}

/// One translation unit.
#[derive(Debug, Clone)]
pub struct Program {
    /// The first entry point, for messages and file names.
    pub name: String,
    /// The architecture.
    pub arch: String,
    /// The main file.
    pub text: String,
    /// The name and text of each header that it may include.
    pub headers: Vec<(&'static str, &'static str)>,
    /// The compiler's options.
    pub options: Vec<String>,
}

impl Program {
    /// A program with an entry point for each kernel.
    pub fn new(target: &Target, kernels: &[&Kernel]) -> Self {
        let mut headers = target.lane_headers.to_vec();
        kernels.iter().for_each(|kernel| kernel.source.collect_into(&mut headers));
        let mut options = vec!["-std=c++17".into(), format!("-DLF_WAVE={}", target.wave)];
        options.extend_from_slice(&target.vendor_options);
        Self {
            name: kernels.first().map(|kernel| kernel.entry_point()).unwrap_or_default(),
            arch: target.arch.clone(),
            text: kernels.iter().map(|kernel| kernel.definition()).collect(),
            headers,
            options,
        }
    }

    /// Changes whenever the text, a header, an option or the architecture does.
    pub fn fingerprint(&self) -> u128 {
        let headers = self.headers.iter().flat_map(|&(name, text)| [name, text]);
        let options = self.options.iter().map(String::as_str);
        fingerprint([&*self.arch, &*self.text].into_iter().chain(headers).chain(options))
    }
}
