//! What the ops are checked and timed on.

use super::backward::{GRAD_A, GRAD_B, GRAD_BIAS, GRAD_OUT, PRIOR_GRAD_B, PRIOR_GRAD_BIAS};
use super::forward::{BIAS, OUT, PRIOR};
use super::reference::{self, Matrix, Sum};
use super::{A, B, BackwardOp, ForwardOp, Problem};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Point, Rng, Size, Tolerance, compare_values, label, required,
    scaled,
};

/// A sum of K terms is within this, times 8 + √K, of the sum of their magnitudes.
const TOLERANCE: f64 = 2e-7;
/// An output of more terms than this is judged on an even sample of its elements.
const MOST_TERMS: usize = 1 << 25;

#[derive(Clone, Copy)]
struct Shape {
    dtype: DType,
    wide_type: DType,
    /// M, N and K.
    sizes: [usize; 3],
    transposes: [bool; 2],
    /// The first of two leading axes, if `a` has two.
    batch: Option<usize>,
    accumulates: bool,
}

/// `form` has N or T for each factor, as BLAS has.
fn shape(dtype: DType, form: &str, sizes: [usize; 3]) -> Shape {
    let transposes = [form.starts_with('T'), form.ends_with('T')];
    Shape { dtype, wide_type: dtype, sizes, transposes, batch: None, accumulates: false }
}

impl Shape {
    fn widened(self) -> Self {
        Self { wide_type: F32, ..self }
    }

    fn accumulating(self) -> Self {
        Self { accumulates: true, ..self }
    }

    fn in_batches(self, batch: usize) -> Self {
        Self { batch: Some(batch), ..self }
    }

    fn with_rows_of(&self, row_len: usize) -> Vec<usize> {
        let rows = self.sizes[0];
        self.batch.map_or(vec![rows, row_len], |batch| vec![batch, rows / batch, row_len])
    }

    fn factors(&self, rng: &mut Rng) -> [HostTensor; 2] {
        let [_, columns, depth] = self.sizes;
        let mut shapes = [self.with_rows_of(depth), vec![depth, columns]];
        for (shape, is_transposed) in shapes.iter_mut().zip(self.transposes) {
            shape.rotate_left(is_transposed.into());
        }
        shapes.map(|shape| noise(self.dtype, &shape, rng))
    }

    fn prior(&self, shape: &[usize], rng: &mut Rng) -> Option<HostTensor> {
        self.accumulates.then(|| noise(self.wide_type, shape, rng))
    }

    fn case<const N: usize>(
        self,
        type_option: &'static str,
        inputs: impl Fn(&mut Rng) -> [Option<HostTensor>; N] + Send + Sync + 'static,
    ) -> Case {
        let Self { dtype, wide_type, transposes, .. } = self;
        let form = String::from_iter(transposes.map(|it| if it { 'T' } else { 'N' }));
        let case = Case::new(format!("{dtype} {} {form}", label(&self.sizes)), inputs)
            .with("transpose_a", transposes[A])
            .with("transpose_b", transposes[B])
            .with(type_option, wide_type.name());
        case.tagged(if wide_type == dtype { "" } else { "to f32" }).tagged(if self.accumulates {
            "accumulating"
        } else {
            ""
        })
    }

    fn forward(self, bias_type: Option<DType>) -> Case {
        let columns = self.sizes[1];
        let inputs = move |rng: &mut Rng| {
            let [a, b] = self.factors(rng).map(Some);
            let bias = bias_type.map(|dtype| noise(dtype, &[columns], rng));
            [a, b, bias, self.prior(&self.with_rows_of(columns), rng)]
        };
        self.case("out_type", inputs).tagged(if bias_type.is_some() { "bias" } else { "" })
    }

    fn backward(self) -> Case {
        let columns = self.sizes[1];
        self.case("grad_type", move |rng| {
            let [a, b] = self.factors(rng);
            let priors = [b.layout().shape(), &[columns]].map(|shape| self.prior(shape, rng));
            let [of_b, of_bias] = priors;
            let grad_out = noise(self.dtype, &self.with_rows_of(columns), rng);
            [Some(a), Some(b), Some(grad_out), of_b, of_bias]
        })
    }

    /// The layers of GPT-2 124M, which keeps its weights as [K, N], and its output layer.
    fn of_gpt2(device: &DeviceInfo) -> [Self; 4] {
        let on_cpu = device.kind == BackendKind::Cpu;
        let (dtype, rows) = if on_cpu { (F32, 256) } else { (BF16, 16_384) };
        [
            shape(dtype, "NN", [rows, 2304, 768]),
            shape(dtype, "NN", [rows, 3072, 768]),
            shape(dtype, "NN", [rows, 768, 3072]),
            shape(dtype, "NT", [rows.min(4096), 50_304, 768]),
        ]
    }

    fn awkward(device: &DeviceInfo) -> [Self; 6] {
        let rows = scaled(device, 4096);
        [
            [rows, 1024, 1024],
            [rows, 1023, 1024],
            [rows, 1024, 1023],
            [rows / 4, 50_257, 768],
            [rows / 4, 1023, 513],
            [8, 4096, 4096],
        ]
        .map(|sizes| shape(F16, "NT", sizes))
    }

    fn operations(&self) -> usize {
        2 * self.sizes.iter().product::<usize>()
    }

    fn on_grid(point: &mut Point) -> Self {
        let most = point.most_elements().isqrt().min(2048);
        let sizes = [point.size(1..=most), point.size(32..=most), point.size(32..=most)];
        shape(point.pick(DType::FLOATS), point.pick(&["NN", "NT", "TN"]), sizes)
    }
}

fn noise(dtype: DType, shape: &[usize], rng: &mut Rng) -> HostTensor {
    HostTensor::repeating_normal(dtype, shape, 1.0, rng)
}

impl Checked for ForwardOp {
    fn cases() -> Vec<Case> {
        let mut cases = vec![
            shape(F32, "NN", [0, 3, 4]).forward(None),
            shape(F16, "NT", [3, 8, 0]).accumulating().forward(Some(F16)),
            shape(F32, "NN", [6, 19, 5]).in_batches(2).accumulating().forward(Some(F32)),
            shape(F32, "TT", [7, 1, 33]).forward(None),
            shape(BF16, "NT", [9, 136, 72]).forward(Some(F32)),
            shape(F16, "TN", [72, 24, 9]).widened().accumulating().forward(None),
        ];
        let mut real = vec![
            shape(BF16, "NN", [300, 768, 768]).in_batches(3).forward(Some(BF16)),
            shape(BF16, "NN", [129, 264, 136]).widened().forward(Some(BF16)),
            shape(F16, "NN", [257, 520, 264]).accumulating().forward(Some(F16)),
            shape(BF16, "NT", [33, 50_257, 64]).forward(Some(BF16)),
            // A GPU's library gets padded copies of these, and of the last two in several panels.
            shape(F16, "NN", [2055, 1285, 771]).accumulating().forward(Some(F16)),
            shape(BF16, "TT", [2055, 1280, 771]).forward(Some(F32)),
            shape(BF16, "NT", [1024, 20_011, 520]).forward(Some(BF16)),
            shape(F16, "TN", [9001, 1027, 1030]).widened().accumulating().forward(Some(F32)),
            // And this in slabs of its sum.
            shape(BF16, "TT", [643, 901, 20_011]).accumulating().forward(Some(F32)),
            shape(BF16, "TN", [64, 72, 40_000]).forward(None),
            shape(F32, "NT", [1, 1000, 1025]).forward(Some(F32)),
            shape(F16, "NN", [70_000, 8, 8]).forward(None),
        ];
        for (dtype, form) in [(F32, "NN"), (F32, "TT"), (BF16, "TT"), (F16, "TT"), (F16, "NT")] {
            real.push(shape(dtype, form, [272, 264, 264]).forward(None));
            real.push(shape(dtype, form, [265, 257, 259]).forward(Some(dtype)));
        }
        cases.extend(real.into_iter().map(|case| case.sized(Size::Real)));
        let in_two_bands = shape(F16, "NN", [2700, 776, 22_003]).accumulating().forward(None);
        cases.push(in_two_bands.sized(Size::Huge));
        let huge = shape(BF16, "NT", [64, 65_536, 64]).forward(None).repeating(&[A], 64, 33_000);
        cases.push(huge.tagged("on 33000 rows").sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let with_bias = |it: Shape| {
            it.forward((!it.transposes[B]).then_some(it.dtype)).multiplying(it.operations())
        };
        Shape::of_gpt2(device).map(with_bias).into()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        Shape::awkward(device).map(|it| it.forward(None).multiplying(it.operations())).into()
    }

    fn grid_case(point: &mut Point) -> Case {
        Shape::on_grid(point).forward(None)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let Problem { rows, columns, depth, transposes, .. } = *problem;
        let [a, b] = [A, B].map(|slot| matrix(inputs, slot, transposes[slot]));
        let out = Expected::new([rows, columns, depth], |[m, n]| {
            let sum = reference::out(&a, &b, depth, [m, n]);
            sum.plus(addend(inputs, BIAS, n)).plus(addend(inputs, PRIOR, m * columns + n))
        });
        Box::new(move |outputs| out.judge("out", required(outputs, OUT)))
    }
}

impl Checked for BackwardOp {
    fn cases() -> Vec<Case> {
        let mut cases = vec![
            shape(F32, "NN", [0, 3, 4]).accumulating().backward(),
            shape(F16, "NT", [3, 0, 2]).backward(),
            shape(F32, "NN", [6, 19, 5]).in_batches(2).backward(),
            shape(F32, "TT", [7, 2, 9]).backward().without(GRAD_BIAS),
            shape(F16, "TN", [8, 8, 8]).backward().without(GRAD_B),
            shape(BF16, "NT", [9, 24, 16]).widened().accumulating().backward().without(GRAD_A),
        ];
        let real = [
            shape(BF16, "NN", [1024, 384, 128]).in_batches(4).widened().backward(),
            shape(F16, "NT", [520, 1032, 264]).widened().accumulating().backward(),
            shape(BF16, "TT", [136, 72, 200]).accumulating().backward(),
            shape(F32, "NN", [301, 259, 267]).accumulating().backward(),
            shape(F16, "NT", [2055, 1285, 1027]).widened().accumulating().backward(),
            shape(BF16, "NN", [70_001, 40, 24]).widened().backward(),
        ];
        cases.extend(real.map(|case| case.sized(Size::Real)));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let [first, others @ ..] = Shape::of_gpt2(device)
            .map(|it| it.widened().backward().multiplying(2 * it.operations()));
        [first.tagged("bias")].into_iter().chain(others.map(|it| it.without(GRAD_BIAS))).collect()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        Shape::awkward(device)
            .map(|it| it.widened().backward().multiplying(2 * it.operations()))
            .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        Shape::on_grid(point).widened().backward()
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let Problem { rows, columns, depth, transposes, .. } = *problem;
        let [a, b] = [A, B].map(|slot| matrix(inputs, slot, transposes[slot]));
        let grad = matrix(inputs, GRAD_OUT, false);
        // A gradient is stored as its factor is.
        let stored =
            |slot: usize, [i, j]: [usize; 2]| if transposes[slot] { [j, i] } else { [i, j] };
        let ([a_rows, a_len], [b_rows, b_len]) =
            (stored(A, [rows, depth]), stored(B, [depth, columns]));

        let of_a = Expected::new([a_rows, a_len, columns], |at| {
            reference::grad_a(&b, &grad, columns, stored(A, at))
        });
        let of_b = Expected::new([b_rows, b_len, rows], |at| {
            let prior = addend(inputs, PRIOR_GRAD_B, at[0] * b_len + at[1]);
            reference::grad_b(&a, &grad, rows, stored(B, at)).plus(prior)
        });
        let of_bias = Expected::new([1, columns, rows], |[_, n]| {
            reference::grad_bias(&grad, rows, n).plus(addend(inputs, PRIOR_GRAD_BIAS, n))
        });
        let all =
            [(GRAD_A, "grad_a", of_a), (GRAD_B, "grad_b", of_b), (GRAD_BIAS, "grad_bias", of_bias)];
        Box::new(move |outputs| {
            all.iter().try_for_each(|(slot, name, expected)| {
                outputs[*slot].as_ref().map_or(Ok(()), |got| expected.judge(name, got))
            })
        })
    }
}

fn matrix(inputs: &[Option<HostTensor>], slot: usize, is_transposed: bool) -> impl Matrix {
    let tensor = required(inputs, slot);
    let len = tensor.layout().row_len();
    move |i, j| tensor.value(if is_transposed { j * len + i } else { i * len + j })
}

fn addend(inputs: &[Option<HostTensor>], slot: usize, at: usize) -> f64 {
    inputs[slot].as_ref().map_or(0.0, |tensor| tensor.value(at))
}

/// Every `step`th element of an output.
struct Expected {
    step: usize,
    sums: Vec<Sum>,
}

impl Expected {
    fn new([rows, columns, depth]: [usize; 3], element: impl Fn([usize; 2]) -> Sum) -> Self {
        // A step that shares no factor with a row's length meets every column.
        let is_coprime = |step: &usize| {
            !(2..=*step).any(|it| step.is_multiple_of(it) && columns.is_multiple_of(it))
        };
        let least = (rows * columns * depth).div_ceil(MOST_TERMS).max(1);
        let step = (least..).find(is_coprime).expect("there are primes");
        let places = (0..rows * columns).step_by(step);
        Self { step, sums: places.map(|at| element([at / columns, at % columns])).collect() }
    }

    fn judge(&self, name: &str, got: &HostTensor) -> Result<(), String> {
        let layout = got.layout();
        let sample: Vec<_> = (0..layout.len()).step_by(self.step).map(|at| got.value(at)).collect();
        let expected: Vec<_> = self.sums.iter().map(|sum| sum.value).collect();
        let (name, row_len) = match self.step {
            1 => (name.into(), layout.row_len()),
            step => (format!("{name}[::{step}]"), sample.len()),
        };
        compare_values(&name, &sample, (layout.dtype(), row_len), &expected, |at| {
            let Sum { magnitude, terms, .. } = self.sums[at];
            let absolute = TOLERANCE * (8.0 + (terms as f64).sqrt()) * magnitude;
            Tolerance { relative: 0.0, absolute }
        })
    }
}
