//! The folder that `setup` fills, and the environment in which its contents are found.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub const FOLDER_VARIABLE: &str = "LANEFUSE_TOOLS_DIR";
pub const LIBRARY_PATH: &str = "LANEFUSE_LIBRARY_PATH";

/// One folder a user, which all checkouts share.
pub struct Tools {
    pub folder: PathBuf,
}

impl Tools {
    pub fn locate() -> Result<Self> {
        let named = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let data = named("XDG_DATA_HOME").or_else(|| Some(env::home_dir()?.join(".local/share")));
        let folder = named(FOLDER_VARIABLE).or(data.map(|data| data.join("lanefuse-tools")));
        let folder = folder.with_context(|| format!("no home folder: set {FOLDER_VARIABLE}"))?;
        Ok(Self { folder: std::path::absolute(folder)? })
    }

    /// Links to the programs. The Python environment stays off the path, to hide nobody's own.
    pub fn bin(&self) -> PathBuf {
        self.folder.join("bin")
    }

    pub fn python(&self) -> PathBuf {
        self.folder.join("python")
    }

    /// A Python with what the package's tests need.
    pub fn pytorch(&self) -> PathBuf {
        self.folder.join("pytorch")
    }

    /// One with the server's clients.
    pub fn clients(&self) -> PathBuf {
        self.folder.join("clients")
    }

    pub fn typescript(&self) -> PathBuf {
        self.folder.join("typescript")
    }

    pub fn nvrtc(&self) -> PathBuf {
        self.folder.join("nvrtc")
    }

    pub fn rocm(&self) -> PathBuf {
        self.folder.join("rocm")
    }

    /// MPICH and Open MPI.
    pub fn mpi(&self) -> [PathBuf; 2] {
        ["mpich", "openmpi"].map(|name| self.folder.join(name))
    }

    pub fn qemu(&self) -> PathBuf {
        self.folder.join("qemu")
    }

    /// The pinned programs come first on the path, but libraries that the user named come before ours.
    fn variables(&self) -> Result<[(&'static str, OsString); 4]> {
        let libraries = [self.nvrtc().join("nvidia/cu13/lib"), self.rocm().join("lib")];
        let [mpich, open_mpi] = self.mpi().map(|it| it.join("bin/mpirun").into());
        Ok([
            ("LANEFUSE_TEST_MPICH", mpich),
            ("LANEFUSE_TEST_OPENMPI", open_mpi),
            ("PATH", join([self.bin()].into_iter().chain(folders_in("PATH")))?),
            (LIBRARY_PATH, join(folders_in(LIBRARY_PATH).into_iter().chain(libraries))?),
        ])
    }

    /// Makes the tools visible to this process and those that it starts.
    ///
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn enter(&self) -> Result<()> {
        for (name, value) in self.variables()? {
            // SAFETY: the caller promises that nothing else reads the environment.
            unsafe { env::set_var(name, value) };
        }
        Ok(())
    }

    pub fn shell_exports(&self) -> Result<String> {
        let export = |(name, value): (&str, OsString)| {
            format!("export {name}='{}'\n", value.to_string_lossy().replace('\'', r"'\''"))
        };
        Ok(self.variables()?.map(export).concat())
    }
}

pub fn folders_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// A search path with each folder once.
pub fn join(folders: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    let mut seen = std::collections::HashSet::new();
    env::join_paths(folders.into_iter().filter(|folder| seen.insert(folder.clone())))
        .with_context(|| format!("a search path cannot hold this folder: change {FOLDER_VARIABLE}"))
}
