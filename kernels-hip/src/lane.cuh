// The lane header for AMD GPUs: 64 lanes on CDNA, 32 on RDNA. Every vendor implements these same
// names, so a kernel that uses nothing else runs everywhere. It needs only clang's builtins.
#pragma once

#define LF_DEVICE __attribute__((device, always_inline)) inline
// A real call would save registers in scratch memory, which every wave must then be given.
#define LF_COLD LF_DEVICE
#define LF_SHARED __attribute__((shared))
#define LF_UNROLL _Pragma("unroll")
#define LF_NO_UNROLL _Pragma("unroll 1")
// An entry point, with registers limited so that `blocks` blocks share a multiprocessor.
#define LF_KERNEL(threads, blocks)                                             \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads), \
                              amdgpu_waves_per_eu(lf::detail::waves_per_simd(threads, blocks))))

namespace lf {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;
using f32 = float;

struct f16 {
    u16 bits;
};

struct bf16 {
    u16 bits;
};

// The widest load or store.
struct alignas(16) Bytes16 {
    u32 words[4];
};

// Lanes in a wave. The host passes the value that it sizes launches with.
constexpr u32 WAVE = LF_WAVE;

// One bit a lane.
#if LF_WAVE == 64
using LaneMask = u64;
#else
using LaneMask = u32;
#endif

#if defined(__GFX9__)
static_assert(WAVE == 64, "a CDNA wave has 64 lanes");
#else
static_assert(WAVE == 32, "an RDNA wave has 32 lanes");
#endif

namespace detail {

// AMD states occupancy in waves on each of a multiprocessor's four SIMD units. Its shared
// memory holds fewer blocks than NVIDIA's, so registers are limited for only half as many.
constexpr u32 waves_per_simd(u32 threads, u32 blocks) {
    constexpr u32 SIMD_UNITS = 4;
    constexpr u32 MOST = WAVE == 64 ? 8 : 16;
    const u32 waves = (threads + WAVE - 1) / WAVE * ((blocks + 1) / 2);
    const u32 wanted = (waves + SIMD_UNITS - 1) / SIMD_UNITS;
    return wanted < MOST ? wanted : MOST;
}

}  // namespace detail

}  // namespace lf

#include "lane_block.cuh"
#include "lane_dpp.cuh"
#include "lane_math.cuh"
#include "lane_wave.cuh"
// This builds on all of those.
#include "lane_strip.cuh"
