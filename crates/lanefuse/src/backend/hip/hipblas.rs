//! Matrix products through hipBLAS. It is bound from its documented interface, and has never run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::card::Card;
use crate::backend::RawStream;
use crate::backend::gpu::blas::{Blas, Gemm, Matrix};
use crate::backend::library::Library;
use crate::error::{Error, Result};

// As in hipblas.h.
const SUCCESS: c_int = 0;
const NOT_SUPPORTED: c_int = 7;
const AS_STORED: c_int = 111;
const TRANSPOSED: c_int = 112;
const COMPUTE_32F: c_int = 2;
const DEFAULT_ALGORITHM: c_int = 160;
const NO_ATOMICS: c_int = 0;

type Handle = usize;

/// The handle and two operations; m, n and k; alpha; A and B, each with its type and stride; beta;
/// C likewise; the type of the sums, and the algorithm.
#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int, *const f32, usize, c_int, c_int, usize, c_int, c_int,
    *const f32, usize, c_int, c_int, c_int, c_int,
) -> c_int;

pub(crate) struct Api {
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
    create: unsafe extern "C" fn(*mut Handle) -> c_int,
    set_stream: unsafe extern "C" fn(Handle, usize) -> c_int,
    set_atomics_mode: unsafe extern "C" fn(Handle, c_int) -> c_int,
    multiply: GemmEx,
}

impl Api {
    pub(crate) fn get() -> Option<&'static Self> {
        static API: OnceLock<Option<Api>> = OnceLock::new();
        let note = |cause: &String| tracing::info!("matrix products do without hipBLAS: {cause}");
        API.get_or_init(|| Self::load().inspect_err(note).ok()).as_ref()
    }

    fn load() -> Result<Self, String> {
        let library = Library::find(&["libhipblas.so.3", "libhipblas.so.2"])?;
        // SAFETY: the types are those of hipblas.h. In ROCm 6 the plain name of the product takes
        // other enumerations, and `_v2` is what has that name from ROCm 7 on.
        unsafe {
            let of_rocm_6 = library.function("hipblasGemmEx_v2");
            Ok(Self {
                describe: library.function("hipblasStatusToString")?,
                create: library.function("hipblasCreate")?,
                set_stream: library.function("hipblasSetStream")?,
                set_atomics_mode: library.function("hipblasSetAtomicsMode")?,
                multiply: of_rocm_6.or_else(|_| library.function("hipblasGemmEx"))?,
            })
        }
    }

    fn check(&self, call: &'static str, code: c_int) -> Result<()> {
        if code == SUCCESS {
            return Ok(());
        }
        // SAFETY: the library describes any status with a static string.
        let message = unsafe { CStr::from_ptr((self.describe)(code)) }.to_string_lossy().into();
        Err(Error::Driver { call, code, message })
    }

    /// # Safety
    ///
    /// The stream must be live, and its card current.
    unsafe fn handle_for(&self, stream: RawStream) -> Result<Handle> {
        let mut handle = 0;
        // SAFETY: the handle is made before it is used.
        unsafe {
            self.check("hipblasCreate", (self.create)(&mut handle))?;
            self.check("hipblasSetStream", (self.set_stream)(handle, stream.0))?;
            self.check("hipblasSetAtomicsMode", (self.set_atomics_mode)(handle, NO_ATOMICS))?;
        }
        Ok(handle)
    }
}

/// The library, on one GPU.
pub(super) struct HipBlas {
    api: &'static Api,
    card: Card,
    /// By stream, since each has a workspace of its own. They are never destroyed.
    handles: Mutex<HashMap<usize, Handle>>,
}

impl HipBlas {
    pub(super) fn new(api: &'static Api, card: Card) -> Self {
        Self { api, card, handles: Mutex::default() }
    }
}

impl Blas for HipBlas {
    fn adds_bias(&self) -> bool {
        false
    }

    unsafe fn multiply(&self, stream: RawStream, gemm: &Gemm) -> Result<bool> {
        let (api, Gemm { left, right, out, .. }) = (self.api, *gemm);
        let operation = |it: Matrix| if it.is_transposed { TRANSPOSED } else { AS_STORED };
        let mut handles = self.handles.lock();
        // SAFETY: the card is current, and the caller vouches for the stream and the addresses.
        let status = self.card.enter(|_| unsafe {
            let handle = match handles.entry(stream.0) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(slot) => *slot.insert(api.handle_for(stream)?),
            };
            Ok((api.multiply)(
                handle,
                operation(left),
                operation(right),
                gemm.rows,
                gemm.columns,
                gemm.depth,
                &1.0,
                left.address,
                left.type_code(),
                left.stride,
                right.address,
                right.type_code(),
                right.stride,
                &f32::from(gemm.accumulates),
                out.address,
                out.type_code(),
                out.stride,
                COMPUTE_32F,
                DEFAULT_ALGORITHM,
            ))
        })?;
        match status {
            NOT_SUPPORTED => Ok(false),
            _ => api.check("hipblasGemmEx", status).map(|()| true),
        }
    }
}
