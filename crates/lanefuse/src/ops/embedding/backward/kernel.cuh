// embedding_backward. After the sort, the entries of a row are one run, and a thread sums a few
// columns of it. So that a common token does not keep one thread busy, each whole stretch of 32
// entries within a run is summed beforehand. Launches and the latency of memory bound the sort, and
// bandwidth the rest.
#pragma once

#include "gradient.cuh"
#include "per_row.cuh"
#include "sort_by_row.cuh"

namespace lf::embedding_backward {

constexpr u32 THREADS = radix::THREADS, STRETCH = 32, IN_FLIGHT = 6;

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

// The sorted entries of one row.
struct alignas(16) Run {
    u32 row;
    u32 begin;
    u32 end;
    u32 first_token;
};

struct Params {
    Call call;
    // [entry_count / STRETCH][columns], but only for the stretches within a run.
    f32* stretch_sums;
    // In any order, since they are independent.
    Run* runs;
    u32* run_count;
    u32* digit_counts;
    // What a pass of the sort reads and writes. In the end the first are sorted.
    Term* entries;
    Term* next_entries;
    u32 entry_count;
    // Of the pass's digit within a row's number.
    u32 shift;
    // Of each table.
    u32 rows_to_begin[2];

    LF_DEVICE Term& entry(u32 index) const { return LF_IN_GLOBAL(entries)[index]; }
    LF_DEVICE u32 digit(Term entry) const { return (entry.row >> shift) % radix::DIGITS; }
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
    if (block_index() == 0 && thread_index() == 0) *p.run_count = 0;
    radix::count_digits(p.entry_count, p.digit_counts, [&](u32 index) {
        return p.digit(p.shift == 0 ? p.entry(index) = make_entry(p.call, index) : p.entry(index));
    });
}

LF_DEVICE void scatter(const Params& p) {
    await_earlier_launches();
    radix::scatter(p.entry_count, p.digit_counts, p.entries, p.next_entries,
                   [&](Term entry) { return p.digit(entry); });
}

// Eight columns or one, of a row of any float type. Loading them waits for nothing.
template <u32 WIDTH>
struct Group {
    Bytes16 begun = {};

    LF_DEVICE void load(FloatRow row, u32 column) {
        if constexpr (WIDTH == 1) {
            begun.words[0] = row.load_bits(column);
        } else if (row.is_present()) {
            begun = row.begin_eight(column);
        }
    }

    LF_DEVICE void add_to(f32 (&sums)[WIDTH], FloatRow row, u32 column) const {
        if (!row.is_present()) return;
        f32 values[WIDTH];
        if constexpr (WIDTH == 1) {
            values[0] = widen(row.type, begun.words[0]);
        } else {
            row.end_eight(column, begun, values);
        }
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) sums[at] += values[at];
    }

    static LF_DEVICE void store(FloatRow row, u32 column, const f32 (&values)[WIDTH]) {
        if constexpr (WIDTH == 1) {
            row.store(column, values[0]);
        } else {
            row.store_eight(column, values);
        }
    }
};

// Calls `work(item, column)` for this thread's groups of columns, of so many rows' length.
template <u32 WIDTH, class Work>
LF_DEVICE void for_each_group(const Params& p, u32 items, Work work) {
    const u32 per_item = p.call.columns / WIDTH;
    u64 group = u64(block_index()) * THREADS + thread_index();
    LF_NO_UNROLL
    for (; group < u64(items) * per_item; group += u64(block_count()) * THREADS) {
        const u32 item = group >> 32 == 0 ? u32(group) / per_item : group / per_item;
        work(item, u32(group - u64(item) * per_item) * WIDTH);
    }
}

// Adds `row_at(index)` for each index from `begin` up to `end`, in that order.
template <u32 WIDTH, class RowAt>
LF_DEVICE void add_rows(f32 (&sums)[WIDTH], FloatType type, u32 begin, u32 end, u32 column,
                        RowAt row_at) {
    LF_NO_UNROLL
    for (u32 first = begin; first < end; first += IN_FLIGHT) {
        u8* rows[IN_FLIGHT];
        Group<WIDTH> groups[IN_FLIGHT];
        LF_UNROLL
        for (u32 at = 0; at < IN_FLIGHT; ++at)
            rows[at] = first + at < end ? row_at(first + at) : nullptr;
        LF_UNROLL
        for (u32 at = 0; at < IN_FLIGHT; ++at) groups[at].load({rows[at], type}, column);
        LF_UNROLL
        for (u32 at = 0; at < IN_FLIGHT; ++at) groups[at].add_to(sums, {rows[at], type}, column);
    }
}

template <u32 WIDTH>
LF_DEVICE void add_entries(const Params& p, f32 (&sums)[WIDTH], u32 begin, u32 end, u32 column) {
    const Floats& grad_y = p.call.grad_y;
    add_rows(sums, grad_y.type, begin, end, column,
             [&](u32 index) { return grad_y.row(p.entry(index).token).start; });
}

LF_DEVICE FloatRow stretch_row(const Params& p, u32 stretch) {
    return {reinterpret_cast<u8*>(p.stretch_sums + u64(stretch) * p.call.columns), FloatType::F32};
}

// Gives every row its prior, or zeros.
template <u32 WIDTH>
LF_DEVICE void begin(const Params& p) {
    await_earlier_launches();
    for_each_group<WIDTH>(p, p.rows_to_begin[0] + p.rows_to_begin[1], [&](u32 item, u32 column) {
        const bool is_place = item >= p.rows_to_begin[0];
        const u32 row = is_place ? item - p.rows_to_begin[0] : item;
        const Gradient& gradient = p.call.tables[is_place].gradient;
        f32 values[WIDTH] = {};
        Group<WIDTH> prior;
        prior.load(gradient.prior.row_of_matrix(row), column);
        prior.add_to(values, gradient.prior.row_of_matrix(row), column);
        Group<WIDTH>::store(gradient.updated.row_of_matrix(row), column, values);
    });
}

// The end of the run that has entry `known`. Most runs are short, so the steps start small.
LF_DEVICE u32 end_of_run(const Params& p, u32 known, u32 row) {
    const auto is_in_run = [&](u32 step) {
        return step < p.entry_count - known && p.entry(known + step).row == row;
    };
    u32 step = 1;
    for (; is_in_run(step); step *= 2) known += step;
    for (step /= 2; step > 0; step /= 2) known += is_in_run(step) ? step : 0;
    return known + 1;
}

// Lists the runs, and sums the stretches that lie within one.
template <u32 WIDTH>
LF_DEVICE void survey(const Params& p) {
    await_earlier_launches();
    for (u32 first = block_index() * THREADS; first < p.entry_count;
         first += block_count() * THREADS) {
        const u32 index = first + thread_index();
        const Term entry = index < p.entry_count ? p.entry(index) : Term{p.call.all_rows(), 0};
        const bool is_first =
            entry.row < p.call.all_rows() && (index == 0 || p.entry(index - 1).row != entry.row);
        const u32 place = take_places(*p.run_count, is_first);
        if (is_first)
            p.runs[place] = {entry.row, index, end_of_run(p, index, entry.row), entry.token};
    }
    for_each_group<WIDTH>(p, p.entry_count / STRETCH, [&](u32 stretch, u32 column) {
        const u32 first = stretch * STRETCH, row = p.entry(first).row;
        if (row != p.entry(first + STRETCH - 1).row || row == p.call.all_rows()) return;
        f32 sums[WIDTH] = {};
        add_entries(p, sums, first, first + STRETCH, column);
        Group<WIDTH>::store(stretch_row(p, stretch), column, sums);
    });
}

template <u32 WIDTH>
LF_DEVICE void finish(const Params& p) {
    await_earlier_launches();
    for_each_group<WIDTH>(p, *p.run_count, [&](u32 index, u32 column) {
        const Run run = p.runs[index];
        const bool is_place = run.row >= p.call.tables[0].rows;
        const Table& table = p.call.tables[is_place];
        const u32 row = is_place ? run.row - p.call.tables[0].rows : run.row;
        const FloatRow before = table.gradient.prior.row_of_matrix(row);
        Group<WIDTH> prior;
        prior.load(before, column);

        f32 sums[WIDTH] = {};
        if (run.end - run.begin == 1) {
            // The usual case needs no trip to the entries.
            Group<WIDTH> only;
            only.load(p.call.grad_y.row(run.first_token), column);
            only.add_to(sums, p.call.grad_y.row(run.first_token), column);
        } else {
            const u32 first = divide_up(run.begin, STRETCH),
                      last = larger(run.end / STRETCH, first);
            add_entries(p, sums, run.begin, smaller(first * STRETCH, run.end), column);
            add_rows(sums, FloatType::F32, first, last, column,
                     [&](u32 stretch) { return stretch_row(p, stretch).start; });
            add_entries(p, sums, last * STRETCH, run.end, column);
        }
        LF_UNROLL
        for (f32& sum : sums) sum *= table.scale;
        prior.add_to(sums, before, column);
        Group<WIDTH>::store(table.gradient.updated.row_of_matrix(row), column, sums);
    });
}

}  // namespace lf::embedding_backward
