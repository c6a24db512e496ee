//! The list of tests, each with what it needs of this machine.

mod compilers;
mod gpu;
mod lane_block;
mod lane_math;
mod lane_wave;
mod peers;
mod planted_bugs;
mod runtime;

use std::env;

use lanefuse_hip_sim::{Architecture, Device, Order};
use libtest_mimic::Trial;

use compilers::Need;
use gpu::Gpu;

/// One card of each wave size.
const BOTH_WAVES: &[&str] = &["gfx942", "gfx1100"];
const ALL_CARDS: &[&str] = &["gfx900", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"];

/// A test's name, and what it does on one card.
type Test = (&'static str, fn(&Gpu));

macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        pub(super) const TESTS: &[super::Test] = &[$((stringify!($name), $name)),*];
    };
}
use tests;

pub(crate) fn trials() -> Vec<Trial> {
    let architecture = |name| Architecture::named(name).unwrap();
    let cards = ALL_CARDS.iter().flat_map(|name| {
        [Order::Forward, Order::Reverse]
            .map(|order| Device { architecture: architecture(name), order })
    });
    lanefuse_hip_sim::install_devices(cards.collect());

    let simulator = [Need::Simulator, Need::HipRtc];
    let groups = [
        ("runtime", runtime::TESTS, &["gfx942"][..], &[][..]),
        ("planted_bugs", planted_bugs::TESTS, BOTH_WAVES, &simulator),
        ("lane_block", lane_block::TESTS, ALL_CARDS, &simulator),
        ("lane_math", lane_math::TESTS, ALL_CARDS, &simulator),
        ("lane_wave", lane_wave::TESTS, ALL_CARDS, &simulator),
        ("llvm", peers::LLVM_TESTS, BOTH_WAVES, &[Need::Simulator]),
        ("rocprim", peers::ROCPRIM_TESTS, BOTH_WAVES, &[Need::Simulator, Need::RocPrim]),
    ];
    let mut trials = Vec::new();
    for (group, tests, cards, needs) in groups {
        let missing: Vec<_> = needs.iter().copied().filter(|need| !need.is_met()).collect();
        for (card, &(name, test)) in
            cards.iter().flat_map(|card| tests.iter().map(move |test| (card, test)))
        {
            let first_ordinal = 2 * ALL_CARDS.iter().position(|known| known == card).unwrap();
            let gpu = Gpu::new(architecture(card), first_ordinal);
            trials.push(trial(format!("{group}::{name}::{card}"), &missing, move || test(&gpu)));
        }
    }
    trials
}

/// With something missing, a test is ignored, or fails if `LANEFUSE_REQUIRE` names that thing.
fn trial(name: String, missing: &[Need], test: impl FnOnce() + Send + 'static) -> Trial {
    let Some(&first) = missing.first() else {
        return Trial::test(name, || {
            test();
            Ok(())
        });
    };
    let required = env::var("LANEFUSE_REQUIRE").unwrap_or_default();
    let is_required = |need: &&Need| required.split(',').any(|word| word.trim() == need.word());
    let required = missing.iter().find(is_required).copied();
    let cure = required.unwrap_or(first).cure();
    Trial::test(name, move || Err(cure.into())).with_ignored_flag(required.is_none())
}

/// Repeatable words with no pattern that a wrong lane could share with the right one.
fn random_words(count: usize, seed: u64) -> Vec<u32> {
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 32) as u32
    };
    (0..count).map(|_| next()).collect()
}

/// The running sums within each run of `width` words.
fn prefix_sums(words: &[u32], width: usize) -> Vec<u32> {
    let sum_to =
        |at: usize| words[at / width * width..=at].iter().fold(0, |a: u32, &b| a.wrapping_add(b));
    (0..words.len()).map(sum_to).collect()
}
