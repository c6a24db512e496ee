//! Holds outputs to the reference. Without a bias the ids must be its very own. With one, keys that
//! differ only by the rounding of f32 may rank either way.

use super::{BIAS, IDS, LEAST_TOTAL, LIVE_ROWS, LOGITS, Problem, WEIGHTS, reference};
use crate::layout::DType;
use crate::ops::common::testing::{
    HostTensor, Judge, Tolerance, compare, compare_values, required,
};

const WEIGHT_TOLERANCE: f64 = 1e-4;
/// What a score may be off by, as a share of it, in a key.
const SCORE_TOLERANCE: f64 = 1e-5;
/// A score below the normal numbers may count as zero.
const UNDERFLOW: f64 = 2.0 * f32::MIN_POSITIVE as f64;

pub(super) fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
    let (problem, logits) = (*problem, required(inputs, LOGITS).values());
    let bias = inputs[BIAS].as_ref().map(HostTensor::values);
    let live_rows = inputs[LIVE_ROWS].as_ref().map_or(f64::INFINITY, |it| it.values()[0]);
    let live = logits.chunks(problem.experts).take(live_rows as usize);
    let tokens: Vec<_> = live.map(|logits| Token::new(&problem, logits, bias.as_deref())).collect();

    Box::new(move |outputs| {
        let (got, width) = (required(outputs, IDS).indices(), problem.k + problem.shared_experts);
        let (mut ids, mut weights) = (Vec::new(), Vec::new());
        for (token, got) in tokens.iter().zip(got.chunks(width)) {
            let got: Vec<_> = got[..problem.k].iter().map(|&id| id as i64 as usize).collect();
            let is_close_call = got != token.chosen && token.allows(&problem, &got);
            let chosen = if is_close_call { &got } else { &token.chosen };
            let scores: Vec<_> = chosen.iter().map(|&expert| token.scores[expert]).collect();
            let shared = problem.experts..problem.experts + problem.shared_experts;
            weights.extend(reference::weights(&problem, &scores));
            weights.extend(shared.clone().map(|_| 1.0));
            ids.extend(chosen.iter().copied().chain(shared).map(|id| id as f64));
        }
        ids.resize(got.len(), -1.0);
        weights.resize(got.len(), 0.0);

        compare_values("ids", &got, (DType::I64, width), &ids, |_| Tolerance::EXACT)?;
        let gain = if problem.is_renormalized { f64::from(LEAST_TOTAL).recip() } else { 1.0 };
        let absolute = UNDERFLOW * gain * f64::from(problem.scale.abs());
        let tolerance = Tolerance { relative: WEIGHT_TOLERANCE, absolute };
        compare("weights", required(outputs, WEIGHTS), &weights, |_| tolerance)
    })
}

/// Keys, and how far each may be off.
struct Keys {
    values: Vec<f64>,
    slacks: Vec<f64>,
}

impl Keys {
    /// Whether no rounding could put `b` first.
    fn must_precede(&self, a: usize, b: usize) -> bool {
        let (x, y) = (self.values[a], self.values[b]);
        match (x.is_nan(), y.is_nan()) {
            (false, false) if x != y => x - y > self.slacks[a] + self.slacks[b],
            (false, true) => true,
            (true, false) => false,
            _ => a < b,
        }
    }
}

struct Token {
    scores: Vec<f64>,
    experts: Keys,
    chosen: Vec<usize>,
}

impl Token {
    fn new(problem: &Problem, logits: &[f64], bias: Option<&[f64]>) -> Self {
        let scores = reference::scores(problem, logits);
        let values = reference::keys(logits, &scores, bias);
        let slack = |(score, key): (&f64, &f64)| match problem.has_bias && key.is_finite() {
            true => SCORE_TOLERANCE * score + f64::from(f32::EPSILON) * key.abs() + UNDERFLOW,
            false => 0.0,
        };
        let slacks = scores.iter().zip(&values).map(slack).collect();
        Self {
            chosen: reference::choose(problem, &values),
            scores,
            experts: Keys { values, slacks },
        }
    }

    /// Whether some rounding of the keys could choose these experts, in this sequence.
    fn allows(&self, problem: &Problem, got: &[usize]) -> bool {
        let Keys { values, slacks } = &self.experts;
        let [values, slacks] =
            [values, slacks].map(|it| reference::over_leaders(problem, values, it));
        let (groups, group_of) = (Keys { values, slacks }, |expert| expert / problem.group_len());
        let is_among_best = |group, is_before: &dyn Fn(usize) -> bool| {
            (0..problem.groups).filter(|&it| it != group && is_before(it)).count()
                < problem.kept_groups
        };
        let may_stay = |group| is_among_best(group, &|other| groups.must_precede(other, group));
        let must_stay = |group| is_among_best(group, &|other| !groups.must_precede(group, other));
        let is_used = |group| got.iter().any(|&expert| group_of(expert) == group);
        let kept: Vec<_> = (0..problem.groups).filter(|&it| is_used(it) || must_stay(it)).collect();

        let rivals = || (0..problem.experts).filter(|&expert| kept.contains(&group_of(expert)));
        let is_in_turn = |(earlier, expert): (&[usize], usize)| {
            expert < problem.experts
                && !earlier.contains(&expert)
                && rivals()
                    .all(|it| !self.experts.must_precede(it, expert) || earlier.contains(&it))
        };
        kept.len() <= problem.kept_groups
            && kept.iter().all(|&group| may_stay(group))
            && (0..got.len()).map(|place| (&got[..place], got[place])).all(is_in_turn)
    }
}
