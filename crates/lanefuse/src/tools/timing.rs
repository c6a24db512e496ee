//! How everything is timed: the median of replays of a graph of many calls.

use std::time::Duration;

use crate::error::Result;
use crate::tensor::{Device, Graph};

const MAX_CALLS: usize = 200;
const MIN_REPLAYS: usize = 5;
const MAX_REPLAYS: usize = 15;
/// What takes this long, and twice as long as the best, has its time from two calls.
const SLOW: Duration = Duration::from_millis(20);

/// How long to spend on a time.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    /// A replay should last this long, so that starting it and reading the clock do not count.
    replay: Duration,
    /// Replays go on for about this long.
    budget: Duration,
    /// What takes this many times as long as the best gets only a rough time.
    hopeless: f64,
}

impl Effort {
    /// For figures that are published.
    pub(super) const FULL: Self = Self {
        replay: Duration::from_millis(2),
        budget: Duration::from_millis(30),
        hopeless: f64::INFINITY,
    };

    /// Enough to rank variants, to about a percent.
    pub(super) const RANKING: Self = Self {
        replay: Duration::from_micros(500),
        budget: Duration::from_millis(3),
        hopeless: 4.0,
    };
}

/// One of the things that are timed.
struct Contender {
    graph: Graph,
    calls: usize,
    /// Of one call, in each replay.
    seconds: Vec<f64>,
    replays: usize,
}

impl Contender {
    fn new(
        device: &Device,
        effort: Effort,
        (sets, guess): (usize, Duration),
        mut call: impl FnMut(usize) -> Result<()>,
    ) -> Result<Self> {
        let fitting = |span: Duration, one: Duration| span.div_duration_f64(one) as usize;
        let calls = fitting(effort.replay, guess).clamp(1, MAX_CALLS).next_multiple_of(sets);
        let graph = device.capture(|| (0..calls).try_for_each(|at| call(at % sets)))?;
        let warm_up = device.time(|| graph.replay())?;
        let replays = fitting(effort.budget, warm_up).clamp(MIN_REPLAYS, MAX_REPLAYS);
        Ok(Self { graph, calls, seconds: Vec::new(), replays })
    }

    fn replay(&mut self, device: &Device) -> Result<()> {
        // With one replay ahead of it in the queue, a GPU does not wait for the host to send the next.
        if device.backend().gpu().is_some() {
            self.graph.replay()?;
        }
        let seconds = device.time(|| self.graph.replay())?.as_secs_f64() / self.calls as f64;
        self.seconds.insert(self.seconds.partition_point(|&it| it < seconds), seconds);
        Ok(())
    }

    fn median(&self) -> f64 {
        self.seconds[self.seconds.len() / 2]
    }
}

/// The seconds that one call of each of `count` contenders takes. They take turns, so that a drift
/// of the clock or a busy neighbour falls on all alike.
///
/// `call(contender, set)` runs on one of `sets` sets of data, in rotation.
pub(super) fn race(
    device: &Device,
    effort: Effort,
    (count, sets): (usize, usize),
    mut call: impl FnMut(usize, usize) -> Result<()>,
) -> Result<Vec<f64>> {
    // The first call may compile, and allocate scratch. The better of two more is seldom far off.
    let guess = |at| {
        call(at, 0)?;
        Ok(device.time(|| call(at, 0))?.min(device.time(|| call(at, 0))?))
    };
    let guesses = (0..count).map(guess).collect::<Result<Vec<_>>>()?;
    let best = guesses.iter().min().copied().unwrap_or_default();
    let mut contenders = Vec::new();
    for (at, &guess) in guesses.iter().enumerate() {
        let has_a_chance = guess <= best
            || guess < SLOW.max(2 * best) && guess.div_duration_f64(best) <= effort.hopeless;
        let contender = || Contender::new(device, effort, (sets, guess), |set| call(at, set));
        contenders.push(has_a_chance.then(contender).transpose()?);
    }
    for round in 0..MAX_REPLAYS {
        let mut unfinished = contenders.iter_mut().flatten().filter(|it| round < it.replays);
        unfinished.try_for_each(|contender| contender.replay(device))?;
    }
    let times = contenders.iter().zip(guesses);
    Ok(times
        .map(|(it, guess)| it.as_ref().map_or(guess.as_secs_f64(), Contender::median))
        .collect())
}

/// The same for one alone, with one set of data.
pub(super) fn seconds_per_call(
    device: &Device,
    mut call: impl FnMut() -> Result<()>,
) -> Result<f64> {
    Ok(race(device, Effort::FULL, (1, 1), |_, _| call())?[0])
}
