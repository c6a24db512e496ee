//! Weight matrices, as `gemv` and `embedding` take them.

pub(crate) mod blocks;
mod format;
pub(crate) mod pack;
mod packed;
pub(crate) mod reference;

pub use format::WeightFormat;
pub use packed::{PackedWeight, Weight};

use crate::backend::DeviceInfo;
use crate::dispatch::{Kind, Operands, OptionSpec, Options, Spec, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};

/// The types of tensors that hold weights.
pub(crate) const TYPES: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::U8];

/// The most experts, rows or columns. Kernels count a row's bytes in 32 bits.
pub(crate) const MAX_AXIS: usize = 1 << 28;

// The places of the two options that every op with weights declares.
const FORMAT: usize = 0;
pub(crate) const PACKED: usize = 1;

pub(crate) const FORMAT_OPTION: OptionSpec = OptionSpec {
    name: "weight_format",
    kind: Kind::Choice(&WeightFormat::NAMES),
    default: Some(Value::Unset),
    about: "The format of weights that are given as bytes",
};

pub(crate) const PACKED_OPTION: OptionSpec = OptionSpec {
    name: OptionSpec::PACKED,
    kind: Kind::Flag,
    default: Some(Value::Flag(false)),
    about: "The weights are those of a PackedWeight",
};

/// How a matrix's rows are stored. `Storage` in `weights.cuh` is its twin.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(C)]
pub(crate) struct Storage {
    format: u32,
    is_packed: u32,
}

impl Storage {
    /// Floats are the same either way.
    pub(crate) fn new(format: WeightFormat, is_packed: bool) -> Self {
        Self { format: format as u32, is_packed: (is_packed && format.has_blocks()).into() }
    }

    /// Reads the two options, and gives the columns of the matrix in `slot` too.
    pub(crate) fn check(
        spec: &Spec,
        options: Options<'_>,
        slot: usize,
        weight: &Layout,
    ) -> Result<(Self, usize)> {
        let wrong = |expected: String| Err(spec.wrong(spec.tensors[slot].name, expected, weight));
        let format = match WeightFormat::of_floats(weight.dtype()) {
            _ if options.is_set(FORMAT) => {
                options.choice(FORMAT, &WeightFormat::ALL, WeightFormat::name)
            }
            Some(format) => format,
            None => return wrong("floats, or bytes with a `weight_format`".into()),
        };
        let storage = Self::new(format, options.flag(PACKED));
        match storage.columns(weight) {
            Ok(_) if storage.is_packed() && !weight.is_contiguous() => {
                wrong("a whole packed matrix".into())
            }
            Ok(columns) => Ok((storage, columns)),
            Err(expected) => wrong(expected),
        }
    }

    /// The columns of a tensor, or what it should have been.
    fn columns(self, weight: &Layout) -> Result<usize, String> {
        let format = self.format();
        let ((weights, bytes), row_bytes) =
            (format.block(), weight.row_len() * weight.dtype().size());
        // On a GPU, a packed row has up to 15 bytes of padding, which no block fits.
        let columns = (row_bytes / bytes).saturating_mul(weights);
        if weight.dtype() != format.dtype() {
            Err(format!("{} for the format {format}", format.dtype()))
        } else if !self.is_packed() && !row_bytes.is_multiple_of(bytes) {
            Err(format!("rows of whole {format} blocks, which take {bytes} bytes each"))
        } else if columns > MAX_AXIS || weight.shape().iter().rev().skip(1).any(|&it| it > MAX_AXIS)
        {
            Err(format!("at most {MAX_AXIS} rows and columns"))
        } else {
            Ok(columns)
        }
    }

    #[inline(always)]
    pub(crate) fn format(self) -> WeightFormat {
        WeightFormat::ALL[self.format as usize]
    }

    #[inline(always)]
    pub(crate) fn is_packed(self) -> bool {
        self.is_packed != 0
    }
}

/// Where the rows of a tensor `[N, K]` or `[E, N, K]` are. `Matrix` in `weights.cuh` is its twin.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Matrix {
    pub(crate) address: usize,
    pub(crate) row_step: usize,
    pub(crate) expert_step: usize,
}

impl Matrix {
    pub(crate) const ABSENT: Self = Self { address: 0, row_step: 0, expert_step: 0 };

    pub(crate) fn of(operands: &Operands, slot: usize) -> Self {
        let Some((address, layout)) = operands.get(slot) else { return Self::ABSENT };
        let mut steps = layout
            .axes()
            .rev()
            .skip(1)
            .map(|(size, stride)| if size > 1 { stride * layout.dtype().size() } else { 0 });
        let mut next = || steps.next().unwrap_or(0);
        // An empty tensor may have no address, and is still there.
        Self { address: address.max(1), row_step: next(), expert_step: next() }
    }

    #[inline(always)]
    pub(crate) fn is_present(&self) -> bool {
        self.address != 0
    }

    /// For a matrix in host memory.
    #[inline(always)]
    pub(crate) fn row(&self, expert: usize, row: usize) -> *const u8 {
        std::ptr::with_exposed_provenance(
            self.address + expert * self.expert_step + row * self.row_step,
        )
    }

    /// Whether a GPU's fast readers can take it: what they load must be aligned, and the word that
    /// has the first byte must be the matrix's own.
    pub(crate) fn is_aligned_for(&self, storage: Storage) -> bool {
        let format = storage.format();
        let alignment = match format.has_blocks() && !storage.is_packed() {
            true => 1 << format.block().1.trailing_zeros().min(4),
            false => 16,
        };
        self.address.is_multiple_of(alignment.max(4))
            && (self.row_step | self.expert_step).is_multiple_of(alignment)
    }
}

/// The bytes of a packed row.
fn packed_row_bytes(device: &DeviceInfo, raw: usize) -> usize {
    if device.level.is_some() { raw } else { raw.next_multiple_of(16) }
}
