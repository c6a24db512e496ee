//! NCCL's interface from 2.14 on, which RCCL has too, under the same names.

use std::ffi::{CStr, c_char, c_int, c_uint};

use crate::backend::BackendKind;
use crate::backend::collective::Reduction;
use crate::backend::library::{Library, PATH_VARIABLE};
use crate::backend::select::Obstacle;
use crate::layout::DType;

/// A communicator or a stream.
pub(super) type Handle = usize;

pub(super) const SUCCESS: c_int = 0;
pub(super) const IN_PROGRESS: c_int = 7;

/// Where the ranks find each other. One of them makes it, and all need it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct UniqueId(pub(crate) [u8; 128]);

/// `ncclConfig_t` as it first was. Later versions go by the size and the version that it states.
#[repr(C)]
pub(super) struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
}

impl Config {
    /// No call waits for another rank, so that the caller can give up.
    pub(super) const NON_BLOCKING: Self =
        Self { size: size_of::<Self>(), magic: 0xcafe_beef, version: 21_400, blocking: 0 };
}

pub(super) fn reduction(reduction: Reduction) -> c_int {
    match reduction {
        Reduction::Sum => 0,
        Reduction::Max => 2,
        Reduction::Min => 3,
    }
}

pub(super) fn datatype(dtype: DType) -> c_int {
    match dtype {
        DType::U8 | DType::E4M3FN | DType::E4M3FNUZ => 1,
        DType::I32 => 2,
        DType::U32 => 3,
        DType::I64 => 4,
        DType::U64 => 5,
        DType::F16 => 6,
        DType::F32 => 7,
        DType::BF16 => 9,
    }
}

functions! {
    fn ncclGetUniqueId(id: *mut UniqueId);
    fn ncclCommInitRankConfig(
        made: *mut Handle, ranks: c_int, id: UniqueId, rank: c_int, config: *const Config
    );
    fn ncclCommGetAsyncError(ranks: Handle, state: *mut c_int);
    fn ncclCommFinalize(ranks: Handle);
    fn ncclCommDestroy(ranks: Handle);
    fn ncclCommAbort(ranks: Handle);

    fn ncclGroupStart();
    fn ncclGroupEnd();
    fn ncclAllReduce(
        from: usize, to: usize, count: usize, datatype: c_int, reduction: c_int,
        ranks: Handle, stream: Handle
    );
    fn ncclReduceScatter(
        from: usize, to: usize, each: usize, datatype: c_int, reduction: c_int,
        ranks: Handle, stream: Handle
    );
    fn ncclReduce(
        from: usize, to: usize, count: usize, datatype: c_int, reduction: c_int, root: c_int,
        ranks: Handle, stream: Handle
    );
    fn ncclAllGather(
        from: usize, to: usize, each: usize, datatype: c_int, ranks: Handle, stream: Handle
    );
    fn ncclBroadcast(
        from: usize, to: usize, count: usize, datatype: c_int, root: c_int,
        ranks: Handle, stream: Handle
    );
}

pub(super) struct Api {
    pub(super) functions: Functions,
    name: &'static str,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
    last_error: unsafe extern "C" fn(Handle) -> *const c_char,
}

impl Api {
    pub(super) fn load(kind: BackendKind) -> Result<Self, Obstacle> {
        let (name, file, source) = match kind {
            BackendKind::Hip => ("RCCL", "librccl.so.1", "ROCm's `rccl` package"),
            _ => ("NCCL", "libnccl.so.2", "NCCL 2.14 or later (`pip install nvidia-nccl-cu13`)"),
        };
        let load = || {
            let library = Library::find(&[file])?;
            // SAFETY: the types are those of nccl.h.
            unsafe {
                Ok(Self {
                    functions: Functions::bind(&library)?,
                    name,
                    describe: library.function("ncclGetErrorString")?,
                    last_error: library.function("ncclGetLastError")?,
                })
            }
        };
        load().map_err(|cause: String| {
            let cure = format!("install {source}, or name its folder in {PATH_VARIABLE}");
            Obstacle::new(format!("they need {name}, and {cause}"), cure)
        })
    }

    pub(super) fn explain(&self, status: c_int) -> String {
        // SAFETY: both give a string of the library's, and the second ignores its argument.
        let texts = unsafe { [(self.describe)(status), (self.last_error)(0)] };
        let texts = texts.into_iter().filter(|text| !text.is_null());
        // SAFETY: as above.
        let texts = texts.map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
        let texts: Vec<_> = texts.filter(|text| !text.is_empty()).collect();
        format!("{} reports: {}", self.name, texts.join(": ").replace('\n', " "))
    }
}
