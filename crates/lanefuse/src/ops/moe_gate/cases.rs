//! What the op is checked and timed on.

use super::{LOGITS, MoeGateOp, Problem, Scoring, judge};
use crate::backend::DeviceInfo;
use crate::layout::DType::{self, BF16, F16, F32, I32, I64};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Rng, Size, label, scaled,
};

const RANDOM: &[Pattern] = &[Pattern::Around(0.0)];

/// A router's settings.
#[derive(Clone, Copy)]
struct Router {
    experts: usize,
    k: usize,
    scoring: Scoring,
    bias: Option<Bias>,
    groups: (usize, usize),
    is_renormalized: bool,
    scale: f32,
}

#[derive(Clone, Copy)]
enum Bias {
    /// Close together around this, as in real models.
    Near(f32),
    /// Which leaves ties as they are.
    Equal,
    Unruly,
}

const fn plain(experts: usize, k: usize) -> Router {
    let scoring = Scoring::Softmax;
    Router { experts, k, scoring, bias: None, groups: (1, 1), is_renormalized: false, scale: 1.0 }
}

const DEEPSEEK_V3: Router = Router {
    groups: (8, 4),
    scale: 2.5,
    ..plain(256, 8).sigmoid().biased(Bias::Near(7.0)).renormalized()
};
const DEEPSEEK_V2: Router = Router { groups: (8, 3), scale: 16.0, ..plain(160, 6) };
const KIMI_K2: Router =
    Router { scale: 2.827, ..plain(384, 8).sigmoid().biased(Bias::Near(35.0)).renormalized() };
const QWEN3_NEXT: Router = plain(512, 10).renormalized();
const GRANITE: Router = plain(32, 8).renormalized();

impl Router {
    const fn sigmoid(self) -> Self {
        Self { scoring: Scoring::Sigmoid, ..self }
    }

    const fn biased(self, bias: Bias) -> Self {
        Self { bias: Some(bias), ..self }
    }

    const fn renormalized(self) -> Self {
        Self { is_renormalized: true, ..self }
    }

    const fn grouped(self, groups: usize, kept: usize) -> Self {
        Self { groups: (groups, kept), ..self }
    }

    fn bias(&self, rng: &mut Rng) -> Option<HostTensor> {
        let bias = self.bias?;
        let value = |_| match bias {
            Bias::Near(centre) => centre + 0.1 * rng.normal(),
            Bias::Equal => -2.0,
            Bias::Unruly => rng.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, 1e30]),
        };
        Some(HostTensor::new(F32, &[self.experts], (0..self.experts).map(value)))
    }

    fn on(self, patterns: &'static [Pattern], dtype: DType, leading: &[usize]) -> Case {
        self.padded(patterns, dtype, leading, usize::MAX, None)
    }

    /// Only `distinct` positions of the first axis are made on the host.
    fn padded(
        self,
        patterns: &'static [Pattern],
        dtype: DType,
        leading: &[usize],
        distinct: usize,
        live_rows: Option<(DType, i64)>,
    ) -> Case {
        let (mut shape, (groups, kept)) = ([leading, &[self.experts]].concat(), self.groups);
        let name = format!("{dtype} {} k={} {}", label(&shape), self.k, self.scoring.name());
        let tokens = shape[0];
        shape[0] = tokens.min(distinct);
        let case = Case::new(name, move |rng| {
            let live_rows = live_rows.map(|(dtype, rows)| HostTensor::integers(dtype, &[], [rows]));
            [Some(Pattern::tensor(patterns, dtype, &shape, rng)), self.bias(rng), live_rows]
        });
        (case.repeating(&[LOGITS], distinct, tokens))
            .tagged(if self.bias.is_some() { "bias" } else { "" })
            .tagged(&if groups > 1 { format!("groups={kept}/{groups}") } else { String::new() })
            .tagged(&live_rows.map_or(String::new(), |(_, rows)| format!("live={rows}")))
            .with("k", self.k)
            .with("scoring", self.scoring.name())
            .with("renormalize", self.is_renormalized)
            .with("scale", self.scale)
            .with("groups", groups)
            .with("topk_groups", kept)
    }

    /// A token of each pattern.
    fn mixed(self, dtype: DType) -> Case {
        self.on(&Pattern::ALL, dtype, &[Pattern::ALL.len()])
    }

    /// Many random tokens, made on the device out of fewer.
    fn repeated(self, dtype: DType, tokens: usize) -> Case {
        self.padded(RANDOM, dtype, &[tokens], 1024, None)
    }
}

/// Both sides of each kernel's limits, with the options taken in turn.
fn edges() -> impl Iterator<Item = Case> {
    let plains =
        [(1, 1), (7, 7), (33, 9), (48, 8), (60, 4), (65, 1), (128, 32), (129, 8), (192, 33)];
    let plains = plains.into_iter().chain([(257, 8), (385, 2), (513, 8), (1024, 32), (1025, 3)]);
    let grouped = [(8, 2, 8, 2), (60, 8, 3, 2), (64, 8, 8, 1), (90, 9, 9, 4), (128, 8, 4, 3)];
    let grouped = grouped.into_iter().chain([(96, 6, 32, 2), (99, 6, 33, 5), (384, 8, 2, 1)]);
    let grouped =
        grouped.chain([(512, 8, 16, 4), (1024, 32, 4, 2), (1020, 8, 3, 1), (256, 8, 256, 9)]);
    let routers = (plains.map(|(experts, k)| plain(experts, k)))
        .chain(grouped.map(|(experts, k, groups, kept)| plain(experts, k).grouped(groups, kept)));
    routers.enumerate().map(|(turn, router)| {
        let biases = [None, Some(Bias::Near(0.0)), Some(Bias::Equal), None, Some(Bias::Unruly)];
        let (scoring, bias) = (Scoring::ALL[turn % 2], biases[turn % 5]);
        Router { scoring, bias, is_renormalized: turn % 4 < 2, ..router }
            .mixed(DType::FLOATS[turn % 3])
            .with("index_type", DType::INDICES[turn / 3 % 3].name())
    })
}

impl Checked for MoeGateOp {
    fn cases() -> Vec<Case> {
        let models = [DEEPSEEK_V3, DEEPSEEK_V2, KIMI_K2, QWEN3_NEXT, GRANITE];
        let padded =
            |live_rows| GRANITE.padded(&Pattern::ALL, F32, &[2, 5], usize::MAX, Some(live_rows));
        let mut cases = vec![
            GRANITE.on(RANDOM, F32, &[0]),
            GRANITE.on(RANDOM, F16, &[]).with("shared_experts", 40),
            DEEPSEEK_V2.on(RANDOM, BF16, &[2, 3, 1, 2, 2]).with("scale", -0.5),
            DEEPSEEK_V3.biased(Bias::Equal).mixed(F16).with("shared_experts", 1),
            plain(128, 8).grouped(8, 8).mixed(BF16),
            padded((I32, 7)).with("shared_experts", 2).with("index_type", "i64"),
            padded((I32, -1)).with("index_type", "u32"),
            padded((I64, 1 << 32)),
        ];
        cases.extend(models.map(|model| model.mixed(F32)));
        cases.extend(edges());

        let real = models.map(|model| model.on(RANDOM, BF16, &[2049])).into_iter().chain([
            plain(9, 2).on(&Pattern::ALL, F16, &[70_000]),
            plain(40_000, 3000).grouped(2000, 500).biased(Bias::Equal).sigmoid().on(
                RANDOM,
                BF16,
                &[2],
            ),
            plain(100_003, 8).mixed(F32),
        ]);
        cases.extend(real.map(|case| case.sized(Size::Real)));
        cases.push(DEEPSEEK_V3.repeated(BF16, (1 << 23) + 1024).sized(Size::Huge));
        cases
    }

    fn benchmarks(_: &DeviceInfo) -> Vec<Case> {
        let sizes =
            |router: Router| [1, 128, 2048, 16_384].map(|tokens| router.repeated(F32, tokens));
        let ends = |router: Router| [1, 16_384].map(|tokens| router.repeated(BF16, tokens));
        let targets = [plain(48, 8), plain(128, 8), DEEPSEEK_V3].into_iter().flat_map(sizes);
        targets
            .chain(
                [DEEPSEEK_V2, KIMI_K2, QWEN3_NEXT, DEEPSEEK_V3.grouped(64, 8)]
                    .into_iter()
                    .flat_map(ends),
            )
            .collect()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let tokens = scaled(device, 16_384);
        let mut cases: Vec<_> =
            [(128, 8), (127, 8), (129, 8), (128, 1), (128, 9), (128, 32), (1024, 8)]
                .map(|(experts, k)| plain(experts, k).repeated(F16, tokens))
                .into();
        cases.extend([8, 512].map(|tokens| plain(128, 8).repeated(F16, tokens)));
        cases
    }

    fn grid_case(point: &mut Point) -> Case {
        let (groups, kept) =
            point.pick(&[(1, 1), (1, 1), (1, 1), (8, 4), (8, 3), (4, 2), (6, 2), (32, 8)]);
        let experts = groups * point.size(16usize.div_ceil(groups).max(4)..=1024 / groups);
        let k = point.pick(&[1, 2, 4, 6, 8, 8, 8, 10, 16]).min(experts / groups * kept);
        let router = plain(experts, k).grouped(groups, kept).renormalized();
        let router = point.pick(&[router, router.sigmoid().biased(Bias::Near(7.0))]);
        let (dtype, tokens) = (point.pick(DType::FLOATS), point.rows(experts));
        router.padded(RANDOM, dtype, &[tokens], Case::distinct_rows(experts), None)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        judge::judge(problem, inputs)
    }
}
