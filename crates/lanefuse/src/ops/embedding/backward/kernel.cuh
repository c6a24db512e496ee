// embedding_backward. After the sort, the entries of a row are one run. A wave takes a stretch of
// 32 entries and a slab of columns, so all have the same work however common a token is. It
// finishes the runs that lie within its stretch, and a second launch joins the parts of the others.
// Launches and the latency of memory bound the sort, and bandwidth the sums.
#pragma once

#include "gradient.cuh"
#include "packs.cuh"
#include "per_row.cuh"
#include "sort_by_row.cuh"

namespace lf::embedding_backward {

constexpr u32 SUMMING_THREADS = 128, STRETCH = 32;

// The twins of the host's structs.
struct Table {
    Gradient gradient;
    u32 rows;
    f32 scale;
};

struct Call {
    PerRow ids;
    PerRow positions;
    Floats grad_y;
    Table tables[2];
    u32 tokens;
    u32 columns;
    u32 vocabulary;
    u32 sequence_len;

    LF_DEVICE u32 all_rows() const { return tables[0].rows + tables[1].rows; }
};

struct alignas(8) Term {
    // Of both tables, or the one after them if the entry adds to neither.
    u32 row;
    u32 token;
};

struct Params {
    Call call;
    // Two rows for each border between stretches.
    f32* parts;
    u32* digit_counts;
    // What a pass of the sort reads and writes. In the end the first are sorted.
    Term* entries;
    Term* next_entries;
    u32 entry_count;
    // Of the pass's digit within a row's number.
    u32 shift;

    LF_DEVICE Term& entry(u32 index) const { return LF_IN_GLOBAL(entries)[index]; }
    LF_DEVICE u32 digit(Term entry) const { return (entry.row >> shift) % radix::DIGITS; }

    // Beyond either end are entries that add to no row.
    LF_DEVICE Term any_entry(u32 index) const {
        return index < entry_count ? entry(index) : Term{call.all_rows(), 0};
    }

    // A stretch's share of the run that it opens and leaves open, or of one that came before it.
    LF_DEVICE u8* part(u32 stretch, bool opens) const {
        return reinterpret_cast<u8*>(parts + u64(2 * stretch + opens - 1) * call.columns);
    }
};

LF_DEVICE Term make_entry(const Call& call, u32 index) {
    const bool is_place = index >= call.tokens;
    const u32 token = is_place ? index - call.tokens : index;
    const u64 id = call.ids.integer(token, 0);
    const u64 row = is_place ? call.positions.integer(token, token % call.sequence_len) : id;
    const bool is_known = id < call.vocabulary && row < call.tables[is_place].rows;
    return {is_known ? u32(row) + (is_place ? call.tables[0].rows : 0) : call.all_rows(), token};
}

// The first pass also makes the entries.
LF_DEVICE void count(const Params& p) {
    await_earlier_launches();
    radix::count_digits(p.entry_count, p.digit_counts, [&](u32 index) {
        return p.digit(p.shift == 0 ? p.entry(index) = make_entry(p.call, index) : p.entry(index));
    });
}

LF_DEVICE void scatter(const Params& p) {
    await_earlier_launches();
    radix::scatter(p.entry_count, p.digit_counts, p.entries, p.next_entries,
                   [&](Term entry) { return p.digit(entry); });
}

// The row that a run adds to. It has its prior already, or zeros.
struct Target {
    u8* row;
    f32 scale;
    bool has_prior;

    LF_DEVICE Target(const Call& call, u32 of_both) {
        const bool is_place = of_both >= call.tables[0].rows;
        const Table& table = call.tables[is_place];
        row = table.gradient.updated.row_of_matrix(of_both - is_place * call.tables[0].rows).start;
        scale = table.scale;
        has_prior = table.gradient.prior.rows.is_present();
    }
};

// A lane's columns of every row. Some lanes of the last slab have none.
template <u32 WIDTH>
struct Columns {
    using Sums = f32[WIDTH];
    u32 first;
    bool exist;

    template <class T>
    LF_DEVICE Pack<T, WIDTH> load(const u8* row, bool is_wanted = true) const {
        const T* start = reinterpret_cast<const T*>(LF_IN_GLOBAL(row)) + first;
        return exist && is_wanted ? Pack<T, WIDTH>::load_aligned(start) : Pack<T, WIDTH>{};
    }

    template <class T>
    LF_DEVICE void store(u8* row, const Sums& sums) const {
        T* start = reinterpret_cast<T*>(LF_IN_GLOBAL(row)) + first;
        if (exist) Pack<T, WIDTH>::of(sums).store_aligned(start);
    }

    template <class T>
    LF_DEVICE void finish(u8* row, Sums& sums, f32 scale, const Pack<T, WIDTH>& prior) const {
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) sums[at] = mul_add(sums[at], scale, prior[at]);
        store<T>(row, sums);
    }
};

template <class T, u32 WIDTH>
LF_DEVICE void add(f32 (&sums)[WIDTH], const Pack<T, WIDTH>& term) {
    LF_UNROLL
    for (u32 at = 0; at < WIDTH; ++at) sums[at] += term[at];
}

LF_DEVICE u8* row_of_lane(u8* row, u32 lane) {
    const u64 own = reinterpret_cast<u64>(row);
    return reinterpret_cast<u8*>(u64(broadcast(u32(own >> 32), lane)) << 32 |
                                 broadcast(u32(own), lane));
}

// Calls `work(stretch, columns, a value of the gradients' type)` for this wave's tasks. No device
// has the scratch for 2^32 of them.
template <class T, u32 WIDTH, class Work>
LF_DEVICE void for_each_task(const Params& p, Work work) {
    constexpr u32 WAVES = SUMMING_THREADS / WAVE;
    const u32 stretches = divide_up(p.entry_count, STRETCH),
              slabs = divide_up(p.call.columns, WAVE * WIDTH);
    const Table& wanted = p.call.tables[p.call.tables[0].rows == 0];
    await_earlier_launches();
    LF_NO_UNROLL
    for (u32 task = block_index() * WAVES + broadcast(wave_index(), 0); task < stretches * slabs;
         task += block_count() * WAVES) {
        const u32 stretch = task / slabs, first = (task % slabs * WAVE + lane_index()) * WIDTH;
        const Columns<WIDTH> columns{first, first < p.call.columns};
        if (sizeof(T) == 4 || wanted.gradient.updated.type == FloatType::F32) {
            work(stretch, columns, f32{});
        } else {
            work(stretch, columns, T{});
        }
    }
}

// Each lane finds out what becomes of one entry, and then all go through the entries together.
template <class T, u32 WIDTH>
LF_DEVICE void sum(const Params& p) {
    constexpr u32 IN_FLIGHT = WIDTH == 1 ? 8 : 4;
    for_each_task<T, WIDTH>(p, [&](u32 stretch, const Columns<WIDTH>& columns, auto type) {
        using G = decltype(type);
        const u32 first = stretch * STRETCH, own = first + lane_index() % STRETCH;
        const Term entry = p.any_entry(own);
        const bool opens = p.any_entry(first - 1).row != entry.row,
                   closes = p.any_entry(own + 1).row != entry.row,
                   is_real = entry.row < p.call.all_rows();
        const Target target(p.call, entry.row);
        u8* const from = p.call.grad_y.row(entry.token).start;
        u8* const to = opens && closes ? target.row : p.part(stretch, opens);

        // Bits for the entries that add, that end a sum, that end a whole run's, and to a prior.
        const u32 real = ballot(is_real), last = real & (ballot(closes) | 1u << (STRETCH - 1));
        const u32 whole = real & ballot(opens && closes), adding = whole & ballot(target.has_prior);
        f32 sums[WIDTH] = {};
        LF_NO_UNROLL
        for (u32 batch = 0; batch < count_ones(real); batch += IN_FLIGHT) {
            const auto has = [batch](u32 mask, u32 at) { return bool(mask >> batch >> at & 1); };
            Pack<T, WIDTH> terms[IN_FLIGHT];
            Pack<G, WIDTH> priors[IN_FLIGHT];
            LF_UNROLL
            for (u32 at = 0; at < IN_FLIGHT; ++at) {
                terms[at] = columns.template load<T>(row_of_lane(from, batch + at), has(real, at));
                priors[at] = columns.template load<G>(row_of_lane(to, batch + at), has(adding, at));
            }
            LF_UNROLL
            for (u32 at = 0; at < IN_FLIGHT; ++at) {
                add(sums, terms[at]);
                if (!has(last, at)) continue;
                u8* const row = row_of_lane(to, batch + at);
                if (has(whole, at)) {
                    columns.finish(row, sums, broadcast(target.scale, batch + at), priors[at]);
                } else {
                    columns.template store<f32>(row, sums);
                }
                LF_UNROLL
                for (f32& sum : sums) sum = 0;
            }
        }
    });
}

// A run that crosses a border falls to the stretch that opens it.
template <class T, u32 WIDTH>
LF_DEVICE void join(const Params& p) {
    constexpr u32 IN_FLIGHT = 16;
    for_each_task<T, WIDTH>(p, [&](u32 stretch, const Columns<WIDTH>& columns, auto type) {
        const u32 row = p.any_entry((stretch + 1) * STRETCH - 1).row,
                  before = p.any_entry(stretch * STRETCH - 1).row;
        const auto parts_among_next = [&](u32 skipped) {
            const u32 first = (stretch + skipped + lane_index()) * STRETCH;
            return count_ones(ballot(p.any_entry(first).row == row));
        };
        u32 parts = 1 + parts_among_next(1);
        if (parts == 1 || row == before || row == p.call.all_rows()) return;
        for (u32 seen = 1 + WAVE; parts == seen; seen += WAVE) parts += parts_among_next(seen);

        const Target target(p.call, row);
        const auto prior = columns.template load<decltype(type)>(target.row, target.has_prior);
        // A run may be so long that its error would grow too large in f32.
        double totals[WIDTH] = {};
        LF_NO_UNROLL
        for (u32 batch = 0; batch < parts; batch += IN_FLIGHT) {
            Pack<f32, WIDTH> terms[IN_FLIGHT];
            LF_UNROLL
            for (u32 at = 0; at < IN_FLIGHT; ++at) {
                const u32 part = batch + at;
                terms[at] =
                    columns.template load<f32>(p.part(stretch + part, part == 0), part < parts);
            }
            f32 of_batch[WIDTH] = {};
            LF_UNROLL
            for (const auto& term : terms) add(of_batch, term);
            LF_UNROLL
            for (u32 at = 0; at < WIDTH; ++at) totals[at] += of_batch[at];
        }
        f32 sums[WIDTH];
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) sums[at] = totals[at];
        columns.finish(target.row, sums, target.scale, prior);
    });
}

}  // namespace lf::embedding_backward
