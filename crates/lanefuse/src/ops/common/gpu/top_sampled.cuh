// Blocks find a few thousand candidates for the k best of a row, while reading it once.
//
// A sample of a sixteenth of the row tells which entry has about so many above it, and one pass
// lists all that reach this floor. The aim lies midway between k and the list's capacity, so only
// a row that misleads the sample comes out with too few or too many. It is then read again, which
// costs time but never the answer. The floor is a whole entry, so ties are no special case.
#pragma once

#include "select.cuh"
#include "span.cuh"

namespace lf::top_sampled {

constexpr u32 THREADS = 512;
constexpr u32 MAX_K = 2048;
constexpr u32 CAPACITY = 5120;

struct alignas(8) Candidate {
    f32 value;
    u32 column;
};

// In shared memory. If the count is beyond the capacity, the candidates mean nothing.
struct List {
    Candidate candidates[CAPACITY];
    u32 count;
};

// The columns of a row in which to select.
template <class T>
struct Window {
    const T* row;
    u32 begin;
    u32 end;

    LF_DEVICE u32 len() const { return end - begin; }
    LF_DEVICE Entry at(u32 offset) const {
        return entry(to_f32(row[begin + offset]), begin + offset);
    }
};

// Each thread's best of some evenly spaced columns, in a window that is longer than the list.
struct Sample {
    static constexpr u32 SPARSITY = 16;
    static constexpr u32 LOADS = 8;  // In flight for each thread.

    u32 per_thread;
    Entry own;

    template <class T>
    LF_DEVICE explicit Sample(const Window<T>& window, u32 sparsity = SPARSITY)
        : per_thread(divide_up(window.len(), THREADS * sparsity)) {
        const u32 stride = window.len() / per_thread;
        const u32 first = window.begin + place_within(stride, window.len());
        f32 best = not_a_number();
        u32 best_column = 0;
        // Backwards, so that of equal values the first is kept.
        for (i32 left = per_thread; left > 0; left -= LOADS) {
            const auto column = [=](i32 load) {
                return first + larger(left - 1 - load, 0) * stride;
            };
            f32 values[LOADS];
            LF_UNROLL
            for (u32 load = 0; load < LOADS; ++load)
                values[load] = to_f32(window.row[column(load)]);
            LF_UNROLL
            for (f32 value : values) best = max_number(best, value);
            LF_UNROLL
            for (u32 load = 0; load < LOADS; ++load) {
                if (values[load] == best || best != best) best_column = column(load);
            }
        }
        own = entry(best, best_column);
    }

    // Threads take runs of neighbours, which memory delivers together: longer ones where there are
    // samples to spare. A run lies anywhere in the first 3/4 of its share, so that no two meet.
    static LF_DEVICE u32 place_within(u32 stride, u32 len) {
        constexpr u32 GOLDEN_RATIO = 0x9e3779b9;
        const u32 run_log2 = len < 1 << 17 ? 2 : 4, run = thread_index() >> run_log2;
        const u32 share = u32((u64{1} << 32) / THREADS) << run_log2;
        const u32 fraction = run * share + share_of(share / 4 * 3, run * GOLDEN_RATIO);
        const u32 run_start = share_of(stride >> run_log2, fraction) << run_log2;
        return run_start + thread_index() - (run << run_log2);
    }

    // An entry that about this share of the window reaches.
    LF_DEVICE Entry floor(Selection& selection, f32 share) const {
        // Close to the chance that one or more of a thread's samples reach it.
        const f32 chance = per_thread * share * fast_reciprocal(1 + (per_thread - 1) * share / 2);
        const u32 rank = min_number(chance * THREADS + 1, THREADS);
        return exact_floor<THREADS>(selection, [own = own](auto visit) { visit(own); }, rank);
    }
};

// The share of a window that the list should get.
LF_DEVICE f32 aim(u32 k, u32 len, u32 room = CAPACITY) {
    return fast_reciprocal(fast_rsqrt(f32(k) * room) * len);
}

// One thread's share of a tile of the span: every THREADS-th vector from `first`.
template <class T, u32 ELEMENTS>
struct Tile {
    static constexpr u32 LOADS = ELEMENTS / PER_VECTOR<T>;
    static constexpr u32 VECTORS = THREADS * LOADS;

    Bytes16 vectors[LOADS];
    u32 first;
    u32 count;

    LF_DEVICE Tile(const Span<T>& span, u32 start) : first(start + thread_index()) {
        count = smaller((span.vector_count + THREADS - 1 - first) / THREADS, LOADS);
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) {
            if (load < count) vectors[load] = load_once(span.vectors + first + load * THREADS);
        }
    }

    template <class Observer>
    LF_DEVICE void show_to(Observer& observer) const {
        f32 largest = not_a_number();
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) {
            if (load < count) largest = max_number(largest, vector_max<T>(vectors[load]));
        }
        observer.expect(largest);
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) {
            if (load < count) observer.template see<T>(vectors[load]);
        }
    }

    // A bit for each element that reaches the floor. Ties that share its vector are let through
    // too, which leaves one comparison for each element.
    LF_DEVICE u32 reaching(Entry floor, u32 first_column) const {
        const f32 tying = value_of(floor), beating = value_of_key(key_of(floor) + 1);
        u32 mask = 0;
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) {
            const bool may_tie = first_column + load * THREADS * PER_VECTOR<T> <= index_of(floor);
            const f32 least = may_tie ? tying : beating;
            LF_UNROLL
            for (u32 at = 0; at < PER_VECTOR<T>; ++at) {
                if (element<T>(vectors[load], at) >= least)
                    mask |= 1u << (load * PER_VECTOR<T> + at);
            }
            if (may_tie && tying != tying)
                mask |= ((1u << PER_VECTOR<T>)-1) << load * PER_VECTOR<T>;
        }
        return mask & u32((u64{1} << count * PER_VECTOR<T>)-1);
    }

    LF_DEVICE void sift(List& list, const Span<T>& span, Entry floor) const {
        const u32 first_column = span.first_column + first * PER_VECTOR<T>;
        const u32 wanted = reaching(floor, first_column);
        u32 place = take_places(list.count, count_ones(wanted));
        if (place + count_ones(wanted) > CAPACITY) return;
        LF_UNROLL
        for (u32 bit = 0; bit < ELEMENTS; ++bit) {
            const u32 load = bit / PER_VECTOR<T>, at = bit % PER_VECTOR<T>;
            const u32 column = first_column + load * THREADS * PER_VECTOR<T> + at;
            if (wanted >> bit & 1)
                list.candidates[place++] = {element<T>(vectors[load], at), column};
        }
    }
};

// For a pass that nobody else takes an interest in.
struct NoObserver {
    LF_DEVICE void expect(f32) {}
    LF_DEVICE void see(f32) {}
    template <class T>
    LF_DEVICE void see(const Bytes16&) {}
};

// Lists the entries of the span that reach the floor, and returns how many there are. The first
// loads are under way while `find_floor` runs, which must have a barrier in it. Every element is
// shown to its thread's `observer`.
template <u32 ELEMENTS, class T, class FindFloor, class Observer = NoObserver>
LF_DEVICE u32 list_span(List& list, const Span<T>& span, FindFloor find_floor,
                        Observer&& observer = {}) {
    if (thread_index() == 0) list.count = 0;
    Tile<T, ELEMENTS> tile(span, 0);
    const bool has_loose = thread_index() < span.loose_count;
    const f32 loose = to_f32(has_loose ? span.load_loose(thread_index()) : T{});
    const Entry floor = find_floor();

    if (has_loose) observer.expect(loose), observer.see(loose);
    if (const u32 column = span.loose_column(thread_index());
        has_loose && entry(loose, column) >= floor) {
        const u32 place = atomic_add(&list.count, 1u);
        if (place < CAPACITY) list.candidates[place] = {loose, column};
    }
    for (u32 start = tile.VECTORS;; start += tile.VECTORS) {
        tile.show_to(observer);
        tile.sift(list, span, floor);
        if (start >= span.vector_count) break;
        tile = Tile<T, ELEMENTS>(span, start);
    }
    block_sync();
    return list.count;
}

// Lists the candidates in one of `parts` parts of a window that is longer than the list. All parts
// sample the same columns, and so agree on the floor.
template <u32 ELEMENTS, class T, class Observer = NoObserver>
LF_DEVICE u32 list_part(List& list, Selection& selection, const Window<T>& window, u32 k, u32 part,
                        u32 parts, Observer&& observer = {}) {
    const Sample sample(window);
    const u32 width = round_up(divide_up(window.len(), parts), PER_VECTOR<T>);
    const u32 skipped = smaller(part * width, window.len()), begin = window.begin + skipped;
    const Span<T> span(window.row, begin, begin + smaller(width, window.len() - skipped));
    return list_span<ELEMENTS>(
        list, span, [&] { return sample.floor(selection, aim(k, window.len())); }, observer);
}

// Lists all of a window that fits.
template <class T>
LF_DEVICE u32 list_all(List& list, const Window<T>& window) {
    LF_UNROLL
    for (u32 turn = 0; turn < CAPACITY; turn += THREADS) {
        const u32 at = turn + thread_index(), column = window.begin + at;
        if (at < window.len()) list.candidates[at] = {to_f32(window.row[column]), column};
    }
    block_sync();
    return window.len();
}

LF_DEVICE bool is_usable(u32 count, u32 k) { return count >= k && count <= CAPACITY; }

// One block lists a window again, after a pass that found an unusable `count`. That count corrects
// the aim. If the second pass misses too, radix selection over the whole window finds the floor.
template <class T>
LF_COLD u32 list_again(List& list, Selection& selection, Window<T> window, u32 k, u32 count) {
    const Span<T> span(window.row, window.begin, window.end);
    const auto entry_at = [window](u32 offset) { return window.at(offset); };
    const f32 share = aim(k, window.len());
    const f32 corrected = share * share * window.len() * fast_reciprocal(count);
    Entry floor = Sample(window).floor(selection, corrected);
    for (;;) {
        count = list_span<PER_VECTOR<T>>(list, span, [floor] { return block_sync(), floor; });
        if (is_usable(count, k)) return count;
        floor = exact_floor<THREADS>(selection, each_of<THREADS>(window.len(), entry_at), k);
    }
}

}  // namespace lf::top_sampled
