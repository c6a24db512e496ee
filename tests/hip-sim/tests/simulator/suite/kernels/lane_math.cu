// Each kernel maps three words to a few results, for every triple of the input.
#include "lane.cuh"

using namespace lf;

struct Params {
    const u32* input;
    u32* output;
    u32 count;
};

#define MAP(name, ...)                                                                       \
    LF_KERNEL(128, 1) void name(Params p) {                                                  \
        for (u32 at = thread_index(); at < p.count / 3; at += 128) {                         \
            [[maybe_unused]] const u32 a = p.input[3 * at], b = p.input[3 * at + 1],         \
                                       c = p.input[3 * at + 2];                              \
            [[maybe_unused]] const f32 x = from_bits(a), y = from_bits(b), z = from_bits(c); \
            const u32 results[] = {__VA_ARGS__};                                             \
            constexpr u32 COUNT = sizeof(results) / sizeof(u32);                             \
            for (u32 i = 0; i < COUNT; i++) p.output[COUNT * at + i] = results[i];           \
        }                                                                                    \
    }

MAP(integers, count_ones(a), count_ones(u64(a) << 32 | b), leading_zeros(a),
    u32(dot_bytes(a, b, c)), look_up_bytes(a, b, c & 0x07070707))
MAP(floats, to_bits(max_number(x, y)), to_bits(min_number(x, y)), to_bits(mul_add(x, y, z)))
MAP(approximations, to_bits(fast_exp2(x)), to_bits(fast_log2(y)), to_bits(fast_reciprocal(x)),
    to_bits(fast_rsqrt(y)))

#define CONVERSIONS(T)                                                                        \
    MAP(convert_##T, to_bits(to_f32(T{u16(c)})), from_f32<T>(x).bits, pair_from_f32<T>(x, y), \
        pair_max<T>(a, b))
CONVERSIONS(f16)
CONVERSIONS(bf16)
