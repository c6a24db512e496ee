// As top_mass.cuh, for a k of up to a few thousand: one pass over a row gives its k best, in no
// order, and its mass.
#pragma once

#include "top_chosen.cuh"
#include "top_mass.cuh"

namespace lf::top_many {

using namespace top_sampled;

struct Shared : top_sampled::Shared {
    BlockMass<THREADS> mass;
};

// Lists the candidates of a window that is longer than the list. Tells whether this block has them
// all, and the whole mass.
template <class T>
LF_DEVICE bool list_parts(Shared& shared, const top_mass::Parts& parts, const Window<T>& window,
                          u32 k, f32 scale, Mass& mass) {
    const u32 part = block_index() % parts.count;
    RunningMass running{{}, scale};
    const u32 own = list_part<PART_ELEMENTS>(shared.list, shared.selection, window, k, part,
                                             parts.count, running);
    shared.mass.offer(running.mass, scale);
    block_sync();
    mass = shared.mass.total(scale);
    if (parts.count == 1) return true;

    // In the scratch, a row has its list and then each part's mass.
    Entry* of_row = LF_IN_GLOBAL(parts.scratch) + parts.row() * (CAPACITY + top_mass::MAX_PARTS);
    if (thread_index() == 0) of_row[CAPACITY + part] = mass.pack();
    u32* counters = LF_IN_GLOBAL(parts.counters) + 2 * parts.row();
    if (!hand_over(shared, own, reinterpret_cast<Candidate*>(of_row), counters, parts.count))
        return false;
    mass = lane_index() < parts.count ? Mass::unpack(of_row[CAPACITY + lane_index()]) : Mass{};
    mass = wave_total(mass, scale);
    return true;
}

// Tells whether this is the one of the row's blocks that has the mass, and the k best in
// `shared.chosen`.
template <class T>
LF_DEVICE bool scan(Shared& shared, const top_mass::Parts& parts, const T* row, u32 columns, u32 k,
                    f32 scale, Mass& mass) {
    const Window<T> window = {row, 0, columns};
    u32 count;
    if (columns > CAPACITY) {
        if (!list_parts(shared, parts, window, k, scale, mass)) return false;
        count = shared.list.count;
    } else {
        count = list_all(shared.list, window);
        mass =
            shared.mass.of(count, [&](u32 at) { return shared.list.candidates[at].value; }, scale);
    }
    if (!is_usable(count, k)) count = list_again(shared.list, shared.selection, window, k, count);
    choose(shared, count, k);
    return true;
}

}  // namespace lf::top_many
