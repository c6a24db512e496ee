//! What the op is checked and timed on.

use super::*;
use crate::backend::DeviceInfo;
use crate::layout::DType::{BF16, F16, F32, I32, I64, U32};
use crate::ops::common::testing::{Case, Checked, HostTensor, Judge, Point, Rng, Size};
use crate::ops::common::weights::WeightFormat::{self, Q4_0, Q4K, Q6K, Q8_0};
use crate::ops::common::weights::reference::random;

/// A case's tensors. Each word of `extras` adds one, or changes one.
#[derive(Clone, Copy)]
struct Shape {
    format: WeightFormat,
    x_type: DType,
    /// M, N and K.
    sizes: [usize; 3],
    /// E and k.
    experts: Option<[usize; 2]>,
    extras: &'static str,
}

fn dense(format: WeightFormat, x_type: DType, sizes: [usize; 3], extras: &'static str) -> Shape {
    Shape { format, x_type, sizes, experts: None, extras }
}

impl Shape {
    fn routed(self, experts: usize, chosen: usize) -> Self {
        Self { experts: Some([experts, chosen]), ..self }
    }

    fn has(&self, word: &str) -> bool {
        self.extras.split(' ').any(|it| it == word)
    }

    /// A GPU gives misaligned weights and norms to its baseline, so here they stay aligned.
    fn raw(self) -> Case {
        self.anywhere().aligning(&[WEIGHT, GATE, NORM_WEIGHT, NORM_BIAS])
    }

    fn packed(self) -> Case {
        self.raw().packing(self.format, &[WEIGHT, GATE])
    }

    /// Here those are checked at odd addresses too.
    fn anywhere(self) -> Case {
        let Self { format, x_type, sizes: [tokens, rows, columns], extras, .. } = self;
        let experts =
            self.experts.map_or(String::new(), |[all, chosen]| format!(" {chosen} of {all}"));
        let name = format!("{format} {x_type} M={tokens} N={rows} K={columns}{experts}");
        let mut case = Case::new(name, move |rng| self.inputs(rng))
            .tagged(extras)
            .with("weight_format", format.name());
        for (word, option, value) in [
            ("geglu", "glu", "geglu".into()),
            ("oai", "glu", "swiglu-oai".into()),
            ("oai", "limit", Value::Float(1.5)),
            ("gelu", "gelu", "exact".into()),
            ("gelu-tanh", "gelu", "tanh".into()),
            ("scale", "scale", Value::Float(-0.22)),
            ("wide-y", "out_type", "f32".into()),
            ("layer", "norm", "layer".into()),
        ] {
            case = if self.has(word) { case.with(option, value) } else { case };
        }
        case
    }

    /// The floor counts the experts that are used, once each.
    fn timed(self, is_packed: bool) -> Case {
        let (Self { sizes: [tokens, rows, columns], .. }, [experts, chosen]) =
            (self, self.experts.unwrap_or([1, 1]));
        let matrix = rows * self.format.row_bytes(columns).expect("it has whole blocks");
        let weights = experts.min(tokens * chosen) * matrix * if self.has("gate") { 2 } else { 1 };
        let x = tokens * columns * if self.has("per-slot") { chosen } else { 1 };
        let y = tokens * rows * if self.has("summed") { 1 } else { chosen } * self.x_type.size();
        let read = weights + x * self.x_type.size() + if self.has("residual") { y } else { 0 };
        if is_packed { self.packed() } else { self.raw() }.moving(read, y)
    }

    fn inputs(&self, rng: &mut Rng) -> [Option<HostTensor>; Y] {
        let Self { format, x_type, sizes: [tokens, rows, columns], .. } = *self;
        let [experts, chosen] = self.experts.unwrap_or([1, 1]);
        let if_routed =
            |is_so: bool, size: usize| (is_so && self.experts.is_some()).then_some(size);
        let shape = |axes: [Option<usize>; 3]| axes.into_iter().flatten().collect::<Vec<_>>();
        let x_shape = shape([Some(tokens), if_routed(self.has("per-slot"), chosen), Some(columns)]);
        let y_shape = shape([Some(tokens), if_routed(!self.has("summed"), chosen), Some(rows)]);
        let matrix = shape([if_routed(true, experts), Some(rows), Some(columns)]);
        let of_rows = &matrix[..matrix.len() - 1];

        let (spread, small) = match () {
            () if self.has("large") => (1e4, 1e-4),
            () if self.has("subnormal-x") => (1e-38, 1e20),
            () if self.has("subnormal-weights") => (1e20, 1e-37),
            () if self.has("faint") => (1e-18, 1e-18),
            () => (1.0, 1.0),
        };
        let mut x = HostTensor::repeating_normal(x_type, &x_shape, spread, rng);
        if self.has("offset") || self.has("spoilt") {
            let change = |(at, value): (usize, f64)| match at / columns {
                _ if self.has("offset") => value as f32 + 1e5,
                1 if at % columns == 5 => f32::NAN,
                2 => 0.0,
                _ => value as f32,
            };
            x = HostTensor::new(x_type, &x_shape, x.values().into_iter().enumerate().map(change));
        }
        let [weight, gate] = [true, self.has("gate")].map(|is_there| {
            is_there.then(|| random(format, &matrix, small / (columns as f32).sqrt(), rng))
        });
        let side_type = if rows % 2 == 0 { x_type } else { F32 };
        let mut side = |is_there: bool, dtype, shape: &[usize]| {
            is_there.then(|| HostTensor::repeating_normal(dtype, shape, 1.0, rng))
        };
        [
            Some(x),
            weight,
            side(self.has("bias"), side_type, of_rows),
            gate,
            side(self.has("bias") && self.has("gate"), x_type, of_rows),
            side(self.has("residual"), if self.has("wide-y") { F32 } else { x_type }, &y_shape),
            self.experts.map(|_| self.ids()),
            side(self.has("summed"), F32, &[tokens, chosen]),
            side(self.has("rms") || self.has("layer"), side_type, &[columns]),
            side(self.has("layer"), x_type, &[columns]),
        ]
    }

    /// Each round of as many slots as experts uses them all, in another order. `skewed` sends half of
    /// the slots to one expert instead, and `strays` some to none.
    fn ids(&self) -> HostTensor {
        let ([experts, chosen], tokens) = (self.experts.unwrap_or_default(), self.sizes[0]);
        let (mut rng, mut deck) = (Rng::new(tokens as u64), Vec::new());
        let id = |slot: usize| {
            if deck.is_empty() {
                deck = (0..experts.max(1) as i64).collect();
            }
            match deck.swap_remove(rng.below(deck.len())) {
                _ if self.has("strays") && slot % 3 == 1 => {
                    [-1, experts as i64, i32::MAX.into()][slot / 3 % 3]
                }
                _ if self.has("skewed") && slot.is_multiple_of(2) => 1,
                id => id,
            }
        };
        HostTensor::integers(
            [I32, I64, U32][tokens % 3],
            &[tokens, chosen],
            (0..tokens * chosen).map(id),
        )
    }
}

/// Each format's kernels, on ragged sizes and with each fusion in turn.
fn of_each_format() -> impl Iterator<Item = Case> {
    const FUSIONS: [&str; 7] = [
        "",
        "gate bias",
        "rms residual",
        "gate geglu layer scale",
        "bias gelu-tanh wide-y",
        "gate oai bias residual",
        "gelu bias",
    ];
    WeightFormat::ALL.into_iter().enumerate().flat_map(|(turn, format)| {
        let (unit, own_type) =
            (format.block().0.max(8), Some(format.dtype()).filter(|_| !format.has_blocks()));
        let shape = move |at: usize, tokens, rows, columns: usize| {
            let x_type = own_type.filter(|_| at == 0).unwrap_or(DType::FLOATS[(turn + at) % 3]);
            dense(
                format,
                x_type,
                [tokens, rows, columns.next_multiple_of(unit)],
                FUSIONS[(3 * turn + at) % 7],
            )
        };
        [
            shape(0, 1, 18, 2080).raw(),
            shape(1, 1 + turn % 8, 27, 280).packed(),
            shape(2, 1, 2600, 5000).packed().sized(Size::Real),
            shape(0, 70, 141, 1100).packed().sized(Size::Real),
            shape(2, 19, 260, 4400).raw().sized(Size::Real),
            shape(1, 2, 5, 90).anywhere().sized(if turn % 4 == 0 {
                Size::Small
            } else {
                Size::Real
            }),
        ]
    })
}

fn with_experts() -> Vec<Case> {
    let bf16 = WeightFormat::BF16;
    vec![
        dense(Q4_0, F32, [1, 9, 64], "gate bias rms strays").routed(5, 4).packed(),
        dense(Q8_0, BF16, [1, 20, 96], "per-slot summed residual bias scale strays")
            .routed(5, 4)
            .packed(),
        dense(bf16, BF16, [3, 6, 40], "gate summed strays").routed(3, 2).raw(),
        dense(Q4K, F32, [5, 4, 256], "per-slot residual strays skewed").routed(2, 4).raw(),
        dense(WeightFormat::F32, F16, [2, 3, 16], "per-slot summed layer gelu").routed(4, 2).raw(),
        dense(Q4_0, F32, [2, 3, 32], "bias residual").routed(0, 2).raw(),
        dense(Q4_0, F32, [2, 3, 32], "summed residual").routed(3, 0).raw(),
        dense(Q8_0, F32, [1, 12, 32], "per-slot summed").routed(40, 32).packed().sized(Size::Real),
        dense(Q8_0, F32, [1, 12, 32], "per-slot summed").routed(40, 33).packed().sized(Size::Real),
        dense(Q4K, BF16, [100, 70, 512], "gate rms skewed strays")
            .routed(7, 3)
            .packed()
            .sized(Size::Real),
        // With so many tokens a block has a whole row of y, and more weights than it can hold.
        dense(Q4K, BF16, [140, 71, 4096], "per-slot summed strays")
            .routed(5, 4)
            .packed()
            .sized(Size::Real),
        dense(Q6K, BF16, [100, 70, 768], "per-slot summed residual skewed")
            .routed(16, 4)
            .raw()
            .sized(Size::Real),
        dense(bf16, BF16, [700, 16, 64], "gate bias summed")
            .routed(4096, 8)
            .raw()
            .sized(Size::Real),
        dense(WeightFormat::F16, F16, [100, 45, 200], "per-slot summed skewed strays")
            .routed(4, 2)
            .raw()
            .sized(Size::Real),
        dense(bf16, BF16, [3, 4, 64], "").routed(4097, 2).raw().sized(Size::Real),
    ]
}

impl Checked for GemvOp {
    fn cases() -> Vec<Case> {
        let (f32, bf16) = (WeightFormat::F32, WeightFormat::BF16);
        let edges = [
            dense(f32, F32, [0, 4, 8], "").raw(),
            dense(f32, F32, [2, 0, 8], "bias").raw(),
            dense(f32, F32, [2, 3, 0], "bias gate residual layer").raw(),
            dense(f32, BF16, [1, 1, 8], "bias").raw(),
            dense(bf16, F32, [3, 7, 37], "layer bias").raw(),
            dense(bf16, F16, [2, 5, 2099], "gate bias summed strays").routed(3, 2).anywhere(),
            dense(f32, F32, [2, 4, 200], "layer offset").raw(),
            dense(Q8_0, F32, [4, 8, 64], "spoilt gate").packed(),
            dense(bf16, BF16, [4, 8, 64], "spoilt rms").raw(),
            dense(Q4_0, F32, [9, 8, 64], "large").packed(),
            dense(Q4K, BF16, [3, 60, 4352], "spoilt rms residual").packed(),
        ];
        // On both sides of what a block's shared memory holds, and with many rows or tokens.
        let large = [
            dense(f32, F32, [1, 9, 11_296], "rms").raw(),
            dense(f32, F32, [1, 9, 11_304], "layer").raw(),
            dense(bf16, BF16, [1, 9, 22_592], "gate").raw(),
            dense(bf16, BF16, [1, 9, 22_600], "").raw(),
            dense(Q4_0, BF16, [1, 9, 34_912], "rms").packed(),
            dense(Q4_0, BF16, [1, 9, 34_944], "").packed(),
            dense(Q6K, F32, [2, 300, 32_768], "rms residual").packed(),
            dense(bf16, BF16, [1, 64, 65_536], "wide-y").raw(),
            dense(bf16, BF16, [1, 32, 1 << 20], "wide-y").raw(),
            dense(f32, F32, [1, 4, (1 << 20) + 8], "layer").raw(),
            dense(Q8_0, BF16, [1, 600_001, 32], "bias wide-y").packed(),
            dense(Q4_0, BF16, [1, 200_000, 32], "bias residual").packed(),
            dense(Q4K, BF16, [2, 2000, 14_336], "gate bias rms").packed(),
            dense(Q4K, F16, [1, 14_336, 4096], "gate rms").packed(),
            dense(Q4K, BF16, [300, 200, 1024], "gate rms bias residual").packed(),
            dense(bf16, BF16, [200, 131, 136], "bias residual gelu").raw(),
            dense(Q4_0, F16, [200, 70, 160], "gate bias strays skewed residual").routed(3, 2).raw(),
            dense(Q8_0, F16, [200, 70, 96], "gate summed strays").routed(2, 2).packed(),
            dense(bf16, F32, [115, 150, 4097], "gate bias").raw(),
            dense(f32, F32, [50, 4, 1 << 16], "").raw(),
            dense(f32, F32, [50, 37, 0], "bias").raw(),
            dense(bf16, BF16, [71, 150, 778], "gate rms bias").raw(),
            dense(bf16, BF16, [20, 40, 64], "subnormal-x wide-y").raw(),
            dense(bf16, BF16, [20, 40, 64], "subnormal-weights wide-y").raw(),
            dense(bf16, BF16, [20, 40, 64], "faint wide-y").raw(),
            dense(bf16, BF16, [70_000, 6, 16], "residual").raw(),
        ];
        let huge = dense(Q8_0, BF16, [1, 127_000, 32_000], "").timed(false).sized(Size::Huge);
        of_each_format()
            .chain(with_experts())
            .chain(edges)
            .chain(large.map(|it| it.sized(Size::Real)))
            .chain([huge])
            .collect()
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let (is_cpu, bf16) = (device.level.is_some(), WeightFormat::BF16);
        let x_type = if is_cpu { F32 } else { BF16 };
        let llama = |format, tokens| dense(format, x_type, [tokens, 14_336, 4096], "gate");
        let mut cases = Vec::new();
        for format in [bf16, Q8_0, Q4_0, Q4K, Q6K] {
            cases.extend([true, false].map(|is_packed| llama(format, 1).timed(is_packed)));
        }
        cases.extend(
            [4, 8, if is_cpu { 64 } else { 512 }].map(|tokens| llama(Q4K, tokens).timed(true)),
        );
        // A prompt with fewer rows, where the choice of tiles is closer.
        let prompt = [if is_cpu { 64 } else { 512 }, 4096, 4096];
        cases.push(dense(Q4K, x_type, prompt, "residual").timed(true));
        if is_cpu {
            cases.extend([bf16, Q8_0, Q4_0, Q6K].map(|format| llama(format, 64).timed(true)));
            cases.push(Shape { x_type: BF16, ..llama(bf16, 64) }.timed(true));
        }
        // A layer of Qwen3-30B-A3B's experts is these two calls.
        for tokens in [1, 32, if is_cpu { 256 } else { 2048 }] {
            let up = dense(Q4K, x_type, [tokens, 768, 2048], "gate").routed(128, 8);
            let down = dense(Q4K, x_type, [tokens, 2048, 768], "per-slot summed").routed(128, 8);
            cases.extend(
                [(up, true), (up, false), (down, true), (down, false)]
                    .map(|(it, is_packed)| it.timed(is_packed)),
            );
        }
        cases
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let x_type = if device.level.is_some() { F32 } else { F16 };
        let floats = WeightFormat::of_floats(x_type).expect("it is a float");
        let plain = |format, sizes| dense(format, x_type, sizes, "").timed(true);
        let mut cases = vec![plain(Q4K, [1, 4096, 4096])];
        // The other matrices of a layer of Llama 3 8B.
        cases.extend(
            [
                (Q4K, [6144, 4096], "rms"),
                (Q4K, [4096, 14_336], "residual"),
                (Q6K, [4096, 14_336], "residual"),
            ]
            .map(|(format, [rows, columns], extras)| {
                dense(format, x_type, [1, rows, columns], extras).timed(true)
            }),
        );
        for format in [Q4K, floats] {
            cases.extend([1, 2, 3, 5, 8, 9, 17].map(|tokens| plain(format, [tokens, 8192, 4096])));
        }
        cases.extend(
            [[1, 4097, 4096], [1, 4096, 4095], [1, 32, 1 << 20]].map(|it| plain(floats, it)),
        );
        if device.level.is_some() {
            let narrow = |tokens| dense(WeightFormat::BF16, BF16, [tokens, 8192, 4096], "");
            cases.extend([4, 8, 12, 24].map(|tokens| narrow(tokens).timed(true)));
        }
        // The experts of gpt-oss-20b.
        for tokens in [1, 4, 32] {
            let expert = |extras| {
                dense(WeightFormat::Mxfp4, x_type, [tokens, 2880, 2880], extras).routed(32, 4)
            };
            cases
                .extend(["gate oai bias", "per-slot summed bias"].map(|it| expert(it).timed(true)));
        }
        cases
    }

    fn grid_case(point: &mut Point) -> Case {
        let format = point.pick(&[
            WeightFormat::BF16,
            WeightFormat::BF16,
            WeightFormat::F32,
            Q8_0,
            Q4_0,
            Q4K,
            Q4K,
            Q6K,
        ]);
        let x_type = if format == WeightFormat::F32 { F32 } else { BF16 };
        let columns = point.size(256..=16_384).next_multiple_of(256);
        let experts = point.pick(&[None, None, Some([8, 2]), Some([64, 8])]);
        let [all, chosen] = experts.unwrap_or([1, 1]);
        let most = point.most_elements().max(1 << 22);
        let rows = point.size(64..=(most / (all * columns)).min(65_536));
        let tokens = point.size(1..=(16 * most / (chosen * rows * columns)).min(512));
        let extras = point.pick(match experts {
            None => &["gate rms", "residual", "rms"],
            _ => &["gate", "gate", "per-slot summed"],
        });
        Shape { experts, ..dense(format, x_type, [tokens, rows, columns], extras) }
            .timed(format.has_blocks())
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        super::judge::judge(problem, inputs)
    }
}
