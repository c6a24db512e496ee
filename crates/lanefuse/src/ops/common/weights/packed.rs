//! The public ways to hand an op a weight matrix.

use std::fmt;

use super::{Storage, WeightFormat, pack};
use crate::dispatch::Value;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::tensor::{Device, Tensor, View};

/// A borrowed weight matrix `[N, K]`, or one for each expert, `[E, N, K]`.
///
/// A tensor or view of floats converts to it, and so does a [`PackedWeight`]. For raw GGUF bytes
/// there is [`Weight::blocks`].
#[derive(Debug, Clone, Copy)]
pub struct Weight<'a> {
    pub(crate) view: View<'a>,
    format: Option<WeightFormat>,
    is_packed: bool,
}

impl<'a> Weight<'a> {
    /// Rows as a GGUF file has them: `u8`, with a row's bytes as the last axis.
    pub fn blocks(format: WeightFormat, bytes: impl Into<View<'a>>) -> Self {
        Self { view: bytes.into(), format: Some(format), is_packed: false }
    }

    /// The values of the two options that describe it.
    pub(crate) fn options(&self) -> [Value; 2] {
        [self.format.map(WeightFormat::name).into(), self.is_packed.into()]
    }

    /// Whether one call can take both. Their tensors' types are checked with the op's.
    pub(crate) fn is_stored_as(&self, other: &Self) -> bool {
        (self.format(), self.is_packed) == (other.format(), other.is_packed)
    }

    fn format(&self) -> Option<WeightFormat> {
        self.format.or(WeightFormat::of_floats(self.view.dtype()))
    }

    /// For errors.
    pub(crate) fn describe(&self) -> String {
        let format = self.format().map_or("no format", WeightFormat::name);
        format!("{format}, {}", if self.is_packed { "packed" } else { "raw" })
    }
}

impl<'a> From<View<'a>> for Weight<'a> {
    fn from(view: View<'a>) -> Self {
        Self { view, format: None, is_packed: false }
    }
}

impl<'a> From<&'a Tensor> for Weight<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view().into()
    }
}

impl<'a> From<&'a PackedWeight> for Weight<'a> {
    fn from(packed: &'a PackedWeight) -> Self {
        Self { view: packed.tensor.view(), format: Some(packed.format), is_packed: true }
    }
}

/// A weight matrix in the layout that its device reads fastest, and in about as many bytes.
///
/// It serves [`Gemv`](crate::Gemv) for any number of tokens, and [`Embedding`](crate::Embedding), so
/// the raw bytes can be freed. The layout may change in any release, and cannot be read back.
///
/// ```
/// use lanefuse::{Device, Gemv, PackedWeight, Tensor, WeightFormat, f16};
///
/// let device = Device::auto()?;
/// // One block: a scale of 0.5, and 32 codes of 3.
/// let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[3; 32]].concat();
/// let weight = PackedWeight::from_bytes(&device, WeightFormat::Q8_0, &block, [1, 32])?;
/// let x = Tensor::from_slice(&device, &[1.0f32; 32], [1, 32])?;
/// assert!((Gemv::new(&weight).run(&x)?.to_vec::<f32>()?[0] - 48.0).abs() < 1e-3);
/// # Ok::<(), lanefuse::Error>(())
/// ```
pub struct PackedWeight {
    tensor: Tensor,
    format: WeightFormat,
    shape: Vec<usize>,
}

impl PackedWeight {
    /// Packs a matrix from host memory. `shape` counts weights: `[N, K]` or `[E, N, K]`. `bytes` has
    /// its rows in order, and need not be aligned.
    pub fn from_bytes(
        device: &Device,
        format: WeightFormat,
        bytes: &[u8],
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let (shape, dtype) = (shape.as_ref(), format.dtype());
        let Some(row_bytes) = shape.last().and_then(|&columns| format.row_bytes(columns)) else {
            let expected = format!(
                "rows of whole {format} blocks, which have {} weights each",
                format.block().0
            );
            return Err(Error::argument("PackedWeight", "shape", expected, format!("{shape:?}")));
        };
        let raw = Layout::contiguous(
            dtype,
            [&shape[..shape.len() - 1], &[row_bytes / dtype.size()]].concat(),
        )?;
        check(format, &raw)?;
        let tensor = pack::from_host(device, format, bytes, &raw)?;
        Ok(Self { tensor, format, shape: shape.into() })
    }

    /// Packs a matrix that is on the device already: floats, or [raw blocks](Weight::blocks).
    pub fn new<'a>(weight: impl Into<Weight<'a>>) -> Result<Self> {
        let weight = weight.into();
        let Some(format) = weight.format().filter(|_| !weight.is_packed) else {
            let expected = "floats, or raw bytes with their format";
            return Err(Error::argument("PackedWeight", "weight", expected, weight.describe()));
        };
        let (raw, columns) = (weight.view, check(format, weight.view.layout())?);
        let shape = [&raw.shape()[..raw.shape().len() - 1], &[columns]].concat();
        let tensor =
            if format.has_blocks() { pack::on_device(format, raw) } else { raw.duplicate() }?;
        Ok(Self { tensor, format, shape })
    }

    /// The format that it was made from.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// In weights: `[N, K]` or `[E, N, K]`.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }
}

/// Gives the columns.
fn check(format: WeightFormat, raw: &Layout) -> Result<usize> {
    let columns = match raw.rank() {
        2 | 3 if raw.has_contiguous_rows() && raw.row_count() <= i32::MAX as usize => {
            Storage::new(format, false).columns(raw)
        }
        _ => Err("[N, K] or [E, N, K], with a contiguous last axis and under 2^31 rows".into()),
    };
    columns.map_err(|expected| Error::argument("PackedWeight", "weight", expected, raw))
}

impl fmt::Debug for PackedWeight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PackedWeight({} {:?} on {})", self.format, self.shape, self.tensor.device())
    }
}
