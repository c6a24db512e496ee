//! Finds and loads vendors' shared libraries. A missing library or symbol is a value, not a panic.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fmt};

pub(crate) const PATH_VARIABLE: &str = "LANEFUSE_LIBRARY_PATH";

/// Variables that name a toolkit or an environment with libraries below it.
const PREFIX_VARIABLES: [&str; 6] =
    ["CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HIP_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"];
const USUAL_PREFIXES: [&str; 4] =
    ["/usr/local/cuda", "/opt/cuda", "/usr/local/nvidia", "/opt/rocm"];
/// Where NVIDIA's wheels put libraries, below `site-packages`.
const WHEEL_FOLDERS: [&str; 4] =
    ["nvidia/cu13/lib", "nvidia/cublas/lib", "nvidia/cuda_nvrtc/lib", "nvidia/nccl/lib"];

static OWN_PREFIX: OnceLock<PathBuf> = OnceLock::new();

/// Names the environment that the program runs in, as the first of those that may hold libraries.
pub fn search_prefix_first(prefix: PathBuf) {
    OWN_PREFIX.get_or_init(|| prefix);
}

/// A loaded library. It is never unloaded, so its functions are plain pointers.
#[derive(Debug, Clone)]
pub(crate) struct Library {
    handle: &'static libloading::Library,
    /// A bare name if the system's loader found it.
    path: PathBuf,
}

impl Library {
    /// Loads the first of `names` to be found: in `LANEFUSE_LIBRARY_PATH`, then by the system's
    /// loader, then in toolkits and Python environments. The error says what was tried.
    pub(crate) fn find(names: &[&str]) -> Result<Self, String> {
        Self::find_with(names, &[])
    }

    /// The same, with some `likely` folders ahead of the system's loader.
    pub(crate) fn find_with(names: &[&str], likely: &[PathBuf]) -> Result<Self, String> {
        let chosen = env::var_os(PATH_VARIABLE).unwrap_or_default();
        let chosen = env::split_paths(&chosen).filter(|folder| !folder.as_os_str().is_empty());
        let by_loader = PathBuf::new();
        let mut broken = None;
        for folder in
            chosen.chain(likely.iter().cloned()).chain([by_loader]).chain(installed_folders())
        {
            for path in names.iter().map(|name| folder.join(name)) {
                match Self::open(&path) {
                    Ok(library) => return Ok(library),
                    Err(reason) if path.is_absolute() && path.exists() => {
                        broken.get_or_insert(format!("{} does not load: {reason}", path.display()));
                    }
                    Err(_) => {}
                }
            }
        }
        Err(broken.unwrap_or_else(|| format!("{} was not found", names.join(" or "))))
    }

    pub(crate) fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: this runs the library's initialisers. It is a vendor's library, from a folder that
        // the user or the system chose, and so as trusted as one that is linked.
        let handle = unsafe { libloading::Library::new(path) }
            .map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
        tracing::debug!(path = %path.display(), "loaded a library");
        Ok(Self { handle: Box::leak(Box::new(handle)), path: path.into() })
    }

    /// Loads a library from this one's folder, where the system's loader would not look for it.
    pub(crate) fn open_sibling(&self, name: &str) -> Option<Self> {
        Self::open(&self.path.with_file_name(name)).ok()
    }

    /// # Safety
    ///
    /// `F` must be the function pointer type of the symbol, or else never be called.
    pub(crate) unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.handle.get::<F>(name) };
        symbol.map(|found| *found).map_err(|_| format!("{} has no {name}", self.path.display()))
    }

    /// Where a symbol of any kind is.
    pub(crate) fn address(&self, name: &str) -> Result<usize, String> {
        // SAFETY: the pointer is not called.
        unsafe { self.function::<unsafe extern "C" fn()>(name) }.map(|it| it as usize)
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

fn installed_folders() -> impl Iterator<Item = PathBuf> {
    let named = PREFIX_VARIABLES.into_iter().filter_map(env::var_os).map(PathBuf::from);
    // A Python environment whose `bin` is on the path, activated or not, and pip's `--user` folder.
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|bin| bin.join("python3").exists())
        .filter_map(|bin| bin.parent().map(Path::to_path_buf))
        .chain(env::home_dir().map(|home| home.join(".local")))
        .collect::<Vec<_>>();
    let prefixes = OWN_PREFIX
        .get()
        .cloned()
        .into_iter()
        .chain(named)
        .chain(USUAL_PREFIXES.map(PathBuf::from))
        .chain(on_path);
    prefixes.filter(|prefix| prefix.is_absolute()).flat_map(|prefix| {
        let lib = prefix.join("lib");
        let mut pythons: Vec<_> = (lib.read_dir().into_iter().flatten().flatten())
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"))
            .map(|entry| entry.path().join("site-packages"))
            .collect();
        pythons.sort();
        let wheels = pythons.into_iter().flat_map(|site| WHEEL_FOLDERS.map(|at| site.join(at)));
        [prefix.join("lib64"), lib].into_iter().chain(wheels)
    })
}
