//! Takes a kernel from its declaration to a loaded function: from memory, from the kernel pack,
//! from the cache on disk, or compiled.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString};
use std::path::PathBuf;
use std::sync::Once;
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

use super::cache::DiskCache;
use super::compiler::Compiler;
use super::pack::{self, Extent, Pack};
use super::program::{Program, Target};
use super::{Kernel, RawFunction};
use crate::backend::select::Obstacle;
use crate::backend::store::fingerprint;
use crate::error::Result;

/// A vendor's handle of a loaded image.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RawModule(pub(crate) usize);

/// A driver's part in loading a kernel. Modules are never unloaded.
pub(crate) trait Modules {
    fn load_module(&self, image: &[u8]) -> Result<RawModule>;
    /// `module` is one that `load_module` gave.
    fn find_function(&self, module: RawModule, entry: &CStr) -> Result<RawFunction>;

    /// Does what a function needs before its first launch.
    fn configure(&self, _: RawFunction, _: &Kernel) -> Result<()> {
        Ok(())
    }
}

/// The kernels of one device.
pub(crate) struct Loader {
    /// Such as `cuda:0`, for errors.
    device: String,
    target: Target,
    /// At least one of these two is there.
    compiler: Result<Compiler, Obstacle>,
    packed: Option<Packed>,
    cache: Option<DiskCache>,
    /// Keyed on the address of the kernel's declaration.
    loaded: RwLock<HashMap<usize, RawFunction>>,
}

impl Loader {
    /// Fails if there is no compiler, unless `LANEFUSE_KERNEL_PACK` names a pack for the target.
    pub(crate) fn new(
        device: &str,
        target: Target,
        compiler: Result<Compiler, Obstacle>,
    ) -> Result<Self, Obstacle> {
        let pack = std::env::var_os(pack::PATH_VARIABLE).filter(|path| !path.is_empty());
        Self::with_pack(device, target, compiler, pack.map(PathBuf::from))
    }

    fn with_pack(
        device: &str,
        target: Target,
        compiler: Result<Compiler, Obstacle>,
        pack: Option<PathBuf>,
    ) -> Result<Self, Obstacle> {
        let packed = match (pack.map(|path| Packed::open(path, &target)), &compiler) {
            (Some(Ok(packed)), _) => Some(packed),
            (Some(Err(trouble)), Err(no_compiler)) => return Err(neither(&trouble, no_compiler)),
            (Some(Err(trouble)), Ok(_)) => {
                warn_of(&trouble);
                None
            }
            (None, Err(no_compiler)) => return Err(no_compiler.clone()),
            (None, Ok(_)) => None,
        };
        let (cache, loaded) = (DiskCache::from_environment(), RwLock::default());
        Ok(Self { device: device.into(), target, compiler, packed, cache, loaded })
    }

    pub(crate) fn function(
        &self,
        kernel: &'static Kernel,
        driver: &dyn Modules,
    ) -> Result<RawFunction> {
        let key = std::ptr::from_ref(kernel).addr();
        if let Some(&function) = self.loaded.read().get(&key) {
            return Ok(function);
        }
        // No lock is held while compiling: launches go on, and a race only does the work twice.
        let function = self.first_use(kernel, driver)?;
        driver.configure(function, kernel)?;
        Ok(*self.loaded.write().entry(key).or_insert(function))
    }

    #[cold]
    fn first_use(&self, kernel: &Kernel, driver: &dyn Modules) -> Result<RawFunction> {
        let entry = CString::new(kernel.entry_point()).expect("an entry point is an identifier");
        let unavailable = |obstacle: Obstacle| obstacle.into_error(&self.device);
        if let Some(packed) = self.packed.as_ref().filter(|_| !kernel.is_custom()) {
            match (packed.function(kernel, &entry, driver), &self.compiler) {
                (Ok(function), _) => return Ok(function),
                (Err(trouble), Ok(_)) => packed.warned.call_once(|| warn_of(&trouble)),
                (Err(trouble), Err(missing)) => {
                    return Err(unavailable(neither(&trouble, missing)));
                }
            }
        }
        let compiler = self.compiler.as_ref().map_err(|missing| unavailable(missing.clone()))?;
        let load = |image: &[u8]| driver.find_function(driver.load_module(image)?, &entry);
        self.cached_or_compiled(kernel, compiler, &load)
    }

    fn cached_or_compiled(
        &self,
        kernel: &Kernel,
        compiler: &Compiler,
        load: &dyn Fn(&[u8]) -> Result<RawFunction>,
    ) -> Result<RawFunction> {
        let program = Program::new(&self.target, &[kernel]);
        let (name, identity) = (program.name.as_str(), compiler.identity());
        let key = fingerprint([&program.fingerprint().to_le_bytes(), identity.as_bytes()]);

        if let Some(image) = self.cache.as_ref().and_then(|cache| cache.read(name, key)) {
            match load(&image) {
                Ok(function) => {
                    tracing::debug!(kernel = name, "loaded a kernel from the cache");
                    return Ok(function);
                }
                Err(error) => tracing::warn!("the cached {name} does not load: {error}"),
            }
        }
        let started = Instant::now();
        let image = compiler.compile(&program)?.image;
        let took = started.elapsed();
        tracing::info!(kernel = name, compiler = identity, ?took, "compiled a kernel");
        if let Some(cache) = &self.cache {
            cache.write(name, key, &image);
        }
        load(&image)
    }
}

/// A kernel pack in use. Its errors are sentences about it.
struct Packed {
    /// The subject of those sentences.
    name: String,
    pack: Pack,
    /// Kernels that share an image share its module.
    modules: Mutex<HashMap<Extent, RawModule>>,
    warned: Once,
}

impl Packed {
    fn open(path: PathBuf, target: &Target) -> Result<Self, String> {
        let name = format!("the kernel pack {}", path.display());
        let pack = Pack::open(&path, target).map_err(|flaw| format!("{name} {flaw}"))?;
        Ok(Self { name, pack, modules: Mutex::default(), warned: Once::new() })
    }

    fn function(
        &self,
        kernel: &Kernel,
        entry: &CStr,
        driver: &dyn Modules,
    ) -> Result<RawFunction, String> {
        let flawed = |flaw| format!("{} {flaw}", self.name);
        let refused = |error| format!("{} has code that the driver refuses ({error})", self.name);
        let extent = self.pack.find(kernel).map_err(flawed)?;
        let module = match self.modules.lock().entry(extent) {
            Entry::Occupied(loaded) => *loaded.get(),
            Entry::Vacant(slot) => {
                let image = self.pack.read(extent).map_err(flawed)?;
                *slot.insert(driver.load_module(&image).map_err(refused)?)
            }
        };
        let function = driver.find_function(module, entry).map_err(refused)?;
        tracing::debug!(kernel = kernel.entry_point(), "loaded a kernel from the pack");
        Ok(function)
    }
}

fn mend_the_pack() -> String {
    format!("set {} to a pack from this version's `cargo xtask build-all`", pack::PATH_VARIABLE)
}

fn warn_of(trouble: &str) {
    tracing::warn!("{trouble}, so kernels are compiled instead; {}", mend_the_pack());
}

fn neither(trouble: &str, no_compiler: &Obstacle) -> Obstacle {
    let Obstacle { cause, cure, .. } = no_compiler;
    Obstacle::new(format!("{trouble}; {cause}"), format!("{}, or {cure}", mend_the_pack()))
}
