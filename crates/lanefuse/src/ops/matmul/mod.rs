//! `matmul` and `matmul_backward`. A call of the first is one [`Product`], and a call of the second is
//! two and a `sum`. So they share their problem and their variants.

mod api;
mod backward;
mod cases;
mod cpu;
mod forward;
mod gpu;
mod product;
mod reference;

pub use api::{Matmul, MatmulBackward, MatmulGradients};
pub(crate) use backward::BackwardOp;
pub(crate) use forward::ForwardOp;

use self::product::Product;
use crate::dispatch::{
    Feature, Inputs, Kind, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
    flag_option,
};
use crate::error::Result;
use crate::layout::{DType, Layout};

// The slots and options that both ops have.
const A: usize = 0;
const B: usize = 1;
const TRANSPOSE_A: usize = 0;
const TRANSPOSE_B: usize = 1;
const WIDE_TYPE: usize = 2;

/// Kernels count the bytes of a row in 32 bits.
const MAX_SIZE: usize = (1 << 30) - 1;

const A_TENSOR: TensorSpec =
    TensorSpec::input("a", DType::FLOATS, "[..., K]", "The left factor; [K, M] if transposed");
const B_TENSOR: TensorSpec =
    TensorSpec::input("b", DType::FLOATS, "[K, N]", "The right factor; [N, K] if transposed");

const fn options(wide_type: &'static str, about: &'static str) -> [OptionSpec; 3] {
    let kind = Kind::Choice(&["f32", "f16", "bf16"]);
    [
        flag_option("transpose_a", "Take a as [K, M]"),
        flag_option("transpose_b", "Take b as [N, K], as a linear layer has its weight"),
        OptionSpec { name: wide_type, kind, default: Some(Value::Unset), about },
    ]
}

const VARIANTS: &[Variant<Problem>] = &[
    gpu::LIBRARY,
    gpu::STRIPS,
    gpu::BASELINE,
    cpu::gemm::GEMM,
    cpu::blocked::AVX512,
    cpu::blocked::AVX2,
    cpu::blocked::PORTABLE,
    cpu::blocked::BASELINE,
];

const FEATURES: &[Feature<Problem>] = &[
    Feature::new("rows", |it| it.rows),
    Feature::new("columns", |it| it.columns),
    Feature::new("depth", |it| it.depth),
    Feature::new("element_bytes", |it| it.dtype.size()),
];

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    /// Of `out`, or of the gradients of `b` and the bias: `dtype` or `f32`.
    wide_type: DType,
    /// M, N and K.
    rows: usize,
    columns: usize,
    depth: usize,
    transposes: [bool; 2],
    is_backward: bool,
}

impl Problem {
    /// Validates what both ops take.
    fn new(spec: &Spec, options: Options<'_>, inputs: &Inputs<'_>) -> Result<Self> {
        let (a, b, dtype) = (&inputs[A], &inputs[B], inputs[A].dtype());
        let transposes = [options.flag(TRANSPOSE_A), options.flag(TRANSPOSE_B)];
        let (rows, depth) = match (a.shape(), transposes[0]) {
            (&[depth, rows], true) => (rows, depth),
            (_, true) => return Err(spec.wrong("a", "the shape [K, M], to transpose", a)),
            ([], false) => return Err(spec.wrong("a", "the shape [..., K]", a)),
            (_, false) => (a.row_count(), a.row_len()),
        };
        let columns = match (b.shape(), transposes[1]) {
            (&[k, n], false) | (&[n, k], true) if k == depth && b.dtype() == dtype => n,
            (_, is_transposed) => {
                let shape =
                    if is_transposed { format!("N, {depth}") } else { format!("{depth}, N") };
                return Err(spec.wrong("b", format!("{dtype} [{shape}], since `a` is {a}"), b));
            }
        };
        for (name, layout, size) in [("a", a, rows.max(depth)), ("b", b, columns)] {
            if size > MAX_SIZE {
                return Err(spec.wrong(name, format!("M, N and K of at most {MAX_SIZE}"), layout));
            }
        }
        let wide_type = match options.is_set(WIDE_TYPE) {
            true => options.choice(WIDE_TYPE, DType::FLOATS, DType::name),
            false => dtype,
        };
        if ![dtype, DType::F32].contains(&wide_type) {
            let expected = format!("f32 or the type of `a`, {dtype}");
            return Err(spec.wrong(spec.options[WIDE_TYPE].name, expected, wide_type));
        }
        Ok(Self { dtype, wide_type, rows, columns, depth, transposes, is_backward: false })
    }

    /// The product of `a`, which keeps its leading axes.
    fn out_layout(&self, a: &Layout, dtype: DType) -> Result<Layout> {
        match self.transposes[0] {
            true => Layout::contiguous(dtype, [self.rows, self.columns]),
            false => a.with_rows_of(dtype, self.columns),
        }
    }

    /// Those that are wanted and not empty.
    fn products(&self, operands: &Operands) -> impl Iterator<Item = Product> {
        let all = match self.is_backward {
            true => backward::products(self, operands),
            false => [forward::product(self, operands), None],
        };
        all.into_iter().flatten()
    }
}
