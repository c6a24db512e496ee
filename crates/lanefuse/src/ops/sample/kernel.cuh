// sample. A row's own top_k decides how it is drawn from, so its token is the same in every kernel.
//
// - stream, split, short: for rows with up to 128 candidates. These are found as for softmax_topk,
//   which bounds the time, and then one wave draws.
// - sampled: for up to 2048. These are found as for softmax_topk too, and then stand for the row.
// - passes: for the other rows. A block reads a row for its peak, then for its mass, and with top_p
//   about once more. Instructions bound the second of these, and the cache's bandwidth the others.
// - cluster: the same passes, with the row shared among the blocks of a cluster.
// - baseline: either kind of row, with a plain selection and no vectors.
#pragma once

#include "per_row.cuh"
#include "pool.cuh"
#include "sort.cuh"
#include "top_many.cuh"
#include "top_short.cuh"

namespace lf::sample {

constexpr u32 ROW_THREADS = 1024;
constexpr u32 CLUSTER_THREADS = 512;
constexpr u32 CLUSTER_BLOCKS = 8;
constexpr u32 LOADS = 4;
static_assert(MAX_LISTED == top_stream::MAX_K && MAX_LISTED == top_short::MAX_K);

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
    u32 rows;
    u32 columns;
    u32 index_size;
};

LF_DEVICE u32 candidates(const Params& p, u32 row) {
    const i64 top_k = p.top_k.integer(row, p.settings.top_k);
    return top_k > 0 ? smaller<i64>(top_k, p.columns) : p.columns;
}

// In shared memory, where one thread puts it: all that a row needs apart from its logits.
struct Request {
    Ticket ticket;
    u8* token;
    u8* valid;
    f32* logprob;

    LF_DEVICE void take(const Params& p, u32 row) {
        Settings own = p.settings;
        own.seed = p.seed.integer(row, own.seed);
        own.offset = p.offset.integer(row, own.offset);
        own.temperature = p.temperature.number(row, own.temperature);
        own.top_p = p.top_p.number(row, own.top_p);
        own.min_p = p.min_p.number(row, own.min_p);
        token = p.tokens.start<u8>(row);
        valid = p.valid.start<u8>(row);
        logprob = p.logprob.start<f32>(row);
        ticket = {own, own.random(row, 0), own.scale()};
    }

    // `mass` is the whole row's, at temperature 1.
    LF_DEVICE bool is_drawn(Mass mass) const {
        return mass.is_distribution() && ticket.settings.is_random();
    }

    LF_DEVICE void write(const Params& p, Mass mass, Entry drawn) const {
        write_index(LF_IN_GLOBAL(token), p.index_size, 0, index_of(drawn));
        *LF_IN_GLOBAL(valid) = mass.is_distribution() && ticket.settings.has_valid_temperature();
        const f32 value = value_of(drawn) - mass.peak - LN_2 * fast_log2(mass.sum);
        if (logprob) *LF_IN_GLOBAL(logprob) = mass.is_distribution() ? value : not_a_number();
    }

    // One wave calls it.
    LF_DEVICE void finish_listed(const Params& p, const Entry* best, u32 k, Mass mass) const {
        const Entry drawn = k > 1 && is_drawn(mass) ? draw_listed(ticket, best, k) : best[0];
        if (lane_index() == 0) write(p, mass, drawn);
    }
};

template <class T>
LF_DEVICE void stream(const Params& p) {
    LF_SHARED top_mass::Shared shared;
    LF_SHARED Request request;
    const u32 row = p.first_row + block_index(), k = candidates(p, row);
    if (k > MAX_LISTED) return;
    const Span<T> span(p.logits.start<const T>(row), 0, p.columns);
    const Mass mass = top_mass::scan(shared, span, k, LOG2_E, shared.best);
    if (thread_index() == 0) request.take(p, row);
    wave_sync();
    if (wave_index() == 0) request.finish_listed(p, shared.best, k, mass);
}

template <class T>
LF_DEVICE void split(const Params& p) {
    LF_SHARED top_mass::Shared shared;
    LF_SHARED Request request;
    const u32 row = p.parts.row(), k = candidates(p, row);
    if (k > MAX_LISTED) return;
    const auto take = [&] { request.take(p, row); };
    if (!top_mass::scan_part(shared, p.parts, p.logits.start<const T>(row), p.columns, k, LOG2_E,
                             take))
        return;
    const Mass mass = top_mass::merge_parts(shared, p.parts, k, LOG2_E);
    if (wave_index() == 0) request.finish_listed(p, shared.best, k, mass);
}

template <class T, class Shared>
LF_DEVICE void in_waves(const Params& p) {
    LF_SHARED Shared of_wave[top_short::WAVES];
    LF_SHARED Request requests[top_short::WAVES];
    Shared& shared = of_wave[wave_index()];
    Request& request = requests[wave_index()];
    top_short::for_each_row(p.rows, [&](u32 row) {
        const u32 k = candidates(p, row);
        if (k > MAX_LISTED) return;
        if (lane_index() == 0) request.take(p, row);
        const Mass mass =
            top_short::scan(shared, p.logits.start<const T>(row), p.columns, k, LOG2_E);
        request.finish_listed(p, shared.best, k, mass);
    });
}

template <class Team>
struct DrawShared {
    typename Team::Slots slots;
    Search search;
    Request request;
};

template <class Team>
struct RowShared : DrawShared<Team> {
    Selection selection;
};

// The floor that just the k first of a row reach. Each block finds it for itself.
template <u32 THREADS, class Row>
LF_DEVICE Entry floor_of(Selection& selection, const Row& row, u32 k) {
    const auto for_each = [&](auto visit) {
        row.read(
            Columns::part(row.columns, wave_index(), THREADS / WAVE), [](f32) { return true; },
            [&](f32 logit, u32 column) { visit(entry(logit, column)); });
    };
    return exact_floor<THREADS>(selection, for_each, k);
}

// The first token in the order, where `peak` is the largest logit if there is a number above -inf.
template <class Team, class Row>
LF_DEVICE Entry first_of(Team& team, const Row& row, f32 peak) {
    Entry best = ABSENT;
    row.read(
        Columns::part(row.columns, Team::segment(), Team::SEGMENTS),
        [peak](f32 largest) { return largest == peak || peak == -LARGEST_FINITE; },
        [&](f32 logit, u32 column) { best = larger(best, entry(logit, column)); });
    LF_UNROLL
    for (Entry other : team.exchange(wave_best(best)).of_lane) best = larger(best, other);
    return wave_best(best);
}

template <class Team, class Row>
LF_DEVICE Entry token_of(Team& team, DrawShared<Team>& shared, Selection& selection, const Row& row,
                         u32 row_number, u32 k, Mass mass) {
    if (!shared.request.is_drawn(mass)) return first_of(team, row, mass.peak);
    const Ticket& ticket = shared.request.ticket;
    Pool pool{{mass.peak, ticket.scale}};
    if (k < row.columns) {
        const Entry floor = floor_of<Team::THREADS>(selection, row, k);
        pool.least_logit = value_of(floor);
        // A floor that takes all ties has the highest index.
        pool.end_of_ties = larger(index_of(floor), index_of(floor) + 1);
    }
    const u32 token = draw_from_row(team, shared.search, row, pool, ticket.settings, row_number);
    return entry(to_f32(row.logits[token]), token);
}

template <class T, class Team>
LF_DEVICE void in_passes(const Params& p, RowShared<Team>& shared, u32 row_number, u32 k) {
    const Row<T, LOADS> row{p.logits.start<const T>(row_number), p.columns};
    RunningMass running{{}, LOG2_E};
    const auto expect = [&running](f32 largest) {
        running.expect(largest);
        return true;
    };
    row.read(Columns::part(row.columns, Team::segment(), Team::SEGMENTS), expect,
             [&running](f32 logit, u32) { running.see(logit); });
    // The last segment is the shortest.
    if (thread_index() == Team::THREADS - 1) shared.request.take(p, row_number);

    Team team{shared.slots};
    Mass mass;
    LF_UNROLL
    for (u64 word : team.exchange(wave_total(running.mass, LOG2_E).pack()).of_lane) {
        if (word != 0) mass.add(Mass::unpack(word), LOG2_E);
    }
    mass = wave_total(mass, LOG2_E);
    const Entry token = token_of(team, shared, shared.selection, row, row_number, k, mass);
    if (Team::segment() == 0 && lane_index() == 0) shared.request.write(p, mass, token);
}

template <class T>
LF_DEVICE void passes(const Params& p) {
    LF_SHARED RowShared<Team<ROW_THREADS, 1>> shared;
    const u32 row = p.first_row + block_index(), k = candidates(p, row);
    if (k > MAX_LISTED) in_passes<T>(p, shared, row, k);
}

// A draw depends only on the candidates and the order of their columns, so a row of just those
// gives the same one.
template <class T>
LF_DEVICE void sampled(const Params& p) {
    using Block = Team<top_many::THREADS, 1>;
    LF_SHARED top_many::Shared shared;
    LF_SHARED DrawShared<Block> draw;
    const u32 row = p.first_row + p.parts.row(), k = p.settings.top_k;
    Mass mass;
    if (!top_many::scan(shared, p.parts, p.logits.start<const T>(row), p.columns, k, LOG2_E, mass))
        return;

    // With their halves swapped, entries sort by column.
    const auto swapped = [](Entry entry) { return entry << 32 | entry >> 32; };
    Entry* chosen = shared.chosen.entries;
    f32* logits = reinterpret_cast<f32*>(shared.chosen.by_bucket);
    for (u32 at = thread_index(); at < k; at += Block::THREADS) chosen[at] = swapped(chosen[at]);
    if (thread_index() == Block::THREADS - 1) draw.request.take(p, row);
    block_sync();
    sort_best_first<Block::THREADS>(chosen, k);
    for (u32 at = thread_index(); at < k; at += Block::THREADS)
        logits[at] = value_of(swapped(chosen[at]));
    block_sync();

    Block team{draw.slots};
    const Entry drawn =
        token_of(team, draw, shared.selection, Row<f32, 0>{logits, k}, row, k, mass);
    if (thread_index() == 0) draw.request.write(p, mass, swapped(chosen[index_of(drawn)]));
}

#ifdef LF_CLUSTER
template <class T>
LF_DEVICE void cluster(const Params& p) {
    LF_SHARED RowShared<Team<CLUSTER_THREADS, CLUSTER_BLOCKS>> shared;
    const u32 row = block_index() / CLUSTER_BLOCKS;
    cluster_announce();
    in_passes<T>(p, shared, row, candidates(p, row));
}
#endif

template <class T>
LF_DEVICE void baseline(const Params& p) {
    using Block = Team<ROW_THREADS, 1>;
    LF_SHARED RowShared<Block> shared;
    LF_SHARED BlockMass<ROW_THREADS> block_mass;
    LF_SHARED Entry best[MAX_LISTED];
    const u32 row_number = p.first_row + block_index(), k = candidates(p, row_number);
    if (thread_index() == 0) shared.request.take(p, row_number);
    const Row<T, 0> row{p.logits.start<const T>(row_number), p.columns};
    const auto logit = [row](u32 column) { return to_f32(row.logits[column]); };
    const Mass mass = block_mass.of(p.columns, logit, LOG2_E);

    if (k > MAX_LISTED) {
        Block team{shared.slots};
        const Entry token = token_of(team, shared, shared.selection, row, row_number, k, mass);
        if (thread_index() == 0) shared.request.write(p, mass, token);
    } else {
        const auto entry_at = [logit](u32 column) { return entry(logit(column), column); };
        select_best<ROW_THREADS>(shared.selection, p.columns, entry_at, k, best);
        sort_best_first<ROW_THREADS>(best, k);
        if (wave_index() == 0) shared.request.finish_listed(p, best, k, mass);
    }
}

}  // namespace lf::sample
