//! How everything is timed: the median of replays of a graph of many calls.

use std::time::Duration;

use crate::error::Result;
use crate::tensor::Device;

/// A replay should last this long, so that starting it and reading the clock do not count.
const REPLAY: Duration = Duration::from_millis(2);
const MAX_CALLS: usize = 200;
/// Replays go on for about this long, within these counts.
const BUDGET: Duration = Duration::from_millis(100);
const MIN_REPLAYS: usize = 5;
const MAX_REPLAYS: usize = 25;

/// The seconds that one call takes. `call(i)` runs on the `i`-th of `sets` sets of data, in rotation.
pub(super) fn seconds_per_call(
    device: &Device,
    sets: usize,
    mut call: impl FnMut(usize) -> Result<()>,
) -> Result<f64> {
    let fitting = |span: Duration, one: Duration| span.div_duration_f64(one) as usize;
    // The first call may compile, and allocate scratch.
    call(0)?;
    let guess = device.time(|| call(0))?;
    let calls = fitting(REPLAY, guess).clamp(1, MAX_CALLS).next_multiple_of(sets);
    let graph = device.capture(|| (0..calls).try_for_each(|at| call(at % sets)))?;

    let warm_up = device.time(|| graph.replay())?;
    let replays = fitting(BUDGET, warm_up).clamp(MIN_REPLAYS, MAX_REPLAYS);
    let timed_replay = |_| {
        // With one replay ahead of it in the queue, a GPU does not wait for the host to send the next.
        if device.backend().gpu().is_some() {
            graph.replay()?;
        }
        device.time(|| graph.replay())
    };
    let mut times = (0..replays).map(timed_replay).collect::<Result<Vec<_>>>()?;
    times.sort_unstable();
    Ok(times[replays / 2].as_secs_f64() / calls as f64)
}
