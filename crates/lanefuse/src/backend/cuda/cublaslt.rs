//! Matrix products through cuBLASLt. Its heuristic picks a kernel for each shape, and nothing is timed.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::from_ref;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::context::Context;
use super::driver::Driver;
use super::nvrtc::{NEWEST_MAJOR, OLDEST_MAJOR};
use crate::backend::RawStream;
use crate::backend::gpu::blas::{Blas, Gemm, Matrix, WORKSPACE_BYTES};
use crate::backend::library::{Library, PATH_VARIABLE};
use crate::error::{Error, Result};
use crate::layout::DType;

// As in cublasLt.h.
const SUCCESS: c_int = 0;
const NOT_SUPPORTED: c_int = 15;
const COMPUTE_32F: c_int = 68;
const TYPE_32F: c_int = 0;
const TRANSPOSE_A: c_int = 3;
const TRANSPOSE_B: c_int = 4;
const EPILOGUE: c_int = 7;
const BIAS_POINTER: c_int = 8;
const EPILOGUE_BIAS: u32 = 4;
const MAX_WORKSPACE: c_int = 1;
const REDUCTION_SCHEMES: c_int = 3;
const ALIGNMENTS: [c_int; 4] = [5, 6, 7, 8];
/// The parts of a split sum are kept in `f32`. The other schemes round each to the output's type.
const REDUCE_IN_F32: u32 = 2;

/// No kernel asks for more.
const MOST_ALIGNMENT: usize = 16;
/// A program whose shapes keep changing starts afresh after this many.
const MAX_RECIPES: usize = 4096;

/// The library's handle or one of its descriptors, which any thread may use.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct Handle(usize);

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Default)]
#[repr(C)]
struct Suggestion {
    algorithm: [u64; 8],
    _rest: [u64; 4],
}

macro_rules! functions {
    ($($field:ident = $name:ident($($type:ty),*) -> $result:ty;)*) => {
        pub(crate) struct Api {
            $($field: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Api {
            fn bind(library: &Library) -> Result<Self, String> {
                // SAFETY: the types are those of cublasLt.h.
                unsafe { Ok(Self { $($field: library.function(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    describe = cublasLtGetStatusString(c_int) -> *const c_char;
    create = cublasLtCreate(*mut Handle) -> c_int;
    create_product = cublasLtMatmulDescCreate(*mut Handle, c_int, c_int) -> c_int;
    set_product = cublasLtMatmulDescSetAttribute(Handle, c_int, *const c_void, usize) -> c_int;
    destroy_product = cublasLtMatmulDescDestroy(Handle) -> c_int;
    create_layout = cublasLtMatrixLayoutCreate(*mut Handle, c_int, u64, u64, i64) -> c_int;
    destroy_layout = cublasLtMatrixLayoutDestroy(Handle) -> c_int;
    create_limits = cublasLtMatmulPreferenceCreate(*mut Handle) -> c_int;
    set_limit = cublasLtMatmulPreferenceSetAttribute(Handle, c_int, *const c_void, usize) -> c_int;
    destroy_limits = cublasLtMatmulPreferenceDestroy(Handle) -> c_int;
    suggest = cublasLtMatmulAlgoGetHeuristic(
        Handle, Handle, Handle, Handle, Handle, Handle, Handle, c_int, *mut Suggestion, *mut c_int
    ) -> c_int;
    multiply = cublasLtMatmul(
        Handle, Handle, *const f32, usize, Handle, usize, Handle, *const f32, usize, Handle,
        usize, Handle, *const [u64; 8], usize, usize, usize
    ) -> c_int;
}

impl Api {
    /// The newest cuBLASLt that the driver can run.
    pub(crate) fn get() -> Option<&'static Self> {
        static API: OnceLock<Option<Api>> = OnceLock::new();
        let load = || {
            let newest = (Driver::get().ok()?.version / 1000).min(NEWEST_MAJOR);
            let name = |major| match cfg!(windows) {
                true => format!("cublasLt64_{major}.dll"),
                false => format!("libcublasLt.so.{major}"),
            };
            let names: Vec<_> = (OLDEST_MAJOR..=newest).rev().map(name).collect();
            let library = Library::find(&names.iter().map(String::as_str).collect::<Vec<_>>());
            let wheel = if newest == 12 { "nvidia-cublas-cu12" } else { "nvidia-cublas" };
            let warn = |cause: &String| {
                tracing::warn!(
                    "matrix products run on slower kernels, since {cause}; `pip install {wheel}` \
                     or the CUDA toolkit has cuBLASLt, and {PATH_VARIABLE} can name its folder"
                );
            };
            library.and_then(|library| Self::bind(&library)).inspect_err(warn).ok()
        };
        API.get_or_init(load).as_ref()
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
    /// `product` must be live, and `T` the attribute's type.
    unsafe fn set<T>(&self, product: Handle, attribute: c_int, value: T) -> Result<()> {
        let (value, size) = (from_ref(&value).cast(), size_of::<T>());
        // SAFETY: the caller's promises are passed on.
        let status = unsafe { (self.set_product)(product, attribute, value, size) };
        self.check("cublasLtMatmulDescSetAttribute", status)
    }

    /// # Safety
    ///
    /// As for [`set`](Self::set).
    unsafe fn limit<T>(&self, limits: Handle, attribute: c_int, value: T) -> Result<()> {
        let (value, size) = (from_ref(&value).cast(), size_of::<T>());
        // SAFETY: the caller's promises are passed on.
        let status = unsafe { (self.set_limit)(limits, attribute, value, size) };
        self.check("cublasLtMatmulPreferenceSetAttribute", status)
    }
}

/// All that the choice of a kernel depends on.
#[derive(PartialEq, Eq, Hash)]
struct Shape {
    sizes: [i32; 3],
    /// The type, stride, transposition and alignment of each matrix.
    matrices: [(i32, i32, bool, u32); 3],
    has_bias: bool,
}

impl Shape {
    fn of(gemm: &Gemm) -> Self {
        let facts = |it: Matrix| (it.type_code(), it.stride, it.is_transposed, alignment(&it));
        Self {
            sizes: [gemm.rows, gemm.columns, gemm.depth],
            matrices: [gemm.left, gemm.right, gemm.out].map(facts),
            has_bias: gemm.bias.is_some(),
        }
    }
}

fn alignment(matrix: &Matrix) -> u32 {
    let step = matrix.stride as usize * matrix.dtype.size();
    1 << (matrix.address | step | MOST_ALIGNMENT).trailing_zeros()
}

/// The library rounds a product to 16 bits before it adds what `out` held. Its kernels for unaligned
/// matrices do so before they add a bias, too.
fn rounds_twice(gemm: &Gemm) -> bool {
    let matrices = [gemm.left, gemm.right, gemm.out];
    let is_aligned = matrices.iter().all(|it| alignment(it) as usize == MOST_ALIGNMENT)
        && [gemm.rows, gemm.depth].iter().all(|size| size % 8 == 0);
    gemm.out.dtype != DType::F32 && (gemm.accumulates || gemm.bias.is_some() && !is_aligned)
}

/// The descriptors of a shape, and its kernel if there is one.
struct Recipe {
    api: &'static Api,
    product: Handle,
    layouts: [Handle; 3],
    limits: Handle,
    algorithm: Option<[u64; 8]>,
}

impl Recipe {
    fn new(api: &'static Api, library: Handle, gemm: &Gemm) -> Result<Self> {
        let (none, Gemm { left, right, out, rows, columns, depth, .. }) = (Handle(0), *gemm);
        let mut it = Self { api, product: none, layouts: [none; 3], limits: none, algorithm: None };
        let matrices = [(left, [rows, depth]), (right, [depth, columns]), (out, [rows, columns])];
        // SAFETY: each descriptor is made before it is used, and each attribute has its type.
        unsafe {
            let status = (api.create_product)(&mut it.product, COMPUTE_32F, TYPE_32F);
            api.check("cublasLtMatmulDescCreate", status)?;
            api.set(it.product, TRANSPOSE_A, i32::from(left.is_transposed))?;
            api.set(it.product, TRANSPOSE_B, i32::from(right.is_transposed))?;
            if let Some(bias) = gemm.bias {
                api.set(it.product, EPILOGUE, EPILOGUE_BIAS)?;
                api.set(it.product, BIAS_POINTER, bias)?;
            }
            for (layout, (matrix, mut sizes)) in it.layouts.iter_mut().zip(matrices) {
                sizes.rotate_left(matrix.is_transposed.into());
                let ([rows, columns], stride) = (sizes.map(|it| it as u64), matrix.stride.into());
                let status = (api.create_layout)(layout, matrix.type_code(), rows, columns, stride);
                api.check("cublasLtMatrixLayoutCreate", status)?;
            }

            api.check("cublasLtMatmulPreferenceCreate", (api.create_limits)(&mut it.limits))?;
            api.limit(it.limits, MAX_WORKSPACE, WORKSPACE_BYTES)?;
            api.limit(it.limits, REDUCTION_SCHEMES, REDUCE_IN_F32)?;
            for (attribute, matrix) in ALIGNMENTS.into_iter().zip([left, right, out, out]) {
                api.limit(it.limits, attribute, alignment(&matrix))?;
            }

            let ([a, b, c], mut best, mut count) = (it.layouts, Suggestion::default(), 0);
            let status =
                (api.suggest)(library, it.product, a, b, c, c, it.limits, 1, &mut best, &mut count);
            if status != NOT_SUPPORTED {
                api.check("cublasLtMatmulAlgoGetHeuristic", status)?;
                it.algorithm = (count > 0).then_some(best.algorithm);
            }
        }
        Ok(it)
    }
}

impl Drop for Recipe {
    fn drop(&mut self) {
        let Self { api, product, layouts, limits, .. } = *self;
        let layouts = layouts.map(|layout| (api.destroy_layout, layout));
        let others = [(api.destroy_product, product), (api.destroy_limits, limits)];
        for (destroy, handle) in layouts.into_iter().chain(others).filter(|it| it.1.0 != 0) {
            // SAFETY: it is live, and queued work holds no descriptor.
            unsafe { destroy(handle) };
        }
    }
}

/// The library, started on one GPU.
pub(super) struct CublasLt {
    api: &'static Api,
    context: Context,
    library: Handle,
    /// The lock also guards the bias pointer in each descriptor.
    recipes: Mutex<HashMap<Shape, Recipe>>,
}

impl CublasLt {
    pub(super) fn start(api: &'static Api, context: Context) -> Result<Self> {
        let mut library = Handle::default();
        // SAFETY: the call writes one handle, which is never destroyed.
        context.enter(|| api.check("cublasLtCreate", unsafe { (api.create)(&mut library) }))?;
        Ok(Self { api, context, library, recipes: Mutex::default() })
    }
}

impl Blas for CublasLt {
    fn adds_bias(&self) -> bool {
        true
    }

    unsafe fn multiply(&self, stream: RawStream, gemm: &Gemm) -> Result<bool> {
        if rounds_twice(gemm) {
            return Ok(false);
        }
        let (api, mut recipes) = (self.api, self.recipes.lock());
        if recipes.len() >= MAX_RECIPES {
            recipes.clear();
        }
        self.context.enter(|| {
            let recipe = match recipes.entry(Shape::of(gemm)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(Recipe::new(api, self.library, gemm)?),
            };
            let Some(algorithm) = &recipe.algorithm else { return Ok(false) };
            let ([left, right, out], to) = (recipe.layouts, gemm.out.address);
            // SAFETY: the descriptors are this shape's, and the caller vouches for the rest.
            let status = unsafe {
                gemm.bias.map_or(Ok(()), |bias| api.set(recipe.product, BIAS_POINTER, bias))?;
                (api.multiply)(
                    self.library,
                    recipe.product,
                    &1.0,
                    gemm.left.address,
                    left,
                    gemm.right.address,
                    right,
                    &f32::from(gemm.accumulates),
                    to,
                    out,
                    to,
                    out,
                    algorithm,
                    gemm.workspace,
                    WORKSPACE_BYTES,
                    stream.0,
                )
            };
            match status {
                NOT_SUPPORTED => Ok(false),
                _ => api.check("cublasLtMatmul", status).map(|()| true),
            }
        })
    }
}
