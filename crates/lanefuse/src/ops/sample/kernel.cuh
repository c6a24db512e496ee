// sample. A row's own top_k decides how it is drawn from, so its token is the same in every kernel.
//
// - stream, split: for rows with up to 128 candidates. These are found as for softmax_topk, which
//   bounds the time, and then one wave draws.
// - passes: for the other rows. A block reads a row for its peak, then for its mass, and with top_p
//   about once more. Instructions bound the second of these, and the cache's bandwidth the others.
// - baseline: either kind of row, with a plain selection and no vectors.
#pragma once

#include "per_row.cuh"
#include "pool.cuh"
#include "sort.cuh"
#include "top_mass.cuh"

namespace lf::sample {

constexpr u32 ROW_THREADS = 1024;
constexpr u32 LOADS = 4;
static_assert(MAX_LISTED == top_stream::MAX_K);

struct Params {
    Rows logits;
    Rows tokens;
    Rows valid;
    Rows logprob;
    PerRow temperature;
    PerRow top_k;
    PerRow top_p;
    PerRow min_p;
    PerRow seed;
    PerRow offset;
    Settings settings;
    top_mass::Parts parts;
    u32 first_row;
    u32 columns;
    u32 index_size;
};

LF_DEVICE u32 candidates(const Params& p, u32 row) {
    const i64 top_k = p.top_k.integer(row, p.settings.top_k);
    return top_k > 0 ? smaller<i64>(top_k, p.columns) : p.columns;
}

LF_DEVICE Settings settings_of(const Params& p, u32 row) {
    Settings own = p.settings;
    own.seed = p.seed.integer(row, own.seed);
    own.offset = p.offset.integer(row, own.offset);
    own.temperature = p.temperature.number(row, own.temperature);
    own.top_p = p.top_p.number(row, own.top_p);
    own.min_p = p.min_p.number(row, own.min_p);
    return own;
}

// `mass` is the whole row's, at temperature 1.
LF_DEVICE void write(const Params& p, u32 row, const Settings& settings, Mass mass, Entry token) {
    if (thread_index() != 0) return;
    write_index(p.tokens.start<u8>(row), p.index_size, 0, index_of(token));
    *p.valid.start<u8>(row) = mass.is_distribution() && settings.has_valid_temperature();
    if (!p.logprob.is_present()) return;
    const f32 logprob = value_of(token) - mass.peak - LN_2 * fast_log2(mass.sum);
    *p.logprob.start<f32>(row) = mass.is_distribution() ? logprob : not_a_number();
}

LF_DEVICE void finish_listed(const Params& p, u32 row, const Entry* best, u32 k, Mass mass) {
    if (wave_index() != 0) return;
    const Settings settings = settings_of(p, row);
    const bool is_drawn = k > 1 && mass.is_distribution() && settings.is_random();
    write(p, row, settings, mass, is_drawn ? draw_listed(settings, best, k, row) : best[0]);
}

template <class T>
LF_DEVICE void stream(const Params& p) {
    LF_SHARED top_mass::Shared shared;
    const u32 row = p.first_row + block_index(), k = candidates(p, row);
    if (k > MAX_LISTED) return;
    const Span<T> span(p.logits.start<const T>(row), 0, p.columns);
    finish_listed(p, row, shared.best, k, top_mass::scan(shared, span, k, LOG2_E, shared.best));
}

template <class T>
LF_DEVICE void split(const Params& p) {
    LF_SHARED top_mass::Shared shared;
    const u32 row = p.parts.row(), k = candidates(p, row);
    if (k > MAX_LISTED) return;
    if (!top_mass::scan_part(shared, p.parts, p.logits.start<const T>(row), p.columns, k, LOG2_E))
        return;
    finish_listed(p, row, shared.best, k, top_mass::merge_parts(shared, p.parts, k, LOG2_E));
}

struct RowShared {
    BlockMass<ROW_THREADS> mass;
    BlockSum<u64> sums;
    Selection selection;
    // In registers they would crowd out the loads.
    Settings settings;
};

// The floor that just the k first of a row reach.
template <class T, u32 IN_FLIGHT>
LF_DEVICE Entry floor_of(Selection& selection, Row<T, IN_FLIGHT> row, u32 k) {
    const Columns<ROW_THREADS> own = Columns<ROW_THREADS>{0, row.columns}.of_wave(wave_index());
    const auto for_each = [&](auto visit) {
        row.read(
            own.begin, own.end, [](f32) { return true; },
            [&](f32 logit, u32 column) { visit(entry(logit, column)); });
    };
    return exact_floor<ROW_THREADS>(selection, for_each, k);
}

// The first token in the order, where `peak` is the largest logit if there is a number above -inf.
template <class T, u32 IN_FLIGHT>
LF_DEVICE Entry first_of(RowShared& shared, Row<T, IN_FLIGHT> row, f32 peak) {
    const Columns<ROW_THREADS> own = Columns<ROW_THREADS>{0, row.columns}.of_wave(wave_index());
    Entry best = ABSENT;
    row.read(
        own.begin, own.end,
        [peak](f32 largest) { return largest == peak || peak == -LARGEST_FINITE; },
        [&](f32 logit, u32 column) { best = larger(best, entry(logit, column)); });
    best = wave_best(best);
    if (lane_index() == 0) shared.sums.of_wave[wave_index()] = best;
    block_sync();
    return wave_best(shared.sums.of_wave[lane_index() % (ROW_THREADS / WAVE)]);
}

template <class T, u32 IN_FLIGHT>
LF_DEVICE void finish_row(const Params& p, RowShared& shared, u32 row_number, Row<T, IN_FLIGHT> row,
                          u32 k, Mass mass) {
    if (thread_index() == 0) shared.settings = settings_of(p, row_number);
    block_sync();
    const Settings& settings = shared.settings;
    if (!mass.is_distribution() || !settings.is_random()) {
        return write(p, row_number, settings, mass, first_of(shared, row, mass.peak));
    }
    Pool pool{settings.balance(mass.peak)};
    if (k < p.columns) {
        const Entry floor = floor_of(shared.selection, row, k);
        pool.least_logit = value_of(floor);
        // A floor that takes all ties has the highest index.
        pool.end_of_ties = larger(index_of(floor), index_of(floor) + 1);
    }
    const RowDraw<ROW_THREADS, Row<T, IN_FLIGHT>> draw{row, shared.sums};
    const u32 token = draw.draw(settings, pool, row_number);
    write(p, row_number, settings, mass, entry(to_f32(row.logits[token]), token));
}

template <class T>
LF_DEVICE void passes(const Params& p) {
    LF_SHARED RowShared shared;
    const u32 row_number = p.first_row + block_index(), k = candidates(p, row_number);
    if (k <= MAX_LISTED) return;
    const Row<T, LOADS> row{p.logits.start<const T>(row_number), p.columns};
    const Columns<ROW_THREADS> own = Columns<ROW_THREADS>{0, row.columns}.of_wave(wave_index());
    RunningMass running{{}, LOG2_E};
    const auto expect = [&running](f32 largest) {
        if (largest > running.mass.peak) running.expect(largest);
        return true;
    };
    row.read(own.begin, own.end, expect, [&running](f32 logit, u32) { running.see(logit); });
    shared.mass.offer(running.mass, LOG2_E);
    block_sync();
    finish_row(p, shared, row_number, row, k, shared.mass.total(LOG2_E));
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    LF_SHARED RowShared shared;
    LF_SHARED Entry best[MAX_LISTED];
    const u32 row_number = p.first_row + block_index(), k = candidates(p, row_number);
    const Row<T, 0> row{p.logits.start<const T>(row_number), p.columns};
    const auto logit = [row](u32 column) { return to_f32(row.logits[column]); };
    const Mass mass = shared.mass.of(p.columns, logit, LOG2_E);
    if (k > MAX_LISTED) return finish_row(p, shared, row_number, row, k, mass);

    const auto entry_at = [logit](u32 column) { return entry(logit(column), column); };
    select_best<ROW_THREADS>(shared.selection, p.columns, entry_at, k, best);
    sort_best_first<ROW_THREADS>(best, k);
    finish_listed(p, row_number, best, k, mass);
}

}  // namespace lf::sample
