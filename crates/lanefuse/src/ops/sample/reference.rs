//! The op's definition, written plainly: what may be drawn, in f64, and what is.

use super::Settings;
use super::draw::{self, MAX_LISTED};
use crate::ops::common::testing::ranking;

/// How far a probability, or a sum of them, may be from a filter's threshold and still pass it.
const TOLERANCE: f64 = 1e-4;
/// A positive temperature below this counts as this.
const LEAST_TEMPERATURE: f64 = std::f64::consts::LOG2_E / f32::MAX as f64;

/// A row's outputs.
pub(super) struct Outcome {
    pub(super) token: usize,
    pub(super) is_valid: bool,
    pub(super) logprob: f64,
    /// Whether exact arithmetic lets the token through the filters.
    pub(super) is_in_support: bool,
}

pub(super) fn sample(logits: &[f64], settings: &Settings, row: usize) -> Outcome {
    let mut order = ranking(logits);
    let peak = logits[order[0]];
    let total: f64 = logits.iter().map(|logit| (logit - peak).exp()).sum();
    let is_valid = !total.is_nan() && settings.temperature >= 0.0;
    let is_greedy = !is_valid || settings.temperature == 0.0;
    order.truncate(if is_greedy { 1 } else { settings.candidates(logits.len()) });

    let is_drawn = is_valid && settings.is_random();
    let token = if is_drawn { draw(logits, &order, settings, row) } else { order[0] };
    let is_in_support = support(logits, &order, settings).contains(&token);
    Outcome { token, is_valid, logprob: logits[token] - peak - total.ln(), is_in_support }
}

/// Those of the first `top_k` that `top_p` and `min_p` keep.
fn support<'a>(logits: &[f64], order: &'a [usize], settings: &Settings) -> &'a [usize] {
    let exponent = |token: usize| {
        (logits[token] - logits[order[0]]) / f64::from(settings.temperature).max(LEAST_TEMPERATURE)
    };
    let weights: Vec<_> = order.iter().map(|&token| exponent(token).exp().max(0.0)).collect();
    let (total, mut before) = (weights.iter().sum::<f64>(), 0.0);
    let is_dropped = |pair: &[f64]| {
        before += pair[0];
        before / total >= f64::from(settings.top_p) + TOLERANCE
            || pair[1] < f64::from(settings.min_p) * (1.0 - TOLERANCE)
            || pair[1] == 0.0
    };
    &order[..weights.windows(2).position(is_dropped).map_or(order.len(), |at| at + 1)]
}

/// With the kernels' integer masses and random numbers, but on tokens that were sorted.
fn draw(logits: &[f64], order: &[usize], settings: &Settings, row: usize) -> usize {
    let balance = settings.balance(logits[order[0]] as f32);
    let mass = |token: &usize| balance.mass(logits[*token] as f32);
    if order.len() <= MAX_LISTED {
        return order[settings.draw_listed(&order.iter().map(mass).collect::<Vec<_>>(), row)];
    }
    let sum = |tokens: &[usize]| tokens.iter().map(mass).map(u64::from).sum::<u64>();
    let limit = settings.limit(sum(order));
    let mut pool: Vec<_> =
        order.iter().copied().filter(|it| mass(it) >= settings.least_mass()).collect();
    for attempt in 0.. {
        let mut by_column = pool.clone();
        by_column.sort_unstable();
        let point = settings.below(sum(&pool), row, attempt);
        let token = by_column[draw::find(by_column.iter().map(mass), point)];
        pool.truncate(pool.iter().take_while(|&&it| it != token).count());
        if sum(&pool) < limit {
            return token;
        }
    }
    unreachable!("the pool shrinks with each attempt")
}
