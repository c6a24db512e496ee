// The arithmetic of a draw. The twin of the host's draw.rs, which explains it. They agree to the
// bit.
#pragma once

#include "order.cuh"
#include "philox.cuh"

namespace lf::sample {

constexpr f32 PEAK_MASS = 1u << 31;

LF_DEVICE u64 high_product(u64 a, u64 b) {
    const auto low = [](u64 word) { return u64(u32(word)); };
    const u64 middle = (a >> 32) * low(b) + (low(a) * low(b) >> 32);
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((low(a) * (b >> 32) + low(middle)) >> 32);
}

struct Balance {
    f32 peak;
    f32 scale;

    LF_DEVICE u32 mass(f32 logit) const {
        constexpr f32 ROUNDER = (3 << 22) + 127 + 31, LEAST_EXPONENT = -40;
        const f32 exponent = max_number(rounded_product(logit - peak, scale), LEAST_EXPONENT);
        const f32 whole = exponent + ROUNDER, fraction = exponent - (whole - ROUNDER);
        f32 power = rounded_product(0.009582853f, fraction) + 0.055906426f;
        power = rounded_product(power, fraction) + 0.24024099f;
        power = rounded_product(power, fraction) + 0.6931242f;
        power = rounded_product(power, fraction) + 1;
        // This product is exact, so fusing it changes nothing.
        return mul_add(power, from_bits(to_bits(whole) << 23), 0.5f);
    }
};

struct Settings {
    i64 top_k;
    u64 seed;
    u64 offset;
    f32 temperature;
    f32 top_p;
    f32 min_p;
    u32 row_step;

    LF_DEVICE bool has_valid_temperature() const { return temperature >= 0; }
    LF_DEVICE bool is_random() const { return temperature > 0 && !(min_p > 1); }
    LF_DEVICE bool has_top_p() const { return top_p < 1; }

    LF_DEVICE u64 limit(u64 total) const {
        if (!has_top_p()) return total;
        const u32 share = max_number(top_p, 0) * 2 * PEAK_MASS;
        return larger(high_product(total, u64(share) << 32), u64{1});
    }

    LF_DEVICE u32 least_mass() const { return max_number(min_p, 0) * PEAK_MASS; }

    LF_DEVICE f32 scale() const { return min_number(LOG2_E / temperature, LARGEST_FINITE); }

    LF_DEVICE u64 random(u32 row, u32 attempt) const {
        const Bytes16 bits = philox(offset, offset >> 32, row * row_step, attempt, seed);
        return u64(bits.words[1]) << 32 | bits.words[0];
    }
};

}  // namespace lf::sample
