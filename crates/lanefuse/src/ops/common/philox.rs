//! Random bits from a counter and a key. `philox.cuh` is its twin.

/// Philox4x32-10, by Salmon, Moraes, Dror and Shaw.
#[inline(always)]
pub(crate) fn philox(counter: [u32; 4], key: [u32; 2]) -> [u32; 4] {
    let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
    let counter = [pair(counter[0], counter[1]), pair(counter[2], counter[3])];
    let [early, late] = philox_in_pairs(counter, pair(key[0], key[1]));
    [early, early >> 32, late, late >> 32].map(|word| word as u32)
}

/// The same with two words in each number, the first in the low half. Within, a word has 64 bits whose
/// high half means nothing: a loop over counters then needs no shuffles between its products.
#[inline(always)]
pub(crate) fn philox_in_pairs([early, late]: [u64; 2], key: u64) -> [u64; 2] {
    const LOW: u64 = u32::MAX as u64;
    let (mut words, mut key) = ([early, early >> 32, late, late >> 32], [key & LOW, key >> 32]);
    for _ in 0..10 {
        let [a, b, c, d] = words;
        let (first, second) = ((a & LOW) * 0xd251_1f53, (c & LOW) * 0xcd9e_8d57);
        words = [second >> 32 ^ b ^ key[0], second, first >> 32 ^ d ^ key[1], first];
        key = [key[0] + 0x9e37_79b9, key[1] + 0xbb67_ae85];
    }
    [words[0] & LOW | words[1] << 32, words[2] & LOW | words[3] << 32]
}

#[test]
fn philox_gives_its_authors_known_answers() {
    assert_eq!(philox([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    assert_eq!(
        philox([0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344], [0xa409_3822, 0x299f_31d0]),
        [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1]
    );
}
