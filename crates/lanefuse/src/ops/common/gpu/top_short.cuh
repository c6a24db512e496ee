// The k best and the mass of a short row, by one wave and with no barrier. Instructions bound it:
// about twenty for each of the k.
#pragma once

#include "mass.cuh"
#include "order.cuh"

namespace lf::top_short {

constexpr u32 THREADS = 128, WAVES = THREADS / WAVE;
constexpr u32 MAX_COLUMNS = 1024, MAX_K = 128;

// A wave's.
struct Shared {
    // Each lane looks after a run of them, which is at most a wave long.
    u32 keys[MAX_COLUMNS];
    Entry best[MAX_K];
};

// Calls `work(row)` for each of this wave's rows.
template <class Work>
LF_DEVICE void for_each_row(u32 rows, Work work) {
    LF_NO_UNROLL
    for (u32 row = block_index() * WAVES + broadcast(wave_index(), 0); row < rows;
         row += block_count() * WAVES) {
        work(row);
        wave_sync();
    }
}

// Leaves the k best in `shared.best`, best first.
template <class T>
LF_DEVICE Mass scan(Shared& shared, const T* logits, u32 columns, u32 k, f32 scale) {
    // Below the key of any logit.
    constexpr u32 TAKEN = 0, LOADS = 4;
    const u32 run = divide_up(columns, WAVE), lane = lane_index();
    RunningMass running = {{}, scale};
    LF_NO_UNROLL
    for (u32 first = 0; first < run; first += LOADS) {
        f32 values[LOADS], largest = -LARGEST_FINITE;
        LF_UNROLL
        for (u32 at = 0; at < LOADS; ++at) {
            const u32 column = (first + at) * WAVE + lane;
            values[at] = column < columns ? to_f32(logits[column]) : negative_infinity();
            largest = max_number(largest, values[at]);
        }
        running.expect(largest);
        LF_UNROLL
        for (u32 at = 0; at < LOADS; ++at) {
            const u32 column = (first + at) * WAVE + lane;
            running.see(values[at]);
            if (first + at < run)
                shared.keys[column] = column < columns ? key_of(values[at]) : TAKEN;
        }
    }
    wave_sync();
    u32 head = TAKEN;
    // Lanes start at different places, and so in different banks.
    for (u32 seen = 0, at = lane * run / WAVE; seen < run; ++seen, at = at + 1 < run ? at + 1 : 0)
        head = larger(head, shared.keys[lane * run + at]);
    wave_sync();

    // The first lane with the best head has the next entry, and all lanes search its run for that.
    LF_NO_UNROLL
    for (u32 rank = 0; rank < k; ++rank) {
        const u32 key = wave_max(head), owner = first_lane(ballot(head == key));
        const u32 column = owner * run + lane, own = lane < run ? shared.keys[column] : TAKEN;
        const bool is_taken = lane == first_lane(ballot(own == key));
        if (is_taken) shared.keys[column] = TAKEN, shared.best[rank] = lowest_with(key) | ~column;
        const u32 rest = wave_max(is_taken ? TAKEN : own);
        if (lane == owner) head = rest;
    }
    wave_sync();
    return wave_total(running.mass, scale);
}

}  // namespace lf::top_short
