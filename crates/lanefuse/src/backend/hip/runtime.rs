//! Finds AMD's runtime and starts it.

use std::ffi::c_int;
use std::path::Path;

use once_cell::sync::OnceCell;

use super::abi::{Api, NO_DEVICE};
use crate::backend::library::{Library, PATH_VARIABLE};
use crate::backend::select::Obstacle;
use crate::error::Error;

/// Proof that the runtime has started.
pub(super) struct Runtime {
    pub(super) api: Api,
    pub(super) device_count: usize,
}

impl Runtime {
    pub(super) fn get() -> Result<&'static Self, Obstacle> {
        static RUNTIME: OnceCell<Runtime> = OnceCell::new();
        RUNTIME.get_or_try_init(Self::start)
    }

    fn start() -> Result<Self, Obstacle> {
        // AMD's kernel driver makes this file, whether or not ROCm is installed.
        let gpu_seen = Path::new("/dev/kfd").exists();
        let install = |cause: String| Obstacle { gpu_seen, ..Obstacle::new(cause, install_rocm()) };
        let library = Library::find(&["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"])
            .map_err(|cause| install(format!("no ROCm: {cause}")))?;
        let api = Api::bind(&library)
            .map_err(|cause| install(format!("the ROCm that was found is too old: {cause}")))?;

        let mut count: c_int = 0;
        // SAFETY: the calls write only the integer that they are given.
        let started = unsafe { api.hipInit(0).and_then(|()| api.hipGetDeviceCount(&mut count)) };
        let cure = "see that `rocminfo` shows a GPU, that you may open /dev/kfd (the `render` \
                    group), and that HIP_VISIBLE_DEVICES does not hide it";
        match started {
            Ok(()) => Ok(Self { api, device_count: count as usize }),
            Err(Error::Driver { code: NO_DEVICE, .. }) => {
                Err(Obstacle { gpu_seen, ..Obstacle::new("ROCm finds no AMD GPU", cure) })
            }
            Err(error) => Err(Obstacle { gpu_seen, ..Obstacle::new(error, cure) }),
        }
    }
}

pub(super) fn install_rocm() -> String {
    format!(
        "install ROCm 6 or 7, and name its `lib` folder in {PATH_VARIABLE} if it is still not found"
    )
}
