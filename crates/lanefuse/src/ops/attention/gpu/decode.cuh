// attention_decode. A run of lanes shares a key, with a vector each, and every wave keeps a running
// softmax of its own, so there is no barrier until the keys are done.
//
// A tile is a few query heads that share their keys, and has several blocks. While the keys
// are few, each block takes one head and all keys: that is two trips to memory, for the length and
// for everything else. When they are many, each takes all heads and a part of the keys, and the
// last to finish merges. Memory bandwidth bounds that.
#pragma once

#include "attention.cuh"
#include "divisor.cuh"

namespace lf::attention {

constexpr u32 TILE_HEADS = 4, PREFETCHING_SLOTS = 2;

// The host's struct documents the fields.
struct DecodeParams : Params {
    void* partials;
    u32* counters;
    Divisor kv_divisor;
    Divisor group_tiles;
    Divisor slots;
};

// One query's running softmax over some keys.
template <u32 D>
struct alignas(16) Partial {
    f32 sums[D];
    f32 peak;
    f32 total;
};

// A few columns of several partials as one. The loads of a BATCH leave together.
template <u32 COLUMNS>
struct Merged {
    struct alignas(COLUMNS * sizeof(f32)) Sums {
        f32 of[COLUMNS];
    };

    f32 peak = NO_PEAK;
    f32 total = 0;
    Sums sums = {};

    template <u32 BATCH, u32 D, u32 TILE>
    LF_DEVICE void take(const Partial<D> (*all)[TILE], u32 count, u32 head, u32 column) {
        LF_NO_UNROLL
        for (u32 first = 0; first < count; first += BATCH) {
            f32 peaks[BATCH], totals[BATCH], next = peak;
            Sums others[BATCH];
            LF_UNROLL
            for (u32 at = 0; at < BATCH; ++at) {
                const Partial<D>& partial = all[smaller(first + at, count - 1)][head];
                peaks[at] = partial.peak, totals[at] = partial.total,
                others[at] = *reinterpret_cast<const Sums*>(partial.sums + column);
            }
            LF_UNROLL
            for (const f32 other : peaks) next = max_number(next, other);
            const f32 decay = fast_exp2(peak - next);
            peak = next, total *= decay;
            LF_UNROLL
            for (f32& sum : sums.of) sum *= decay;
            LF_UNROLL
            for (u32 at = 0; at < BATCH; ++at) {
                if (first + at >= count) continue;
                const f32 weight = fast_exp2(peaks[at] - peak);
                total = mul_add(totals[at], weight, total);
                LF_UNROLL
                for (u32 i = 0; i < COLUMNS; ++i)
                    sums.of[i] = mul_add(others[at].of[i], weight, sums.of[i]);
            }
        }
    }

    template <u32 D>
    LF_DEVICE void store(Partial<D>& partial, u32 column) const {
        *reinterpret_cast<Sums*>(partial.sums + column) = sums;
        if (column == 0) partial.peak = peak, partial.total = total;
    }
};

// A block's work.
struct Task {
    u32 sequence;
    u32 kv_head;
    u32 first_head;
    u32 heads;
    u32 length;
    // Which of the blocks that may share these heads this is, and how many of them there are.
    u32 part;
    u32 most_parts;
};

// A wave's running softmax for HEADS queries: 1, or a tile's. Heads are whole, aligned Grains.
//
// Each lane looks after the scores of one head, `own`, and holds head `i ^ own` at place i of its
// arrays. Then a lane and its partner always want the same place of each other, and four dot
// products are summed over a run with hardly more shuffles than one.
template <class T, u32 D, u32 WAVES, u32 HEADS, class Grain>
struct Scan {
    static constexpr u32 WIDTH = PER_VECTOR<T>, LANES = D / WIDTH, RUNS = WAVE / LANES;
    // The keys that a run has in flight: as many as registers allow.
    static constexpr u32 STEPS = HEADS == 1 ? 8 : 4;
    static constexpr u32 WAVE_KEYS = RUNS * STEPS, ROUND = WAVES * WAVE_KEYS;
    // Those that a thread merges.
    static constexpr u32 COLUMNS = 1;

    const u32 own = lane_index() % HEADS;
    const u32 column = lane_index() % LANES * WIDTH;
    f32 peak = NO_PEAK;
    f32 total = 0;
    f32 sums[HEADS][WIDTH] = {};

    static LF_DEVICE f32 own_sum(const f32 (&terms)[HEADS]) {
        if constexpr (HEADS == 1) {
            return wave_sum<LANES>(terms[0]);
        } else {
            const f32 near = terms[0] + shuffle_xor<1>(terms[1]);
            const f32 far = terms[2] + shuffle_xor<1>(terms[3]);
            return sum_across<HEADS, LANES>(near + shuffle_xor<2>(far));
        }
    }

    // From each lane's number for its own head, those of all heads.
    static LF_DEVICE void spread(f32 number, f32 (&all)[HEADS]) {
        all[0] = number;
        if constexpr (HEADS > 1) {
            all[1] = shuffle_xor<1>(number);
            all[2] = shuffle_xor<2>(number);
            all[3] = shuffle_xor<2>(all[1]);
        }
    }

    // With zeros beyond the head.
    template <bool IS_READ_ONCE>
    LF_DEVICE Piece<T> load_piece(const Params& p, const void* from) const {
        Bytes16 piece = {};
        if constexpr (sizeof(Grain) == sizeof(Bytes16)) {
            const Bytes16* vector = static_cast<const Bytes16*>(from);
            piece = IS_READ_ONCE ? load_once_awaited(vector) : *vector;
        } else {
            LF_UNROLL
            for (u32 byte = 0; byte < sizeof(Bytes16); byte += sizeof(Grain)) {
                const bool is_there = column + byte / sizeof(T) < p.head_len;
                const u32 grain =
                    is_there ? static_cast<const Grain*>(from)[byte / sizeof(Grain)] : 0;
                piece.words[byte / 4] |= grain << byte % 4 * 8;
            }
        }
        return {piece};
    }

    LF_DEVICE void run(const Params& p, const Task& task, u32 begin, u32 end) {
        const bool has_columns = column < p.head_len;
        const u32 run = lane_index() / LANES;
        const auto load = [&](const Heads& cache, u32 first, Piece<T>(&pieces)[STEPS]) {
            const u8* from = cache.at<const u8>(task.sequence, first + run, task.kv_head);
            from += column * sizeof(T);
            LF_UNROLL
            for (u32 step = 0; step < STEPS; ++step, from += RUNS * cache.token_step) {
                pieces[step] = {};
                if (has_columns && first + step * RUNS + run < end)
                    pieces[step] = load_piece<true>(p, from);
            }
        };

        // Known to be the same in all lanes, it takes fewer registers. A tile has none to spare.
        u32 first = begin + broadcast(wave_index(), 0) * WAVE_KEYS;
        if (first >= end) return;
        Piece<T> q[HEADS] = {}, k[STEPS], v[STEPS];
        LF_UNROLL
        for (u32 at = 0; at < HEADS; ++at) {
            const T* head = p.q.at<const T>(task.sequence, 0, task.first_head + (at ^ own));
            if (has_columns && (at ^ own) < task.heads) q[at] = load_piece<false>(p, head + column);
        }
        load(p.k, first, k);
        load(p.v, first, v);

        // Each is loaded again as soon as it is used, so one is on its way while the other is in
        // use.
        LF_NO_UNROLL
        do {
            f32 scores[STEPS];
            LF_UNROLL
            for (u32 step = 0; step < STEPS; ++step) {
                const f32 score = dot(q, k[step]) * p.scale_log2;
                scores[step] = first + step * RUNS + run < end ? score : negative_infinity();
            }
            first += ROUND;
            if (first < end) load(p.k, first, k);
            gather(scores, v);
            if (first < end) load(p.v, first, v);
        } while (first < end);
    }

    static LF_DEVICE f32 dot(const Piece<T> (&q)[HEADS], const Piece<T>& key) {
        f32 terms[HEADS] = {};
        LF_UNROLL
        for (u32 i = 0; i < HEADS * WIDTH; ++i) {
            terms[i % HEADS] = mul_add(q[i % HEADS][i / HEADS], key[i / HEADS], terms[i % HEADS]);
        }
        return own_sum(terms);
    }

    LF_DEVICE void gather(const f32 (&scores)[STEPS], const Piece<T> (&v)[STEPS]) {
        f32 next = peak, factors[HEADS];
        LF_UNROLL
        for (const f32 score : scores) next = max_number(next, score);
        next = across<LANES, WAVE>(next, [](f32 a, f32 b) { return max_number(a, b); });
        spread(fast_exp2(peak - next), factors);
        peak = next;
        total *= factors[0];
        LF_UNROLL
        for (u32 i = 0; i < HEADS * WIDTH; ++i) sums[i / WIDTH][i % WIDTH] *= factors[i / WIDTH];

        LF_UNROLL
        for (u32 step = 0; step < STEPS; ++step) {
            spread(fast_exp2(scores[step] - peak), factors);
            total += factors[0];
            LF_UNROLL
            for (u32 i = 0; i < HEADS * WIDTH; ++i) {
                f32& sum = sums[i / WIDTH][i % WIDTH];
                sum = mul_add(factors[i / WIDTH], v[step][i % WIDTH], sum);
            }
        }
    }

    LF_DEVICE void store(Partial<D>* partials) const {
        const f32 wave_total = sum_across<LANES, WAVE>(total);
        if (lane_index() < HEADS) partials[own].peak = peak, partials[own].total = wave_total;
        LF_UNROLL
        for (u32 at = 0; at < HEADS; ++at) {
            f32 values[WIDTH / 4][4];
            LF_UNROLL
            for (u32 i = 0; i < WIDTH; ++i)
                values[i / 4][i % 4] = sum_across<LANES, WAVE>(sums[at][i]);
            LF_UNROLL
            for (u32 i = 0; i < WIDTH / 4; ++i) {
                f32* to = partials[at ^ own].sums + column + 4 * i;
                if (lane_index() < LANES) Piece<f32>::of(values[i]).store(to);
            }
        }
    }
};

// Up to here, a second round of loads costs less than a merge.
template <class WaveScan>
constexpr u32 MOST_UNSPLIT = WaveScan::ROUND * 3 / 2;

template <u32 D, u32 WAVES, u32 TILE>
struct DecodeShared {
    Partial<D> of_waves[WAVES][TILE];
    bool is_last;
};

template <class T, class WaveScan, u32 D, u32 WAVES, u32 TILE>
LF_DEVICE void attend(const DecodeParams& p, const Task& task,
                      DecodeShared<D, WAVES, TILE>& shared) {
    constexpr u32 COLUMNS = WaveScan::COLUMNS;
    u32 part_len = task.length, parts = 1;
    if (task.length > MOST_UNSPLIT<WaveScan>) {
        part_len = round_up(divide_up(task.length, task.most_parts), WaveScan::WAVE_KEYS);
        part_len = larger(part_len, WaveScan::ROUND / 2);
        parts = divide_up(task.length, part_len);
    }
    if (task.part >= parts) return;

    WaveScan scan;
    scan.run(p, task, task.part * part_len, smaller((task.part + 1) * part_len, task.length));
    scan.store(shared.of_waves[wave_index()]);
    block_sync();

    const auto for_each_column = [&](auto visit) {
        LF_NO_UNROLL
        for (u32 at = thread_index() * COLUMNS; at < task.heads * D; at += WAVES * WAVE * COLUMNS)
            visit(at / D, at % D);
    };
    const auto write = [&](const Merged<COLUMNS>& all, u32 head, u32 column) {
        T* out = p.out.at<T>(task.sequence, 0, task.first_head + head);
        if (column >= p.head_len) return;
        LF_UNROLL
        for (u32 at = 0; at < COLUMNS; ++at)
            out[column + at] = from_f32<T>(all.sums.of[at] * inverse(all.total));
    };
    const auto of_parts =
        static_cast<Partial<D>(*)[TILE]>(p.partials) + (block_index() - task.part);
    for_each_column([&](u32 head, u32 column) {
        Merged<COLUMNS> merged;
        merged.template take<WAVES>(shared.of_waves, WAVES, head, column);
        if (parts == 1) return write(merged, head, column);
        merged.store(of_parts[task.part][head], column);
    });
    if (parts == 1) return;

    block_sync();
    if (thread_index() == 0) {
        u32* arrived = p.counters + block_index() / p.slots;
        shared.is_last = atomic_arrive(arrived) == parts - 1;
        if (shared.is_last) *arrived = 0;
    }
    block_sync();
    if (!shared.is_last) return;
    for_each_column([&](u32 head, u32 column) {
        Merged<COLUMNS> merged;
        merged.template take<16>(of_parts, parts, head, column);
        write(merged, head, column);
    });
}

// A TileScan takes up to TILE heads.
template <class T, u32 D, u32 THREADS, class Grain, u32 TILE, class TileScan>
LF_DEVICE void decode_in_tiles(const DecodeParams& p) {
    using HeadScan = Scan<T, D, THREADS / WAVE, 1, Grain>;
    LF_SHARED DecodeShared<D, THREADS / WAVE, TILE> shared;

    const u32 tile = block_index() / p.slots, slot = block_index() % p.slots;
    const u32 group = tile / p.group_tiles, earlier_heads = tile % p.group_tiles * TILE;
    Task task;
    task.sequence = group / p.kv_divisor;
    task.kv_head = group % p.kv_divisor;
    const u32* of_length = settled(p.lengths.place(task.sequence));
    // A decoder's weights have driven the length and the keys out of the cache. The length is not
    // known yet, so a tile's first blocks ask for the keys that it would begin with.
    if (slot == 0 && thread_index() == 0) prefetch(of_length);
    if (const u32 key = slot * (THREADS / 4) + thread_index() / 4;
        slot < PREFETCHING_SLOTS && key < p.keys) {
        const Heads& cache = thread_index() & 2 ? p.v : p.k;
        prefetch(cache.at<const u8>(task.sequence, key, task.kv_head) +
                 thread_index() % 2 * (D * sizeof(T) / 2));
    }
    await_earlier_launches();
    task.length = clamp<i64>(p.lengths.integer_at(of_length, 0), 0, p.keys);
    task.first_head = task.kv_head * p.group + earlier_heads;
    task.heads = smaller(TILE, p.group - earlier_heads);
    task.part = slot;
    task.most_parts = p.slots.value;

    if (task.heads <= p.slots.value && task.length <= MOST_UNSPLIT<HeadScan>) {
        if (slot >= task.heads) return;
        task.first_head += slot;
        task.heads = 1;
        task.part = 0;
    }
    if (task.heads == 1) {
        attend<T, HeadScan>(p, task, shared);
    } else {
        attend<T, TileScan>(p, task, shared);
    }
}

template <class T, u32 D, u32 THREADS, class Grain = Bytes16>
LF_DEVICE void decode(const DecodeParams& p) {
    using TileScan = Scan<T, D, THREADS / WAVE, TILE_HEADS, Grain>;
    decode_in_tiles<T, D, THREADS, Grain, TILE_HEADS, TileScan>(p);
}

}  // namespace lf::attention
