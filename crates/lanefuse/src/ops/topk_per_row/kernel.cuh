// topk_per_row. The tuned kernels list a few thousand candidates in one pass over a row, and then
// one block selects among those in its registers. They differ in who makes the list:
//
// - block: the same block. Memory bandwidth bounds it.
// - cluster: the blocks of a cluster, each for a part, who copy theirs into the first one's.
// - split: any number of blocks, who add theirs to one in scratch. The last to do so goes on.
//
// Latency bounds the last two: a sample, the pass, the hand-over and a selection, one after
// another. `many` is `block` for a larger k: its list may be in scratch, and is in the order of the
// columns. The baseline selects over the whole row.
#pragma once

#include "per_row.cuh"
#include "sort.cuh"
#include "top_chosen.cuh"
#include "topk_ordered.cuh"

namespace lf::topk_per_row {

constexpr u32 CLUSTER_BLOCKS = 8;
constexpr u32 BASELINE_THREADS = 1024;

enum class Order : u32 { INDEX, VALUE, ANY };

struct Params {
    Rows scores;
    Rows indices;
    Rows values;
    PerRow starts;
    PerRow ends;
    void* scratch;
    u32* counters;
    u32 first_row;
    u32 rows;
    u32 columns;
    u32 k;
    u32 next_n;
    u32 parts;
    Order order;
    u32 is_relative;
    u32 index_size;
};

// Plain ends are the lengths of sequences with one row each.
template <class T>
LF_DEVICE Window<T> window_of(const Params& p, u32 row) {
    const u32 sequence = p.next_n == 1 ? row : row / p.next_n;
    const i64 later_rows = (sequence + 1) * p.next_n - 1 - row, columns = p.columns;
    const i64 start = p.starts.integer(row, 0), length = p.ends.integer(sequence, columns);
    const i64 begin = clamp<i64>(start, 0, columns);
    const i64 end = clamp(length, begin + later_rows, columns + later_rows) - later_rows;
    return {p.scores.start<const T>(row), u32(begin), u32(end)};
}

// A row's outputs.
template <class T>
struct Results {
    const Params& p;
    const Window<T>& window;
    u8* indices;
    f32* values;

    LF_DEVICE Results(const Params& p, const Window<T>& window, u32 row)
        : p(p),
          window(window),
          indices(p.indices.start<u8>(row)),
          values(p.values.start<f32>(row)) {}

    // The value is read again, since a key has lost the sign of a zero.
    LF_DEVICE void write(u32 place, u32 column) const {
        write_index(indices, p.index_size, place, column - (p.is_relative ? window.begin : 0));
        if (p.values.is_present()) values[place] = to_f32(window.row[column]);
    }

    // Writes the first `count` places, and pads the rest.
    template <u32 BLOCK, class ColumnAt>
    LF_DEVICE void write_all(u32 count, ColumnAt column_at) const {
        for (u32 place = thread_index(); place < count; place += BLOCK)
            write(place, column_at(place));
        pad<BLOCK>(count);
    }

    template <u32 BLOCK>
    LF_DEVICE void pad(u32 count) const {
        LF_NO_UNROLL
        for (u32 place = count + thread_index(); place < p.k; place += BLOCK) {
            write_index(indices, p.index_size, place, -1);
            if (p.values.is_present()) values[place] = negative_infinity();
        }
    }
};

// A counting sort by the columns' leading bits, after which each counts the lesser in its bucket.
template <class T>
LF_DEVICE void write_by_index(Shared& shared, const Results<T>& results, u32 k) {
    constexpr u32 TURNS = MAX_K / THREADS;
    static_assert(Selection::DIGITS == 2 * THREADS);
    u32* const counts = shared.selection.counts;
    const u32 shift = bit_length((results.window.len() - 1) >> Selection::DIGIT_BITS);
    const auto bucket_of = [&](u32 column) { return (column - results.window.begin) >> shift; };

    u32 columns[TURNS], arrivals[TURNS];
    LF_UNROLL
    for (u32 turn = 0; turn < TURNS; ++turn) {
        if (turn * THREADS + thread_index() >= k) break;
        columns[turn] = index_of(shared.chosen.entries[turn * THREADS + thread_index()]);
        arrivals[turn] = atomic_add(&counts[bucket_of(columns[turn])], 1u);
    }
    block_sync();

    // Each count becomes the place where its bucket starts.
    const u32 even = counts[2 * thread_index()], odd = counts[2 * thread_index() + 1];
    const u32 before = shared.selection.sum.before(even + odd);
    counts[2 * thread_index()] = before;
    counts[2 * thread_index() + 1] = before + even;
    block_sync();
    LF_UNROLL
    for (u32 turn = 0; turn < TURNS; ++turn) {
        if (turn * THREADS + thread_index() >= k) break;
        shared.chosen.by_bucket[counts[bucket_of(columns[turn])] + arrivals[turn]] = columns[turn];
    }
    block_sync();

    for (u32 at = thread_index(); at < k; at += THREADS) {
        const u32 column = shared.chosen.by_bucket[at], bucket = bucket_of(column);
        const u32 first = counts[bucket],
                  end = bucket + 1 < Selection::DIGITS ? counts[bucket + 1] : k;
        u32 place = first;
        for (u32 other = first; other < end; ++other)
            place += shared.chosen.by_bucket[other] < column;
        results.write(place, column);
    }
}

// `gather(window)` lists a long window's candidates in the shared memory of one of the row's
// blocks, and tells whether that is this one.
template <class T, class Gather>
LF_DEVICE void select_row(const Params& p, Shared& shared, u32 row, u32 part, Gather gather) {
    const Window<T> window = window_of<T>(p, row);
    const u32 k = smaller(p.k, window.len());
    const bool is_sampled = window.len() > CAPACITY;
    if (!is_sampled && part != 0) return;
    if (k == window.len() && (p.order != Order::VALUE || k == 0)) {
        const auto column_at = [&window](u32 place) { return window.begin + place; };
        return Results<T>(p, window, row).template write_all<THREADS>(k, column_at);
    }

    if (is_sampled && !gather(window)) return;
    u32 count = is_sampled ? shared.list.count : list_all(shared.list, window);
    if (!is_usable(count, k)) count = list_again(shared.list, shared.selection, window, k, count);
    choose(shared, count, k);

    const Results<T> results(p, window, row);
    if (p.order == Order::INDEX) return write_by_index(shared, results, k);
    if (p.order == Order::VALUE) sort_best_first<THREADS>(shared.chosen.entries, k);
    u32 columns[MAX_K / THREADS];
    LF_UNROLL
    for (u32 turn = 0; turn < MAX_K / THREADS; ++turn)
        columns[turn] = index_of(shared.chosen.entries[turn * THREADS + thread_index()]);
    LF_UNROLL
    for (u32 turn = 0; turn < MAX_K / THREADS; ++turn) {
        if (const u32 place = turn * THREADS + thread_index(); place < k)
            results.write(place, columns[turn]);
    }
    results.template pad<THREADS>(k);
}

template <class T>
LF_DEVICE void block(const Params& p) {
    LF_SHARED Shared shared;
    select_row<T>(p, shared, p.first_row + block_index(), 0, [&](const Window<T>& window) {
        list_part<ROW_ELEMENTS<T>>(shared.list, shared.selection, window, p.k, 0, 1);
        return true;
    });
}

#ifdef LF_CLUSTER
template <class T>
LF_DEVICE void cluster(const Params& p) {
    LF_SHARED Shared shared;
    LF_SHARED u32 counts[CLUSTER_BLOCKS];
    const u32 part = block_index() % CLUSTER_BLOCKS;
    select_row<T>(p, shared, block_index() / CLUSTER_BLOCKS, part, [&](const Window<T>& window) {
        cluster_announce();
        const u32 own = list_part<PART_ELEMENTS>(shared.list, shared.selection, window, p.k, part,
                                                 CLUSTER_BLOCKS);
        cluster_await();
        if (thread_index() < CLUSTER_BLOCKS) *in_block(&counts[part], thread_index()) = own;
        cluster_sync();
        const u32 of_lane = lane_index() < CLUSTER_BLOCKS ? counts[lane_index()] : 0;
        const u32 count = wave_sum(of_lane), before = wave_sum(lane_index() < part ? of_lane : 0);
        if (part != 0 && count <= CAPACITY) {
            copy(in_block(shared.list.candidates, 0) + before, shared.list.candidates, own);
        }
        if (thread_index() == 0) shared.list.count = count;
        cluster_sync();
        return part == 0;
    });
}
#endif

template <class T>
LF_DEVICE void split(const Params& p) {
    LF_SHARED Shared shared;
    const u32 row = block_index() / p.parts, part = block_index() % p.parts;
    select_row<T>(p, shared, row, part, [&](const Window<T>& window) {
        Candidate* merged = static_cast<Candidate*>(LF_IN_GLOBAL(p.scratch)) + row * CAPACITY;
        const u32 own =
            list_part<PART_ELEMENTS>(shared.list, shared.selection, window, p.k, part, p.parts);
        return hand_over(shared, own, merged, LF_IN_GLOBAL(p.counters) + 2 * row, p.parts);
    });
}

// `near` is shared memory for CAPACITY entries, and may be the list.
template <class T>
LF_DEVICE void select_many(const Params& p, Selection& selection, Entry* near, Entry* list,
                           u32 room) {
    for (u32 row = block_index(); row < p.rows; row += block_count()) {
        const Window<T> window = window_of<T>(p, row);
        const u32 k = smaller(p.k, window.len()),
                  count = list_many(selection, window, k, list, room);
        const auto listed = each_of<THREADS>(count, [list](u32 at) { return list[at]; });
        const Entry floor = count == k ? NO_FLOOR : exact_floor<THREADS>(selection, listed, k);
        block_sync();

        const auto finish_in = [&](Entry* best) {
            keep(selection.sum, list, count, floor, best, k);
            if (p.order == Order::VALUE) sort_best_first<THREADS>(best, k);
            const auto column_at = [best](u32 place) { return index_of(best[place]); };
            Results<T>(p, window, row).template write_all<THREADS>(k, column_at);
        };
        if (list == near || k <= CAPACITY) {
            finish_in(near);
        } else {
            finish_in(list);
        }
        block_sync();
    }
}

// Each kind of memory gets code of its own, since a pointer to either is slow.
template <class T>
LF_DEVICE void many(const Params& p) {
    LF_SHARED Selection selection;
    LF_SHARED Entry near[CAPACITY];
    const u32 room = smaller(larger(2 * p.k, CAPACITY), p.columns);
    if (room <= CAPACITY) return select_many<T>(p, selection, near, near, room);
    Entry* far = static_cast<Entry*>(LF_IN_GLOBAL(p.scratch)) + u64(block_index()) * room;
    select_many<T>(p, selection, near, far, room);
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    LF_SHARED Selection selection;
    Entry* best = static_cast<Entry*>(p.scratch) + u64(block_index()) * smaller(p.k, p.columns);
    for (u32 row = block_index(); row < p.rows; row += block_count()) {
        const Window<T> window = window_of<T>(p, row);
        const u32 k = smaller(p.k, window.len());
        if (k > 0) {
            const auto entry_at = [&window](u32 offset) { return window.at(offset); };
            select_best<BASELINE_THREADS>(selection, window.len(), entry_at, k, best);
        }
        if (p.order == Order::INDEX) {
            // Without their keys, the entries with the lower indices come first.
            for (u32 at = thread_index(); at < k; at += BASELINE_THREADS) best[at] = u32(best[at]);
            block_sync();
        }
        if (p.order != Order::ANY) sort_best_first<BASELINE_THREADS>(best, k);
        const auto column_at = [best](u32 place) { return index_of(best[place]); };
        Results<T>(p, window, row).template write_all<BASELINE_THREADS>(k, column_at);
    }
}

}  // namespace lf::topk_per_row
