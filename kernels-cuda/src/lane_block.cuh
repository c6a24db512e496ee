// Where a thread is, and how it reaches memory and other threads. Blocks and grids have one axis.
#pragma once

namespace lf {

LF_DEVICE u32 thread_index() { return threadIdx.x; }
LF_DEVICE u32 lane_index() { return threadIdx.x % WAVE; }
LF_DEVICE u32 wave_index() { return threadIdx.x / WAVE; }
LF_DEVICE u32 block_index() { return blockIdx.x; }
LF_DEVICE u32 block_count() { return gridDim.x; }

// The shared memory that the launch asked for, aligned to 16 bytes.
LF_DEVICE u8* dynamic_shared() {
    extern __shared__ __align__(16) u8 lf_dynamic_shared[];
    return lf_dynamic_shared;
}

// Barriers, which also order memory among the threads that meet.
LF_DEVICE void block_sync() { __syncthreads(); }
LF_DEVICE void wave_sync() { __syncwarp(); }

// Relaxed atomics on shared or global memory. Each returns the value before it.
LF_DEVICE u32 atomic_add(u32* at, u32 value) { return atomicAdd(at, value); }
LF_DEVICE u64 atomic_add(u64* at, u64 value) { return atomicAdd(at, value); }
LF_DEVICE u32 atomic_max(u32* at, u32 value) { return atomicMax(at, value); }
LF_DEVICE u32 atomic_min(u32* at, u32 value) { return atomicMin(at, value); }

// Adds one to a counter in global memory, with release and acquire across the device: whoever
// arrives later sees what was written before this arrival.
LF_DEVICE u32 atomic_arrive(u32* counter) {
    u32 before;
    asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
    return before;
}

// Asks for the memory at an address to be brought into the cache. Any address will do.
LF_DEVICE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// The same for some whole, aligned vectors, which must exist. Only a hint.
LF_DEVICE void prefetch_vectors(const void* start, u32 bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

// The same for the whole vectors within any bytes.
LF_DEVICE void prefetch_span(const void* start, u32 bytes) {
    const u64 first = (u64(start) + 15) / 16 * 16, end = (u64(start) + bytes) / 16 * 16;
    if (first < end) prefetch_vectors(reinterpret_cast<const void*>(first), end - first);
}

// Lets the next launch start, if it is declared to start early, once all blocks have called this.
LF_DEVICE void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A kernel that is declared to start early runs beside the launches before it. Until it has called
// this, it may only compute and prefetch. This also lets the next such kernel start.
LF_DEVICE void await_earlier_launches() {
    let_next_launch_start();
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The same pointer, known to be to global memory. Only AMD's compiler needs to be told, and here
// even a function that does nothing would change some kernels' code.
#define LF_IN_GLOBAL(pointer) (pointer)

// The same pointer to global memory, worked out here and now. The compiler would rather do that
// again before each use.
template <class T>
LF_DEVICE T* settled(T* pointer) {
    asm volatile("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

#define LF_LOAD(name, kind)                                                             \
    LF_DEVICE Bytes16 name(const Bytes16* at) {                                         \
        Bytes16 got;                                                                    \
        asm volatile("ld.global" kind ".L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(got.words[0]), "=r"(got.words[1]), "=r"(got.words[2]),      \
                       "=r"(got.words[3])                                               \
                     : "l"(at));                                                        \
        return got;                                                                     \
    }
// Loads aligned global memory that is read once, and that nothing writes while this launch runs.
LF_LOAD(load_once, ".nc")
// The same for a kernel that starts early, and memory that the launches ahead may have written.
LF_LOAD(load_once_awaited, "")
#undef LF_LOAD

// Loads aligned global memory in one access.
LF_DEVICE Bytes16 load_whole(const Bytes16* at) { return *at; }

// Stores to aligned global memory in one access. The compiler splits a plain assignment into words
// where another branch stores some of them too.
LF_DEVICE void store_whole(Bytes16* at, const Bytes16& vector) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(vector.words[0]),
                 "r"(vector.words[1]), "r"(vector.words[2]), "r"(vector.words[3])
                 : "memory");
}

}  // namespace lf
