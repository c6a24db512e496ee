// A block sorts any number of entries in place, in shared or global memory.
#pragma once

#include "order.cuh"

namespace lf {

// A bitonic network in which every exchange puts the greater entry first. Positions past the end
// would then never move, so `count` need not be a power of two. It ends with a barrier.
template <u32 THREADS>
LF_DEVICE void sort_best_first(Entry* entries, u32 count) {
    for (u32 sorted = 1; sorted < count; sorted *= 2) {
        for (u32 distance = sorted; distance > 0; distance /= 2) {
            // The first step of a merge pairs mirror images, and the rest pair at a distance.
            const u32 flipped_bits = distance == sorted ? 2 * sorted - 1 : distance;
            for (u32 pair = thread_index();; pair += THREADS) {
                const u32 low = pair + (pair & ~(distance - 1)), high = low ^ flipped_bits;
                if (low >= count) break;
                if (high >= count) continue;
                const Entry a = entries[low], b = entries[high];
                if (a < b) {
                    entries[low] = b;
                    entries[high] = a;
                }
            }
            // Up to a distance of WAVE, each wave has the same entries from step to step.
            const u32 next = distance > 1 ? distance / 2 : 2 * sorted;
            if (larger(distance, next) > WAVE) {
                block_sync();
            } else {
                wave_sync();
            }
        }
    }
    block_sync();
}

}  // namespace lf
