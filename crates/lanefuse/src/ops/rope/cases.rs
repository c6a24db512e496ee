//! What the ops are checked and timed on.

use super::cache_write::{self, K, K_CACHE, NEW_K_CACHE, NEW_Q, NEW_V_CACHE, Q, V, V_CACHE};
use super::reference::{self, Expected};
use super::{CacheWriteOp, Problem, RopeOp, rotate};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32, I32, I64, U32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, compare, label, required, scaled,
};

const HEADS: &[Pattern] =
    &[Pattern::Around(0.0), Pattern::Around(0.0), Pattern::One(f32::NAN), Pattern::Around(1e4)];

/// Llama 3's.
fn inv_freq(rot: usize) -> HostTensor {
    let frequency = |pair| 500_000f32.powf(-2.0 * pair as f32 / rot as f32);
    HostTensor::new(F32, &[rot / 2], (0..rot / 2).map(frequency))
}

fn adjacent(case: Case) -> Case {
    case.with("pairing", "adjacent").tagged("adjacent")
}

fn hold(name: &str, got: &HostTensor, expected: &[Expected]) -> Result<(), String> {
    let values: Vec<_> = expected.iter().map(|it| it.0).collect();
    compare(name, got, &values, |at| expected[at].1)
}

/// Positions of this type on the last `axes` of those that count tokens, from short to very long.
fn rope(dtype: DType, shape: &[usize], rot: usize, (index_type, axes): (DType, usize)) -> Case {
    let (name, shape) = (format!("{dtype} {} rot={rot}", label(shape)), shape.to_vec());
    Case::new(name, move |rng| {
        let counts = &shape[shape.len() - 2 - axes..shape.len() - 2];
        let least = if index_type == U32 { 0 } else { -3 };
        let ends = [9, 4096, 131_072, 1 << 31].into_iter().cycle().take(counts.iter().product());
        let positions = ends.map(|end| least + rng.below(end) as i64);
        let positions = HostTensor::integers(index_type, counts, positions);
        [Pattern::tensor(HEADS, dtype, &shape, rng), positions, inv_freq(rot)]
    })
}

/// Many tokens, made on the device out of fewer.
fn long_rope(dtype: DType, [tokens, heads, head_len]: [usize; 3]) -> Case {
    let distinct = tokens.min(Case::distinct_rows(heads * head_len));
    let mut case = rope(dtype, &[distinct, heads, head_len], head_len, (I32, 1));
    case.name = format!("{dtype} {}", label(&[tokens, heads, head_len]));
    case.repeating(&[rotate::X, rotate::POSITIONS], distinct, tokens)
}

impl Checked for RopeOp {
    fn cases() -> Vec<Case> {
        let mut cases = vec![
            rope(F32, &[2, 0, 2, 16], 16, (I32, 2)),
            rope(F32, &[4, 1, 1], 0, (I32, 1)),
            rope(F32, &[2, 4, 3, 32], 32, (I64, 2)),
            adjacent(rope(F32, &[5, 2, 48], 16, (U32, 1))),
            rope(BF16, &[2, 4, 3, 80], 32, (I32, 1)).with("scale", 1.3),
            adjacent(rope(F16, &[1, 5, 3, 64], 64, (I32, 2))).with("scale", -0.5),
            rope(F16, &[4, 3, 23], 18, (U32, 1)),
            adjacent(rope(BF16, &[4, 3, 7], 6, (I64, 1))),
        ];
        let real = [
            rope(BF16, &[2, 700, 33, 128], 128, (I64, 2)),
            adjacent(rope(F32, &[3, 500, 9, 64], 64, (I32, 1))),
            rope(F16, &[70_000, 1, 16], 16, (I32, 1)),
            rope(F32, &[2, 5000, 16], 16, (I32, 1)),
            rope(BF16, &[3, 2, 4099], 4000, (I32, 1)),
        ];
        cases.extend(real.map(|case| case.sized(Size::Real)));
        cases.push(long_rope(BF16, [(1 << 19) + 16, 32, 128]).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let many = if device.kind == BackendKind::Cpu { 2048 } else { 16_384 };
        let case = |tokens| long_rope(BF16, [tokens, 32, 128]);
        vec![case(1), case(512), case(many), adjacent(case(many))]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        [128, 120, 80].map(|head_len| long_rope(F16, [scaled(device, 4096), 32, head_len])).into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let (heads, head_len) = (point.size(1..=64), point.pick(&[64, 128, 128, 80, 256]));
        long_rope(point.pick(DType::FLOATS), [point.rows(2 * heads * head_len), heads, head_len])
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let [x, positions, inv_freq] = [rotate::X, rotate::POSITIONS, rotate::INV_FREQ]
            .map(|it| required(inputs, it).values());
        let position = |b, t| positions[(b * problem.tokens + t) % positions.len()];
        let y = reference::rotate(problem, &x, &inv_freq, position);
        Box::new(move |outputs| hold("y", required(outputs, rotate::Y), &y))
    }
}

#[derive(Clone, Copy)]
struct Write {
    dtype: DType,
    /// Of `k`.
    shape: [usize; 4],
    capacity: usize,
    q_heads: usize,
    rot: usize,
}

fn write(dtype: DType, shape: [usize; 4], capacity: usize) -> Write {
    Write { dtype, shape, capacity, q_heads: 0, rot: 0 }
}

impl Write {
    fn rotating(self, q_heads: usize, rot: usize) -> Self {
        Self { q_heads, rot, ..self }
    }

    fn name(&self) -> String {
        let Self { dtype, shape, capacity, q_heads, rot } = self;
        format!("{dtype} {} S={capacity} H={q_heads} rot={rot}", label(shape))
    }

    /// With a position for each sequence, or one for all.
    fn at(self, index_type: DType, positions: &[i64]) -> Case {
        let Self { dtype, shape: [batch, tokens, kv_heads, head_len], capacity, q_heads, rot } =
            self;
        let positions = HostTensor::integers(index_type, &[positions.len()], positions.to_vec());
        Case::new(self.name(), move |rng| {
            let mut heads = |tokens, heads| {
                let shape = [batch, tokens, heads, head_len];
                (heads > 0).then(|| Pattern::tensor(HEADS, dtype, &shape, rng))
            };
            let [k, v, k_cache, v_cache] =
                [tokens, tokens, capacity, capacity].map(|tokens| heads(tokens, kv_heads));
            let (q, inv_freq) = (heads(tokens, q_heads), (rot > 0).then(|| inv_freq(rot)));
            [k, v, Some(positions.clone()), k_cache, v_cache, q, inv_freq]
        })
    }

    /// As a decoder calls it: in place, and here with one sequence repeated.
    fn in_place(self) -> Case {
        let [batch, tokens, kv_heads, head_len] = self.shape;
        let bytes = batch * tokens * (self.q_heads + 2 * kv_heads) * head_len * self.dtype.size();
        let one = Self { shape: [1, tokens, kv_heads, head_len], ..self };
        let mut case = one.at(I32, &[(self.capacity - tokens) as i64]);
        case.name = self.name();
        let slots = &[K, V, cache_write::POSITIONS, K_CACHE, V_CACHE, Q];
        case.repeating(slots, 1, batch).in_place().moving(bytes, bytes)
    }
}

impl Checked for CacheWriteOp {
    fn cases() -> Vec<Case> {
        let far = [i64::MAX, i64::MIN, 1 << 32, 1];
        let mut cases = vec![
            write(F32, [2, 0, 1, 16], 2).at(I32, &[0, 1]),
            write(F32, [1, 2, 1, 16], 0).rotating(2, 16).at(I32, &[0]),
            write(F16, [4, 3, 1, 16], 3).at(I64, &far),
            write(BF16, [2, 1, 2, 5], 3).at(U32, &[u32::MAX.into(), 2]),
            write(BF16, [4, 3, 2, 32], 5).rotating(4, 32).at(I32, &[0, 3, -2, 5]),
            adjacent(write(F32, [2, 2, 1, 48], 4).rotating(3, 16).at(I32, &[1])).with("scale", 1.2),
            write(F16, [2, 2, 3, 11], 4).rotating(0, 6).at(I64, &[2, 0]),
            write(F32, [1, 1, 1, 32], 2).rotating(2, 32).at(I32, &[1]).without(NEW_Q),
        ];
        let real = [
            write(BF16, [3, 300, 8, 128], 512).rotating(32, 128).at(I64, &[0, 400, 17]),
            write(F32, [1, 2, 1, 16], 140_000).rotating(2, 16).at(I32, &[131_071]),
            write(F16, [70_000, 1, 1, 16], 2).at(I32, &[1]),
        ];
        cases.extend(real.map(|case| case.sized(Size::Real)));
        cases.push(
            write(BF16, [33_000, 1, 8, 128], 64).rotating(8, 128).in_place().sized(Size::Huge),
        );
        cases
    }

    fn benchmarks(_: &DeviceInfo) -> Vec<Case> {
        let llama = |batch, tokens| write(BF16, [batch, tokens, 8, 128], 512).rotating(32, 128);
        let gpt2 = write(BF16, [1, 1, 12, 64], 1024);
        let smol = write(F32, [1, 1, 3, 64], 1024).rotating(9, 64);
        [gpt2, smol, llama(1, 1), llama(64, 1), llama(8, 512)].map(Write::in_place).into()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let case = |head_len| {
            write(F16, [scaled(device, 16), 128, 8, head_len], 128).rotating(32, head_len)
        };
        [128, 120].map(|head_len| case(head_len).in_place()).into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let (kv_heads, head_len) = (point.size(1..=16), point.pick(&[64, 128, 128, 80]));
        let q_heads = kv_heads * point.pick(&[0, 1, 4, 8]);
        let tokens = point.size(1..=16);
        let batch = point.rows(tokens * (q_heads + 4 * kv_heads) * head_len);
        write(point.pick(DType::FLOATS), [batch, tokens, kv_heads, head_len], tokens + 1)
            .rotating(q_heads, if q_heads > 0 { head_len } else { 0 })
            .in_place()
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let values = |slot: usize| inputs[slot].as_ref().map_or(Vec::new(), HostTensor::values);
        let [positions, inv_freq] = [cache_write::POSITIONS, cache_write::INV_FREQ].map(values);
        let position = |b: usize, t: usize| positions[b % positions.len()] + t as f64;
        let [q, k] = [Q, K].map(|it| reference::rotate(problem, &values(it), &inv_freq, position));
        let v = reference::unchanged(&values(V));
        let [k_cache, v_cache] = [(K_CACHE, k), (V_CACHE, v)]
            .map(|(cache, new)| reference::write(problem, &values(cache), &new, position));
        Box::new(move |outputs| {
            hold("new_k_cache", required(outputs, NEW_K_CACHE), &k_cache)?;
            hold("new_v_cache", required(outputs, NEW_V_CACHE), &v_cache)?;
            outputs[NEW_Q].as_ref().map_or(Ok(()), |got| hold("new_q", got, &q))
        })
    }
}
