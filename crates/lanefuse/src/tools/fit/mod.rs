//! Fits a shallow decision tree to a sweep, so that it loses the least time to the best variants.
//!
//! A leaf ranks variants rather than naming one. So no question is spent on what a variant accepts,
//! and all go to where one overtakes another. The tree grows from the root, and at each node takes
//! the question that leads to the best tree of two levels.

#[cfg(test)]
mod tests;

use std::fmt;

use crate::dispatch::selector::Tree;

const MAX_DEPTH: usize = 4;
/// What a question must save: from a loss of 9% on one shape up. The noisier the times, the more.
const QUESTION_COSTS: [f64; 4] = [0.2, 0.6, 1.8, 5.4];
/// Each cost is judged by fitting without one of so many parts of the shapes, and trying on that part.
const FOLDS: usize = 4;
/// A smaller tree is taken if its losses are within this factor.
const AS_GOOD: f64 = 1.1;
/// Fewer shapes than this show noise as readily as a pattern.
const MIN_SAMPLES_IN_A_LEAF: usize = 8;
/// For each feature at a node, before the search narrows.
const THRESHOLDS_TRIED: usize = 48;
/// Enough to rank the variants for a class that a leaf has no shapes of.
const WEIGHT_OF_OTHER_CLASSES: f64 = 0.001;
/// Far more calls are on a real model's shape than on any one of the grid's.
const WEIGHT_OF_A_REAL_SHAPE: f64 = 8.0;
/// Ranking tries every subset of the variants.
const MAX_VARIANTS: usize = 16;

/// One shape of a sweep. Those of one op have the same features in the same order.
#[derive(Debug, Clone, Default)]
pub struct Sample {
    /// By name.
    pub features: Vec<(String, f64)>,
    /// Of each variant that accepts the shape, in any one unit, and in the order of the op's table.
    pub times: Vec<(String, f64)>,
    /// Whether it is one of the op's benchmarks, which are what real models have.
    pub is_real: bool,
}

impl Sample {
    /// A variant's time over the best one's.
    pub fn regret(&self, variant: &str) -> Option<f64> {
        let best = self.times.iter().map(|it| it.1).fold(f64::INFINITY, f64::min);
        self.times.iter().find(|it| it.0 == variant).map(|it| it.1 / best)
    }

    /// The regret of the variant that a tree leads to, as the dispatcher would follow it.
    pub fn regret_under(&self, tree: &Tree) -> Option<f64> {
        let value = |name: &String| self.features.iter().find(|it| it.0 == *name).map(|it| it.1);
        let listed = tree.walk(|name| value(name).unwrap_or_default(), drop);
        listed.iter().chain(self.times.iter().map(|it| &it.0)).find_map(|it| self.regret(it))
    }

    /// Whether a tree is wrong about this shape, or would be if one of its thresholds were a little off.
    pub(super) fn is_contested(&self, tree: &Tree) -> bool {
        const NEAR: f64 = 1.4;
        const COSTLY: f64 = 1.1;
        let is_costly = |(feature, factor): (usize, f64)| {
            let mut moved = self.clone();
            moved.features[feature].1 *= factor;
            moved.regret_under(tree) > Some(COSTLY)
        };
        (0..self.features.len()).flat_map(|at| [(at, NEAR), (at, 1.0 / NEAR)]).any(is_costly)
    }
}

/// The chosen variant's time over the best one's, on some shapes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Regret {
    /// How many shapes.
    pub shapes: usize,
    /// The geometric mean.
    pub mean: f64,
    /// The largest.
    pub worst: f64,
}

impl Regret {
    /// `None` for no shapes.
    pub fn of(ratios: impl IntoIterator<Item = f64>) -> Option<Self> {
        let ratios: Vec<_> = ratios.into_iter().collect();
        let (shapes, worst) = (ratios.len(), ratios.iter().copied().reduce(f64::max)?);
        let mean = (ratios.iter().map(|it| it.ln()).sum::<f64>() / shapes as f64).exp();
        Some(Self { shapes, mean, worst })
    }
}

impl fmt::Display for Regret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shapes, mean, worst } = self;
        write!(f, "{mean:.3} in the mean and {worst:.3} at worst, on {shapes} unseen shapes")
    }
}

/// The smallest tree that does about as well as any on shapes that it was not fitted to. The samples
/// are one op's, and the error says what is wrong with them.
pub fn fit(samples: &[Sample]) -> Result<Tree, &'static str> {
    let finest = fit_finely(samples)?;
    if finest.depth() == 0 {
        return Ok(finest);
    }
    let losses = QUESTION_COSTS.map(|cost| {
        let of_fold = |fold: usize| {
            let part =
                |is_tried| (0..samples.len()).filter(move |at| (at % FOLDS == fold) == is_tried);
            let fitted: Vec<_> = part(false).map(|at| samples[at].clone()).collect();
            let tree = fit_at(&fitted, cost).expect("they are sound, and more than one");
            part(true).filter_map(|at| samples[at].regret_under(&tree)).map(loss).sum::<f64>()
        };
        (0..FOLDS).map(of_fold).sum::<f64>()
    });
    let least = losses.into_iter().fold(f64::INFINITY, f64::min);
    let chosen = losses.iter().rposition(|&loss| loss <= AS_GOOD * least).unwrap_or_default();
    fit_at(samples, QUESTION_COSTS[chosen])
}

/// With every question that may be worth asking.
pub(super) fn fit_finely(samples: &[Sample]) -> Result<Tree, &'static str> {
    fit_at(samples, QUESTION_COSTS[0])
}

fn fit_at(samples: &[Sample], question_cost: f64) -> Result<Tree, &'static str> {
    let names = |sample: &Sample| sample.features.iter().map(|it| it.0.clone()).collect::<Vec<_>>();
    let features = names(samples.first().ok_or("there are no shapes to fit")?);
    let is_sound = |it: &Sample| {
        let are_times = it.times.iter().all(|(_, time)| time.is_normal() && *time > 0.0);
        let are_counts = it.features.iter().all(|(_, count)| (0.0..1e30).contains(count));
        names(it) == features && !it.times.is_empty() && are_times && are_counts
    };
    if !samples.iter().all(is_sound) {
        return Err("each shape needs the same features, and one or more times above zero");
    }
    let mut variants: Vec<&str> = Vec::new();
    for (name, _) in samples.iter().flat_map(|sample| &sample.times) {
        variants.extend((!variants.contains(&name.as_str())).then_some(name.as_str()));
    }
    if variants.len() > MAX_VARIANTS {
        return Err("an op may have at most 16 variants on a device");
    }

    let (mut classes, mut shapes) = (Vec::new(), Vec::new());
    for sample in samples {
        let regrets: Vec<_> = variants.iter().map(|name| sample.regret(name)).collect();
        let accepting = regrets.iter().rfold(0, |bits, it| bits << 1 | u32::from(it.is_some()));
        classes.extend((!classes.contains(&accepting)).then_some(accepting));
        let weight = if sample.is_real { WEIGHT_OF_A_REAL_SHAPE } else { 1.0 };
        let weighed = |regret| weight * loss(regret);
        shapes.push(Shape {
            features: sample.features.iter().map(|it| it.1).collect(),
            class: classes.iter().take_while(|&&class| class != accepting).count(),
            losses: std::array::from_fn(|at| {
                regrets.get(at).copied().flatten().map_or(0.0, weighed)
            }),
        });
    }
    let fitter = Fitter { variants: variants.len(), classes, question_cost };
    let (_, tree) = fitter.grow(&shapes.iter().collect::<Vec<_>>(), MAX_DEPTH);
    tree.rename(&|&at| Ok(features[at].clone()), &|&at| Ok(variants[at].into()))
}

/// A rare large loss is worse than many small ones: one of 10% counts threefold, and of 20% sixfold.
fn loss(regret: f64) -> f64 {
    let tenths = 10.0 * regret.ln();
    regret.ln() * (1.0 + tenths + tenths * tenths)
}

/// For each variant.
type Losses = [f64; MAX_VARIANTS];

struct Shape {
    features: Vec<f64>,
    /// Shapes of one class are accepted by the same variants.
    class: usize,
    losses: Losses,
}

struct Fitter {
    variants: usize,
    /// A bit for each variant that accepts the class.
    classes: Vec<u32>,
    question_cost: f64,
}

/// Whether a feature is below a threshold.
type Question = (usize, f64);

impl Fitter {
    /// The cost of the best tree's losses and questions, and that tree.
    fn grow(&self, shapes: &[&Shape], depth: usize) -> (f64, Tree<usize>) {
        let (ranking, leaf_cost) = self.rank(shapes);
        let may_ask = depth > 0 && leaf_cost > self.question_cost;
        if may_ask && let Some((feature, threshold)) = self.best_question(shapes, depth > 1) {
            let halves = divide(shapes, (feature, threshold));
            let [below, above] = halves.map(|half| self.grow(&half, depth - 1));
            let cost = below.0 + above.0 + self.question_cost;
            if cost < leaf_cost {
                let branches = Box::new([below.1, above.1]);
                return (cost, Tree::If { feature, threshold, branches });
            }
        }
        (leaf_cost, Tree::Use(ranking))
    }

    /// It tries the best single question and some thresholds of each feature, and then all that are
    /// next to the best of those.
    fn best_question(&self, shapes: &[&Shape], may_ask_again: bool) -> Option<Question> {
        let (_, alone) = self.best_last_question(shapes)?;
        if !may_ask_again {
            return Some(alone);
        }
        let all: Vec<_> = (0..shapes[0].features.len()).map(|it| thresholds(shapes, it)).collect();
        let stride = |feature: usize| all[feature].len().div_ceil(THRESHOLDS_TRIED).max(1);
        let best_of = |questions: &mut dyn Iterator<Item = Question>| {
            let cost =
                |it| divide(shapes, it).iter().map(|half| self.least_cost(half)).sum::<f64>();
            let costs = [alone].into_iter().chain(questions).map(|it| (cost(it), it));
            costs.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, question)| question)
        };
        let spread = |it: usize| all[it].iter().step_by(stride(it)).map(move |&at| (it, at));
        let (feature, threshold) = best_of(&mut (0..all.len()).flat_map(spread))?;
        let near = all[feature].partition_point(|&it| it < threshold);
        let around = all[feature].iter().skip(near.saturating_sub(stride(feature)));
        best_of(&mut around.take(2 * stride(feature)).map(|&threshold| (feature, threshold)))
    }

    /// A close estimate of the cost of the best tree with at most one question.
    fn least_cost(&self, shapes: &[&Shape]) -> f64 {
        let all = self.totals(shapes);
        let leaf = self.leaf_cost(|class, variant| all[class][variant]);
        self.best_last_question(shapes)
            .map_or(leaf, |(cost, _)| leaf.min(cost + self.question_cost))
    }

    /// The question whose two leaves cost the least, after that cost.
    fn best_last_question(&self, shapes: &[&Shape]) -> Option<(f64, Question)> {
        let (all, mut sorted) = (self.totals(shapes), shapes.to_vec());
        let (mut least, mut best) = (f64::INFINITY, None);
        for feature in 0..shapes[0].features.len() {
            sorted.sort_by(|a, b| a.features[feature].total_cmp(&b.features[feature]));
            let mut below = self.totals(&[]);
            for (count, shape) in (1..).zip(&sorted) {
                add(&mut below, shape);
                if !can_cut(&sorted, feature, count) {
                    continue;
                }
                let cost = self.leaf_cost(|class, it| below[class][it])
                    + self.leaf_cost(|class, it| all[class][it] - below[class][it]);
                if cost < least {
                    let gap = [shape, &sorted[count]].map(|it| it.features[feature]);
                    (least, best) = (cost, Some((feature, gap)));
                }
            }
        }
        best.map(|(feature, [low, high])| (least, (feature, round_between(low, high))))
    }

    /// If each class could have its own best variant, as under some ranking it nearly always can.
    fn leaf_cost(&self, total: impl Fn(usize, usize) -> f64) -> f64 {
        let of_class = |(class, accepting): (usize, &u32)| {
            let variants = (0..self.variants).filter(|variant| accepting >> variant & 1 == 1);
            variants.map(|variant| total(class, variant)).fold(f64::INFINITY, f64::min)
        };
        self.classes.iter().enumerate().map(of_class).sum()
    }

    /// For each class.
    fn totals(&self, shapes: &[&Shape]) -> Vec<Losses> {
        let mut totals = vec![[0.0; MAX_VARIANTS]; self.classes.len()];
        shapes.iter().for_each(|shape| add(&mut totals, shape));
        totals
    }

    /// The best order of variants and its cost. What a variant is left with depends only on which
    /// others come before it, so the best order of each subset builds on those of smaller ones.
    fn rank(&self, shapes: &[&Shape]) -> (Vec<usize>, f64) {
        let (own, mut totals) = (self.totals(shapes), self.totals(&[]));
        let mut present = Vec::new();
        for (class, &accepting) in self.classes.iter().enumerate() {
            // A shape that more variants accept also shows how this class's rank.
            let wider = shapes.iter().filter(|it| self.classes[it.class] & accepting == accepting);
            for shape in wider.clone() {
                let weight = if shape.class == class { 1.0 } else { WEIGHT_OF_OTHER_CLASSES };
                let sums = totals[class].iter_mut().zip(shape.losses);
                sums.for_each(|(total, loss)| *total += weight * loss);
            }
            present.extend(wider.take(1).map(|_| class));
        }
        let mut orders = vec![(Vec::new(), f64::INFINITY); 1 << self.variants];
        orders[0].1 = 0.0;
        let mut best = (Vec::new(), f64::INFINITY);
        for listed in 0..orders.len() {
            let (order, cost) = orders[listed].clone();
            let left = || present.iter().filter(|&&class| self.classes[class] & listed as u32 == 0);
            if left().next().is_none() && cost < best.1 {
                best = (order.clone(), cost);
            }
            for next in 0..self.variants {
                let taken = left().filter(|&&class| self.classes[class] >> next & 1 == 1);
                let added = taken.map(|&class| totals[class][next]).reduce(|a, b| a + b);
                let longer = &mut orders[listed | 1 << next];
                if let Some(cost) = added.map(|added| cost + added).filter(|&it| it < longer.1) {
                    *longer = ([&order[..], &[next]].concat(), cost);
                }
            }
        }
        let first = |accepting: u32| best.0.iter().find(|&variant| accepting >> variant & 1 == 1);
        let cost =
            (self.classes.iter().zip(own)).filter_map(|(&it, own)| Some(own[*first(it)?])).sum();
        (best.0, cost)
    }
}

fn add(totals: &mut [Losses], shape: &Shape) {
    totals[shape.class].iter_mut().zip(shape.losses).for_each(|(total, loss)| *total += loss);
}

fn divide<'a>(shapes: &[&'a Shape], (feature, threshold): Question) -> [Vec<&'a Shape>; 2] {
    let halves = shapes.iter().partition(|shape| shape.features[feature] < threshold);
    <[_; 2]>::from(halves)
}

/// Whether a threshold can have just the first `count` of these sorted shapes below it.
fn can_cut(sorted: &[&Shape], feature: usize, count: usize) -> bool {
    count.min(sorted.len() - count) >= MIN_SAMPLES_IN_A_LEAF
        && sorted[count - 1].features[feature] < sorted[count].features[feature]
}

/// One for each way to divide the shapes by a feature, ascending.
fn thresholds(shapes: &[&Shape], feature: usize) -> Vec<f64> {
    let mut sorted = shapes.to_vec();
    sorted.sort_by(|a, b| a.features[feature].total_cmp(&b.features[feature]));
    let cuts = (1..sorted.len()).filter(|&count| can_cut(&sorted, feature, count));
    let value = |at: usize| sorted[at].features[feature];
    cuts.map(|count| round_between(value(count - 1), value(count))).collect()
}

/// The number with the fewest digits near the middle of a gap: above `low`, and up to `high`.
fn round_between(low: f64, high: f64) -> f64 {
    let middle = (low + high) / 2.0;
    let rounded = |digits: usize| format!("{middle:.digits$e}").parse().ok();
    (0..8).filter_map(rounded).find(|&it| low < it && it <= high).unwrap_or(high)
}
