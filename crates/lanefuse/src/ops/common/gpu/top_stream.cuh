// A block finds the k best of a span of a row, for k up to MAX_K, while reading it once.
//
// The span goes by in tiles of several 16-byte vectors a thread. From the threads' running maxima
// comes a bound that k values are known to reach, and only vectors whose largest element reaches it
// too are stashed in shared memory: on ordinary rows a few hundred. Stashing whole vectors keeps
// branches out of the loop, and the k best values always lie in the k best vectors. If ties fill
// the stash, it is cut back to just those, which costs time but never the answer.
#pragma once

#include "rank.cuh"
#include "span.cuh"

namespace lf::top_stream {

constexpr u32 THREADS = 256;
constexpr u32 WAVES = THREADS / WAVE;
constexpr u32 LOADS = 8;  // Vectors in flight for each thread.
constexpr u32 TILE = THREADS * LOADS;
constexpr u32 MAX_K = THREADS / 2;

// In shared memory.
struct Stash {
    static constexpr u32 CAPACITY = 1024;

    // A thread that starts within the capacity may finish beyond it.
    Bytes16 vectors[CAPACITY + LOADS];
    u32 positions[CAPACITY + LOADS];
    // Counts the vectors that found no room too.
    u32 count;
    u32 wave_bounds[WAVES];
    Entry loose[2 * PER_VECTOR<bf16>];
};

// The `rank`-th largest of the lanes' keys.
LF_DEVICE u32 wave_ranked_key(u32 key, u32 rank) {
    for (u32 seen = 0;;) {
        const u32 largest = wave_max(key);
        seen += count_ones(ballot(key == largest));
        if (seen >= rank) return largest;
        if (key == largest) key = 0;
    }
}

// Keeps the k best vectors of a full stash, and returns a floor that just those reach.
template <class T>
LF_DEVICE Entry cut_back(Stash& stash, Ranking& ranking, u32 k) {
    const auto entry_at = [&stash](u32 slot) {
        return entry(vector_max<T>(stash.vectors[slot]), stash.positions[slot]);
    };
    const Entry floor =
        exact_floor<THREADS>(ranking.selection, each_of<THREADS>(Stash::CAPACITY, entry_at), k);
    gather<THREADS>(ranking.selection, Stash::CAPACITY, entry_at, floor,
                    [&ranking](u32 place, u32 slot, Entry) { ranking.finalists[place] = slot; });

    const u32 place = thread_index(), slot = place < k ? u32(ranking.finalists[place]) : 0;
    // Copied whole, the vector would cross the barrier in AMD's scratch memory.
    const auto& [a, b, c, d] = stash.vectors[slot].words;
    const Bytes16 vector{{a, b, c, d}};
    const u32 position = stash.positions[slot];
    block_sync();
    if (place < k) {
        stash.vectors[place] = vector;
        stash.positions[place] = position;
    }
    if (place == 0) stash.count = k;
    block_sync();
    return floor;
}

// Makes room for the vectors that overflowed, and returns a key that k stashed vectors reach. Bit i
// of `wanted` stands for this thread's load i of the tile, and `slot` is where the first was to go.
// The vectors are loaded again, so that the tile need not stay in registers for this rare path.
template <class T>
LF_COLD u32 overflow(Stash& stash, Ranking& ranking, const Bytes16* vectors, u32 first, u32 wanted,
                     u32 slot, u32 k) {
    for (; slot < Stash::CAPACITY && wanted != 0; ++slot) wanted &= wanted - 1;
    for (;;) {
        const Entry floor = cut_back<T>(stash, ranking, k);
        LF_NO_UNROLL
        for (u32 load = 0; load < LOADS; ++load) {
            if ((wanted >> load & 1) == 0) continue;
            const u32 position = first + load * THREADS;
            const Bytes16 vector = vectors[position];
            if (entry(vector_max<T>(vector), position) >= floor) {
                slot = atomic_add(&stash.count, 1u);
                if (slot >= Stash::CAPACITY) continue;
                stash.vectors[slot] = vector;
                stash.positions[slot] = position;
            }
            wanted &= ~(1u << load);
        }
        block_sync();
        if (stash.count <= Stash::CAPACITY) return key_of(floor);
    }
}

// One thread's share of a tile: every THREADS-th vector from `first`, of which `count` exist.
template <class T>
struct Tile {
    Bytes16 vectors[LOADS];
    f32 maxima[LOADS];
    u32 first;
    u32 count;

    LF_DEVICE Tile(const Span<T>& span, u32 start) : first(start + thread_index()) {
        count = smaller((span.vector_count + THREADS - 1 - first) / THREADS, LOADS);
        const Bytes16* own = span.vectors + first;
        if (count == LOADS) {
            LF_UNROLL
            for (u32 load = 0; load < LOADS; ++load)
                vectors[load] = load_once(own + load * THREADS);
        } else {
            // All ones is NaN in every type, and no maximum takes notice of it.
            LF_UNROLL
            for (u32 load = 0; load < LOADS; ++load) {
                vectors[load] = {{~0u, ~0u, ~0u, ~0u}};
                if (load < count) vectors[load] = load_once(own + load * THREADS);
            }
        }
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) maxima[load] = vector_max<T>(vectors[load]);
    }

    LF_DEVICE f32 max_with(f32 largest) const {
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) largest = max_number(largest, maxima[load]);
        return largest;
    }

    template <class Observer>
    LF_DEVICE void show_to(Observer& observer) const {
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) {
            if (load == count) break;
            observer.template see<T>(vectors[load]);
        }
    }

    // A bit for each vector whose largest element reaches `key`.
    LF_DEVICE u32 reaching(u32 key) const {
        const f32 floor = value_of_key(key);
        u32 mask = 0;
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) mask |= u32(maxima[load] >= floor) << load;
        return key <= NAN_KEY ? (1u << count) - 1 : mask;
    }

    // Stashes the `wanted` vectors in consecutive slots if the first is within the capacity, and
    // returns that slot.
    LF_DEVICE u32 put_in(Stash& stash, u32 wanted) const {
        if (wanted == 0) return Stash::CAPACITY;
        const u32 first_slot = atomic_add(&stash.count, count_ones(wanted));
        if (first_slot >= Stash::CAPACITY) return first_slot;
        u32 slot = first_slot;
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) {
            if (wanted >> load & 1) {
                stash.vectors[slot] = vectors[load];
                stash.positions[slot++] = first + load * THREADS;
            }
        }
        return first_slot;
    }
};

// Reads the span, which has at least k elements, and shows every one to the thread's `observer`.
// Afterwards the stash holds the k best. Returns a key that they all reach.
template <class T, class Observer>
LF_DEVICE u32 collect(Stash& stash, Ranking& ranking, const Span<T>& span, u32 k,
                      Observer& observer) {
    const bool has_loose = thread_index() < span.loose_count;
    const T loose = has_loose ? span.load_loose(thread_index()) : T{};
    if (thread_index() == 0) stash.count = 0;

    // A short span leaves the last waves little or nothing, so the bound is for the others to find.
    const u32 full_waves = clamp(span.vector_count / WAVE, 1u, WAVES);
    const u32 share = wave_index() < full_waves ? divide_up(k, full_waves) : 0;

    f32 largest = not_a_number();
    u32 bound = 0;
    for (u32 start = 0; start < span.vector_count; start += TILE) {
        const Tile<T> tile(span, start);
        largest = tile.max_with(largest);
        // If each wave has its share of k lanes at or above some key, the block has k at the least.
        const u32 wave_bound = share == 0 ? ~0u : wave_ranked_key(key_of(largest), share);
        if (lane_index() == 0) stash.wave_bounds[wave_index()] = wave_bound;
        observer.expect(largest);
        tile.show_to(observer);
        block_sync();

        // Equalling the earlier tiles' bound is not enough, since their indices are lower.
        const u32 earlier_bound = bound;
        bound = larger(bound, wave_min(stash.wave_bounds[lane_index() % WAVES]));
        const u32 wanted = tile.reaching(larger(bound, earlier_bound + 1));
        const u32 slot = tile.put_in(stash, wanted);
        block_sync();
        if (stash.count > Stash::CAPACITY) {
            bound = larger(bound,
                           overflow<T>(stash, ranking, span.vectors, tile.first, wanted, slot, k));
        }
    }

    if (span.vector_count == 0) block_sync();  // All must see the count.
    if (has_loose) {
        observer.expect(to_f32(loose));
        observer.see(to_f32(loose));
        stash.loose[thread_index()] = entry(to_f32(loose), span.loose_column(thread_index()));
    }
    return bound;
}

// After `collect`, puts the k best in `best`, best first. It has the barriers of rank_best.
template <class T>
LF_DEVICE void rank(Stash& stash, Ranking& ranking, const Span<T>& span, u32 bound, u32 k,
                    Entry* best) {
    const u32 stashed = stash.count * PER_VECTOR<T>;
    const auto entry_at = [&stash, stashed, first_column = span.first_column](u32 at) {
        if (at >= stashed) return stash.loose[at - stashed];
        const u32 offset = stash.positions[at / PER_VECTOR<T>] * PER_VECTOR<T> + at % PER_VECTOR<T>;
        const f32 value = element<T>(stash.vectors[at / PER_VECTOR<T>], at % PER_VECTOR<T>);
        return entry(value, first_column + offset);
    };
    rank_best<THREADS>(ranking, stashed + span.loose_count, entry_at, lowest_with(bound), k, best);
}

}  // namespace lf::top_stream
