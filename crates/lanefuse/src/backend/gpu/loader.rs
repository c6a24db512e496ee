//! Takes a kernel from its declaration to a loaded function: from memory, from disk, or compiled.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::time::Instant;

use parking_lot::RwLock;

use super::cache::DiskCache;
use super::compiler::Compiler;
use super::program::{Program, Target, fingerprint};
use super::{Kernel, RawFunction};
use crate::error::Result;

/// The kernels of one device.
pub(crate) struct Loader {
    target: Target,
    compiler: Compiler,
    cache: Option<DiskCache>,
    /// Keyed on the address of the kernel's declaration.
    loaded: RwLock<HashMap<usize, RawFunction>>,
}

impl Loader {
    pub(crate) fn new(target: Target, compiler: Compiler) -> Self {
        Self { target, compiler, cache: DiskCache::from_environment(), loaded: RwLock::default() }
    }

    /// `load` hands an image to the driver, and finds the named entry point in it.
    pub(crate) fn function(
        &self,
        kernel: &'static Kernel,
        load: impl Fn(&[u8], &CStr) -> Result<RawFunction>,
    ) -> Result<RawFunction> {
        let key = std::ptr::from_ref(kernel).addr();
        if let Some(&function) = self.loaded.read().get(&key) {
            return Ok(function);
        }
        // No lock is held while compiling: launches go on, and a race only does the work twice.
        let function = self.first_use(kernel, &load)?;
        Ok(*self.loaded.write().entry(key).or_insert(function))
    }

    #[cold]
    fn first_use(
        &self,
        kernel: &Kernel,
        load: &dyn Fn(&[u8], &CStr) -> Result<RawFunction>,
    ) -> Result<RawFunction> {
        let program = Program::new(&self.target, &[kernel]);
        let name = program.name.as_str();
        let entry = CString::new(name).expect("an entry point is an identifier");
        let compiler = self.compiler.identity();
        let key = fingerprint([&program.fingerprint().to_le_bytes(), compiler.as_bytes()]);

        if let Some(image) = self.cache.as_ref().and_then(|cache| cache.read(name, key)) {
            match load(&image, &entry) {
                Ok(function) => {
                    tracing::debug!(kernel = name, "loaded a kernel from the cache");
                    return Ok(function);
                }
                Err(error) => tracing::warn!("the cached {name} does not load: {error}"),
            }
        }
        let started = Instant::now();
        let image = self.compiler.compile(&program)?.image;
        tracing::info!(kernel = name, compiler, took = ?started.elapsed(), "compiled a kernel");
        if let Some(cache) = &self.cache {
            cache.write(name, key, &image);
        }
        load(&image, &entry)
    }
}
