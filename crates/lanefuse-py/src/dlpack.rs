//! DLPack's structs, and how a capsule's tensor is read.

use std::ffi::{CStr, c_void};

use lanefuse::{BackendKind, DType, Layout};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::Argument;

pub const LEGACY_NAME: &CStr = c"dltensor";
const VERSIONED_NAME: &CStr = c"dltensor_versioned";
pub const MAJOR_VERSION: u32 = 1;
/// Writing to a copy would be lost.
const READ_ONLY_OR_COPIED: u64 = 0b11;
const MAX_RANK: usize = 6;

/// Where memory is: a kind of device, and its number.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Place {
    pub kind: i32,
    pub number: i32,
}

impl Place {
    pub const CPU: Self = Self { kind: 1, number: 0 };
    const CUDA: i32 = 2;
    const CUDA_PINNED: i32 = 3;
    const ROCM: i32 = 10;
    const ROCM_PINNED: i32 = 11;
    const CUDA_MANAGED: i32 = 13;

    /// With one kind for all that a backend reaches.
    pub fn normalised(self) -> Self {
        match self.kind {
            1 | Self::CUDA_PINNED | Self::ROCM_PINNED => Self::CPU,
            Self::CUDA_MANAGED => Self { kind: Self::CUDA, ..self },
            _ => self,
        }
    }

    pub fn backend(self) -> Option<BackendKind> {
        match self.kind {
            1 => Some(BackendKind::Cpu),
            Self::CUDA => Some(BackendKind::Cuda),
            Self::ROCM => Some(BackendKind::Hip),
            _ => None,
        }
    }

    /// The number by which `__dlpack__` knows a stream here.
    pub fn stream_number(self, stream: usize) -> usize {
        if self.kind == Self::CUDA { stream.max(1) } else { stream }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.backend() {
            Some(BackendKind::Cpu) => f.write_str("cpu"),
            Some(gpu) => write!(f, "{gpu}:{}", self.number),
            None => write!(f, "a device of DLPack's type {}", self.kind),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Element {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// Each type with its code, and the name that frameworks know it by.
pub const TYPES: [(DType, u8, &str); 10] = [
    (DType::F32, 2, "float32"),
    (DType::BF16, 4, "bfloat16"),
    (DType::F16, 2, "float16"),
    (DType::I32, 0, "int32"),
    (DType::I64, 0, "int64"),
    (DType::U8, 1, "uint8"),
    (DType::U32, 1, "uint32"),
    (DType::U64, 1, "uint64"),
    (DType::E4M3FN, 10, "float8_e4m3fn"),
    (DType::E4M3FNUZ, 11, "float8_e4m3fnuz"),
];

pub fn place_in_types(dtype: DType) -> usize {
    TYPES.iter().position(|it| it.0 == dtype).expect("all types are listed")
}

impl Element {
    const BOOL: Self = Self { code: 6, bits: 8, lanes: 1 };

    pub fn of(dtype: DType) -> Self {
        Self { code: TYPES[place_in_types(dtype)].1, bits: 8 * dtype.size() as u8, lanes: 1 }
    }

    fn dtype(self) -> Option<DType> {
        let is_it = |&&(dtype, code, _): &&(DType, u8, &str)| {
            self == Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
        };
        TYPES.iter().find(is_it).map(|it| it.0)
    }

    fn name(self) -> String {
        let kind =
            ["int", "uint", "float", "handle", "bfloat", "complex"].get(usize::from(self.code));
        match kind {
            Some(kind) if self.lanes == 1 => format!("{kind}{}", self.bits),
            _ if self == Self::BOOL => "bool".into(),
            _ => format!("DLPack's type {}, with {} x {} bits", self.code, self.lanes, self.bits),
        }
    }
}

#[repr(C)]
pub struct RawTensor {
    pub data: *mut c_void,
    pub place: Place,
    pub rank: i32,
    pub element: Element,
    pub shape: *const i64,
    /// Null for a contiguous tensor.
    pub strides: *const i64,
    pub byte_offset: u64,
}

#[repr(C)]
pub struct Legacy {
    pub tensor: RawTensor,
    pub context: *mut c_void,
    pub deleter: unsafe extern "C" fn(*mut Legacy),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: RawTensor,
}

/// Another framework's tensor, for as long as its capsule lives. That stays unused, and so frees
/// what it holds by itself.
pub struct Borrowed<'py> {
    _capsule: Bound<'py, PyCapsule>,
    pub pointer: *mut c_void,
    pub place: Place,
    pub layout: Layout,
    /// `None` if the capsule is of the legacy kind, which cannot tell.
    pub is_writable: Option<bool>,
}

impl<'py> Borrowed<'py> {
    /// `types` are those that the argument may have. Where that is only bytes, booleans will do.
    pub fn new(capsule: Bound<'py, PyAny>, argument: Argument, types: &[DType]) -> PyResult<Self> {
        let unreadable = || argument.error::<PyTypeError>("it gave no capsule of DLPack 0 or 1");
        let capsule = capsule.cast_into::<PyCapsule>().map_err(|_| unreadable())?;
        // SAFETY: a capsule of either name points to that struct, with arrays of its rank, until it
        // is used or freed. Only the version is read before it is known to be ours.
        unsafe {
            let (tensor, is_writable) = if capsule.is_valid_checked(Some(LEGACY_NAME)) {
                (capsule.pointer_checked(Some(LEGACY_NAME))?.cast::<RawTensor>().as_ref(), None)
            } else {
                let start =
                    capsule.pointer_checked(Some(VERSIONED_NAME)).map_err(|_| unreadable())?;
                if start.cast::<u32>().read() != MAJOR_VERSION {
                    return Err(unreadable());
                }
                let Versioned { tensor, flags, .. } = start.cast().as_ref();
                (tensor, Some(flags & READ_ONLY_OR_COPIED == 0))
            };
            Ok(Self {
                pointer: tensor.data.wrapping_byte_add(tensor.byte_offset as usize),
                place: tensor.place.normalised(),
                layout: tensor.layout(argument, types)?,
                is_writable,
                _capsule: capsule,
            })
        }
    }

    /// The address after its last element, unless it has none.
    pub fn end(&self) -> Option<usize> {
        let Self { layout, pointer, .. } = self;
        let mut axes = layout.shape().iter().zip(layout.strides());
        let last =
            axes.try_fold(0, |sum, (size, stride)| Some(sum + size.checked_sub(1)? * stride));
        Some(pointer.addr().saturating_add((last? + 1) * layout.dtype().size()))
    }
}

impl RawTensor {
    /// # Safety
    ///
    /// Its shape, and its strides unless they are null, must have as many entries as its rank.
    unsafe fn layout(&self, argument: Argument, types: &[DType]) -> PyResult<Layout> {
        let of_flags = (self.element == Element::BOOL && types == [DType::U8]).then_some(DType::U8);
        let Some(dtype) = self.element.dtype().or(of_flags) else {
            return Err(argument.unsupported(types, &self.element.name()));
        };
        let wrong = |fault: String| Err(argument.error::<PyValueError>(fault));
        let Ok(rank @ 0..=MAX_RANK) = usize::try_from(self.rank) else {
            return wrong(format!("expected at most {MAX_RANK} axes, got {}", self.rank));
        };
        let (mut shape, mut strides) = ([0; MAX_RANK], [0; MAX_RANK]);
        for (axis, size) in shape.iter_mut().enumerate().take(rank) {
            // SAFETY: the caller vouches for the entry. A negative one is refused as too large.
            *size = unsafe { self.shape.add(axis).read() } as usize;
        }
        if self.strides.is_null() || shape[..rank].contains(&0) {
            return Layout::contiguous(dtype, &shape[..rank]).map_err(|it| argument.blame(it));
        }
        for axis in 0..rank {
            // SAFETY: as above.
            strides[axis] = match usize::try_from(unsafe { self.strides.add(axis).read() }) {
                Ok(stride) => stride,
                Err(_) if shape[axis] == 1 => 1,
                Err(_) => {
                    return wrong(format!("axis {axis} runs backwards; pass a contiguous copy"));
                }
            };
        }
        Layout::strided(dtype, &shape[..rank], &strides[..rank]).map_err(|it| argument.blame(it))
    }
}
