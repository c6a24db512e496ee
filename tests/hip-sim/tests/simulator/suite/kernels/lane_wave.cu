// Each kernel writes one row of results for each use of a primitive, a word for each thread.
#include "lane.cuh"

using namespace lf;

constexpr u32 THREADS = 128;

struct Params {
    const u32* input;
    u32* output;
    u32 count;
};

struct Rows {
    u32* next;

    LF_DEVICE void put(u32 word) {
        next[thread_index()] = word;
        next += THREADS;
    }
    LF_DEVICE void put(f32 number) { put(to_bits(number)); }
};

template <u32 VALUE>
struct Constant {
    static constexpr u32 value = VALUE;
};

// Calls `use` with each power of two up to LAST.
template <u32 LAST, u32 POWER = 1, class Use>
LF_DEVICE void for_each_power(Use use) {
    use(Constant<POWER>());
    if constexpr (POWER < LAST) for_each_power<LAST, 2 * POWER>(use);
}

#define AT_EACH_WIDTH(name, result)               \
    LF_KERNEL(THREADS, 1) void name(Params p) {   \
        Rows rows{p.output};                      \
        const u32 word = p.input[thread_index()]; \
        for_each_power<WAVE>([&](auto width) {    \
            constexpr u32 WIDTH = width.value;    \
            rows.put(result);                     \
        });                                       \
    }

AT_EACH_WIDTH(sum_words, wave_sum<WIDTH>(word))
AT_EACH_WIDTH(sum_squares, wave_sum<WIDTH>(from_bits(word) * from_bits(word)))
AT_EACH_WIDTH(max_words, wave_max<WIDTH>(word))
AT_EACH_WIDTH(max_floats, wave_max<WIDTH>(from_bits(word)))
AT_EACH_WIDTH(min_words, wave_min<WIDTH>(word))
AT_EACH_WIDTH(arg_max_key, wave_arg_max<WIDTH>(word % 4, word).key)
AT_EACH_WIDTH(arg_max_index, wave_arg_max<WIDTH>(word % 4, word).index)
AT_EACH_WIDTH(prefix_sum, wave_prefix_sum<WIDTH>(word))

LF_KERNEL(THREADS, 1) void swap(Params p) {
    Rows rows{p.output};
    const u32 word = p.input[thread_index()];
    for_each_power<WAVE / 2>([&](auto distance) {
        rows.put(shuffle_xor<distance.value>(word));
        rows.put(shuffle_xor<distance.value>(from_bits(word)));
    });
}

LF_KERNEL(THREADS, 1) void pick(Params p) {
    Rows rows{p.output};
    const u32 word = p.input[thread_index()];
    rows.put(shuffle(word, word % WAVE));
    rows.put(shuffle(from_bits(word), word % WAVE));
    for (u32 source = 0; source < WAVE; source++) rows.put(broadcast(word, source));
}

LF_KERNEL(THREADS, 1) void vote(Params p) {
    Rows rows{p.output};
    const LaneMask mask = ballot(p.input[thread_index()] != 0);
    rows.put(u32(mask));
    rows.put(u32(u64(mask) >> 32));
    rows.put(lanes_before(mask));
    rows.put(first_lane(mask));
    rows.put(count_ones(ballot(true)));
}
