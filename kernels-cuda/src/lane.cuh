// The lane header for NVIDIA GPUs, sm_75 and later. Every vendor implements these same names, so a
// kernel that uses nothing else runs everywhere. It needs no toolkit header.
#pragma once

#define LF_DEVICE __device__ __forceinline__
#define LF_COLD __device__ __noinline__
#define LF_SHARED __shared__
#define LF_UNROLL _Pragma("unroll")
#define LF_NO_UNROLL _Pragma("unroll 1")
// An entry point, with registers limited so that `blocks` blocks share a multiprocessor.
#define LF_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks)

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
static_assert(WAVE == 32, "an NVIDIA warp has 32 lanes");

// One bit a lane.
using LaneMask = u32;

}  // namespace lf

#include "lane_block.cuh"
#include "lane_bulk.cuh"
#include "lane_cluster.cuh"
#include "lane_math.cuh"
#include "lane_matrix.cuh"
#include "lane_wave.cuh"
// This builds on all of those.
#include "lane_strip.cuh"
