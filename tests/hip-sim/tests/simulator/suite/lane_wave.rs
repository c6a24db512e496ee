//! Exchanges among lanes, at every width.

use super::gpu::Gpu;
use super::{prefix_sums, random_words, tests};

const SOURCE: &str = include_str!("kernels/lane_wave.cu");
const THREADS: usize = 128;

tests![
    integer_reductions,
    float_sums_round_as_a_butterfly,
    float_maxima_skip_nan,
    arg_max_takes_the_lowest_index,
    prefix_sums_stay_within_their_runs,
    shuffle_xor_at_each_distance,
    shuffle_and_broadcast,
    ballots,
];

fn rows(gpu: &Gpu, kernel: &str, input: &[u32], count: usize) -> Vec<Vec<u32>> {
    gpu.kernel(SOURCE, kernel).run(input, count * THREADS).chunks(THREADS).map(Vec::from).collect()
}

#[track_caller]
fn check_each_width(gpu: &Gpu, kernel: &str, input: &[u32], expected: impl Fn(usize) -> Vec<u32>) {
    for (power, row) in rows(gpu, kernel, input, gpu.wave.ilog2() as usize + 1).iter().enumerate() {
        assert_eq!(*row, expected(1 << power), "{kernel} at width {}", 1 << power);
    }
}

/// Every lane must get `reduce` of its run.
#[track_caller]
fn check_reduction(gpu: &Gpu, kernel: &str, input: &[u32], reduce: fn(&[u32]) -> u32) {
    let expected = |width| input.chunks(width).flat_map(|run| vec![reduce(run); width]).collect();
    check_each_width(gpu, kernel, input, expected);
}

fn random_floats(seed: u64) -> Vec<u32> {
    random_words(THREADS, seed).iter().map(|&word| (word as i32 as f32 * 1e-9).to_bits()).collect()
}

fn integer_reductions(gpu: &Gpu) {
    let words = &random_words(THREADS, 1);
    check_reduction(gpu, "sum_words", words, |run| prefix_sums(run, run.len())[run.len() - 1]);
    check_reduction(gpu, "max_words", words, |run| *run.iter().max().unwrap());
    check_reduction(gpu, "min_words", words, |run| *run.iter().min().unwrap());
}

fn float_sums_round_as_a_butterfly(gpu: &Gpu) {
    fn sum_of_squares(run: &[u32]) -> f32 {
        match run.split_at(run.len() / 2) {
            ([], &[only]) => f32::from_bits(only) * f32::from_bits(only),
            (first, second) => sum_of_squares(first) + sum_of_squares(second),
        }
    }
    check_reduction(gpu, "sum_squares", &random_floats(2), |run| sum_of_squares(run).to_bits());
}

fn float_maxima_skip_nan(gpu: &Gpu) {
    let largest = |run: &[u32]| {
        let numbers = run.iter().map(|&bits| f32::from_bits(bits)).filter(|x| !x.is_nan());
        numbers.max_by(f32::total_cmp).unwrap_or(f32::NAN).to_bits()
    };
    // Negative values, which a zero from a missing lane would beat.
    let negative: Vec<_> = random_floats(3).iter().map(|bits| bits | 1 << 31).collect();
    let specials = [f32::NAN, f32::NAN, f32::NEG_INFINITY, -0.0, 0.0].map(f32::to_bits);
    let special: Vec<_> =
        random_words(THREADS, 4).iter().map(|&word| specials[word as usize % 5]).collect();
    for input in [random_floats(5), negative, special, vec![f32::NAN.to_bits(); THREADS]] {
        check_reduction(gpu, "max_floats", &input, largest);
    }
}

fn arg_max_takes_the_lowest_index(gpu: &Gpu) {
    // With four keys, most runs have ties.
    fn best(run: &[u32]) -> u32 {
        *run.iter().max_by_key(|&&word| (word % 4, !word)).unwrap()
    }
    let words = &random_words(THREADS, 6);
    check_reduction(gpu, "arg_max_key", words, |run| best(run) % 4);
    check_reduction(gpu, "arg_max_index", words, best);
}

fn prefix_sums_stay_within_their_runs(gpu: &Gpu) {
    let words = &random_words(THREADS, 7);
    check_each_width(gpu, "prefix_sum", words, |width| prefix_sums(words, width));
}

fn shuffle_xor_at_each_distance(gpu: &Gpu) {
    let words = random_words(THREADS, 8);
    for (index, row) in rows(gpu, "swap", &words, 2 * gpu.wave.ilog2() as usize).iter().enumerate()
    {
        let distance = 1 << (index / 2);
        let expected: Vec<_> = (0..THREADS).map(|thread| words[thread ^ distance]).collect();
        assert_eq!(*row, expected, "distance {distance}");
    }
}

fn shuffle_and_broadcast(gpu: &Gpu) {
    let words = random_words(THREADS, 9);
    let from = |source: &dyn Fn(usize) -> usize| -> Vec<u32> {
        (0..THREADS).map(|thread| words[thread / gpu.wave * gpu.wave + source(thread)]).collect()
    };
    let mut expected = vec![from(&|thread| words[thread] as usize % gpu.wave); 2];
    expected.extend((0..gpu.wave).map(|source| from(&|_| source)));
    assert_eq!(rows(gpu, "pick", &words, 2 + gpu.wave), expected);
}

fn ballots(gpu: &Gpu) {
    let only_the_last =
        (0..THREADS).map(|thread| u32::from((thread + 1) % gpu.wave == 0)).collect();
    for votes in [random_words(THREADS, 10).iter().map(|word| word % 2).collect(), only_the_last] {
        let votes: Vec<u32> = votes;
        let rows = rows(gpu, "vote", &votes, 5);
        for thread in 0..THREADS {
            let (wave, lane) =
                (&votes[thread / gpu.wave * gpu.wave..][..gpu.wave], thread % gpu.wave);
            let mask = wave.iter().rfold(0, |mask, &vote| mask << 1 | u64::from(vote));
            let before = wave[..lane].iter().sum();
            let expected =
                [mask as u32, (mask >> 32) as u32, before, mask.trailing_zeros(), gpu.wave as u32];
            assert_eq!(
                rows.iter().map(|row| row[thread]).collect::<Vec<_>>(),
                expected,
                "thread {thread}"
            );
        }
    }
}
