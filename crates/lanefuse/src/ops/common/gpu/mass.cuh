// The denominator of a softmax, gathered in one pass and merged in a fixed order.
#pragma once

#include "vectors.cuh"

namespace lf {

// The sum of some logits' weights, 2^((logit - peak) * scale).
struct Mass {
    // The largest logit. It starts finite, so that -inf weighs 0 and not NaN.
    f32 peak = -LARGEST_FINITE;
    f32 sum = 0;

    // Subtracting first costs an instruction, but cannot overflow or cancel at any magnitude.
    LF_DEVICE f32 weight(f32 logit, f32 scale) const { return fast_exp2((logit - peak) * scale); }

    LF_DEVICE void raise_peak(f32 logit, f32 scale) {
        const f32 old_peak = peak;
        peak = max_number(peak, logit);
        sum *= weight(old_peak, scale);
    }

    LF_DEVICE void add(Mass other, f32 scale) {
        raise_peak(other.peak, scale);
        sum += other.sum * weight(other.peak, scale);
    }

    // NaN and +inf make the sum NaN, and a row of -inf leaves it 0.
    LF_DEVICE bool is_distribution() const { return sum > 0; }

    LF_DEVICE u64 pack() const { return u64(to_bits(peak)) << 32 | to_bits(sum); }
    static LF_DEVICE Mass unpack(u64 bits) { return {from_bits(bits >> 32), from_bits(u32(bits))}; }
};

LF_DEVICE Mass wave_total(Mass own, f32 scale) {
    own.raise_peak(wave_max(own.peak), scale);
    return {own.peak, wave_sum(own.sum)};
}

// In shared memory: every thread offers its mass, and after a barrier any wave can take the total.
template <u32 THREADS>
struct BlockMass {
    u64 of_wave[THREADS / WAVE];

    LF_DEVICE void offer(Mass own, f32 scale) {
        const Mass total = wave_total(own, scale);
        if (lane_index() == 0) of_wave[wave_index()] = total.pack();
    }

    LF_DEVICE Mass total(f32 scale) const {
        const bool has_wave = lane_index() < THREADS / WAVE;
        return wave_total(has_wave ? Mass::unpack(of_wave[lane_index()]) : Mass{}, scale);
    }

    // The plain way, which reads the logits twice. It has a barrier, and needs another before the
    // next.
    template <class LogitAt>
    LF_DEVICE Mass of(u32 count, LogitAt logit_at, f32 scale) {
        Mass own;
        for (u32 at = thread_index(); at < count; at += THREADS)
            own.peak = max_number(own.peak, logit_at(at));
        CompensatedSum sum;
        for (u32 at = thread_index(); at < count; at += THREADS)
            sum.add(own.weight(logit_at(at), scale));
        offer({own.peak, sum.total}, scale);
        block_sync();
        return total(scale);
    }
};

// A thread's mass as logits stream past. It is told of each batch's largest before it sees the
// batch.
struct RunningMass {
    Mass mass;
    f32 scale;

    LF_DEVICE void expect(f32 largest) { mass.raise_peak(largest, scale); }

    LF_DEVICE void see(f32 logit) { mass.sum += mass.weight(logit, scale); }

    template <class T>
    LF_DEVICE void see(const Bytes16& logits) {
        f32 sum = mass.weight(element<T>(logits, 0), scale);
        LF_UNROLL
        for (u32 at = 1; at < PER_VECTOR<T>; ++at)
            sum += mass.weight(element<T>(logits, at), scale);
        mass.sum += sum;
    }
};

}  // namespace lf
