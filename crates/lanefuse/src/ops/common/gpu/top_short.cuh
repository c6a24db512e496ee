// The k best and the mass of a row, by one wave and with no barrier. Instructions bound it: for
// each of the k about twenty in a short row, and seventy in a medium one.
#pragma once

#include "mass.cuh"
#include "order.cuh"

namespace lf::top_short {

constexpr u32 THREADS = 128, WAVES = THREADS / WAVE;
constexpr u32 MAX_SHORT_COLUMNS = 1024, MAX_MEDIUM_COLUMNS = 4096, MAX_K = 128;
// A lane's, of a chunk of a row.
constexpr u32 LOADS = 4;
// Below the key of any logit.
constexpr u32 TAKEN = 0;

// A wave's shared memory. That for a short row has all its keys.
struct Short {
    // Each lane looks after a run of them, which is at most a wave long.
    u32 keys[MAX_SHORT_COLUMNS];
    Entry best[MAX_K];
};

// A medium row has at most a chunk for each lane, and is read again from the cache.
struct Medium {
    Entry best[MAX_K];
};

// Consecutive columns, of which a lane has some that are a wave apart.
struct Chunk {
    static constexpr u32 COLUMNS = LOADS * WAVE;
    f32 values[LOADS];
    u32 first;
    u32 columns;

    template <class T>
    LF_DEVICE Chunk(const T* logits, u32 columns, u32 start)
        : first(start + lane_index()), columns(columns) {
        LF_UNROLL
        for (u32 at = 0; at < LOADS; ++at)
            values[at] = column(at) < columns ? to_f32(logits[column(at)]) : negative_infinity();
    }

    LF_DEVICE u32 column(u32 at) const { return first + at * WAVE; }
    LF_DEVICE u32 key(u32 at) const { return column(at) < columns ? key_of(values[at]) : TAKEN; }

    LF_DEVICE void show_to(RunningMass& running) const {
        f32 largest = -LARGEST_FINITE;
        LF_UNROLL
        for (f32 value : values) largest = max_number(largest, value);
        running.expect(largest);
        LF_UNROLL
        for (f32 value : values) running.see(value);
    }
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
LF_DEVICE Mass scan(Short& shared, const T* logits, u32 columns, u32 k, f32 scale) {
    const u32 run = divide_up(columns, WAVE), lane = lane_index();
    RunningMass running = {{}, scale};
    LF_NO_UNROLL
    for (u32 first = 0; first < run; first += LOADS) {
        const Chunk chunk(logits, columns, first * WAVE);
        chunk.show_to(running);
        LF_UNROLL
        for (u32 at = 0; at < LOADS; ++at) {
            if (first + at < run) shared.keys[chunk.column(at)] = chunk.key(at);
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

// The same. A lane's head is the best key that is left in the chunk of its number.
template <class T>
LF_DEVICE Mass scan(Medium& shared, const T* logits, u32 columns, u32 k, f32 scale) {
    static_assert(MAX_MEDIUM_COLUMNS <= WAVE * Chunk::COLUMNS);
    RunningMass running = {{}, scale};
    u32 head = TAKEN;
    Chunk next(logits, columns, 0);
    LF_NO_UNROLL
    for (u32 number = 0; number * Chunk::COLUMNS < columns; ++number) {
        const Chunk chunk = next;
        next = Chunk(logits, columns, (number + 1) * Chunk::COLUMNS);
        chunk.show_to(running);
        u32 best = TAKEN;
        LF_UNROLL
        for (u32 at = 0; at < LOADS; ++at) best = larger(best, chunk.key(at));
        best = wave_max(best);
        if (lane_index() == number) head = best;
    }

    Entry taken = ~ABSENT;
    LF_NO_UNROLL
    for (u32 rank = 0; rank < k; ++rank) {
        const u32 owner = first_lane(ballot(head == wave_max(head)));
        const Chunk chunk(logits, columns, owner * Chunk::COLUMNS);
        Entry best = ABSENT;
        u32 second = TAKEN;
        LF_UNROLL
        for (u32 at = 0; at < LOADS; ++at) {
            const Entry own = lowest_with(chunk.key(at)) | ~chunk.column(at),
                        left = own < taken ? own : ABSENT;
            second = larger(second, smaller(key_of(best), key_of(left)));
            best = larger(best, left);
        }
        taken = wave_best(best);
        const u32 rest = wave_max(best == taken ? second : key_of(best));
        if (lane_index() == owner) head = rest, shared.best[rank] = taken;
    }
    wave_sync();
    return wave_total(running.mass, scale);
}

}  // namespace lf::top_short
