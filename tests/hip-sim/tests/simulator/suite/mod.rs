//! The list of tests, each with what it needs of this machine.

mod compilers;
mod gpu;
mod lane_block;
mod lane_math;
mod lane_wave;
mod peers;
mod planted_bugs;
mod runtime;

use lanefuse_hip_sim::{Architecture, Device, Order};
use lanefuse_tests::trial_with;
use libtest_mimic::Trial;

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

    let llvm = compilers::find_llvm();
    let with_hiprtc = llvm.clone().and_then(|()| compilers::find_hiprtc());
    let with_rocprim = llvm.clone().and_then(|()| compilers::find_rocprim());
    let groups = [
        ("runtime", runtime::TESTS, &["gfx942"][..], &Ok(())),
        ("planted_bugs", planted_bugs::TESTS, BOTH_WAVES, &with_hiprtc),
        ("lane_block", lane_block::TESTS, ALL_CARDS, &with_hiprtc),
        ("lane_math", lane_math::TESTS, ALL_CARDS, &with_hiprtc),
        ("lane_wave", lane_wave::TESTS, ALL_CARDS, &with_hiprtc),
        ("llvm", peers::LLVM_TESTS, BOTH_WAVES, &llvm),
        ("rocprim", peers::ROCPRIM_TESTS, BOTH_WAVES, &with_rocprim),
    ];
    let mut trials = Vec::new();
    for (group, tests, cards, tools) in groups {
        let requirement = if group == "rocprim" { group } else { "sim" };
        for card in cards {
            let first_ordinal = 2 * ALL_CARDS.iter().position(|known| known == card).unwrap();
            trials.extend(tests.iter().map(|&(name, test)| {
                let gpu = Gpu::new(architecture(card), first_ordinal);
                trial_with(format!("{group}::{name}::{card}"), requirement, tools, move |()| {
                    test(&gpu);
                    Ok(())
                })
            }));
        }
    }
    trials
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
