// rocPRIM's DPP reduction and scan, at each width. They are known to work on hardware.

// Old HIP headers call intrinsics that newer clangs have dropped. Nothing here uses them.
#define __llvm_amdgcn_rcp_f16(x) (x)
#define __llvm_amdgcn_rcp_2f16(x) (x)
// Old rocPRIM takes its path for 32 lanes only on the cards that it knew.
#if __AMDGCN_WAVEFRONT_SIZE == 32
#define __gfx1030__ 1
#endif

#include <rocprim/warp/warp_reduce.hpp>
#include <rocprim/warp/warp_scan.hpp>

constexpr unsigned THREADS = 128;

struct Params {
    const unsigned* input;
    unsigned* output;
    unsigned count;
};

template <unsigned WIDTH>
__device__ void sum_and_scan(unsigned word, unsigned* output) {
    const rocprim::plus<unsigned> add;
    rocprim::detail::warp_reduce_dpp<unsigned, WIDTH, true>().reduce(word, output[0], add);
    rocprim::detail::warp_scan_dpp<unsigned, WIDTH>().inclusive_scan(word, output[THREADS], add);
    if constexpr (WIDTH < __AMDGCN_WAVEFRONT_SIZE) {
        sum_and_scan<2 * WIDTH>(word, output + 2 * THREADS);
    }
}

extern "C" __global__ void each_width(Params p) {
    const unsigned thread = __builtin_amdgcn_workitem_id_x();
    sum_and_scan<2>(p.input[thread], p.output + thread);
}
