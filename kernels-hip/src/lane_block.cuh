// Where a thread is, and how it reaches memory and other threads. Blocks and grids have one axis.
#pragma once

namespace lf {

LF_DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
LF_DEVICE u32 lane_index() { return thread_index() % WAVE; }
LF_DEVICE u32 wave_index() { return thread_index() / WAVE; }
LF_DEVICE u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }
LF_DEVICE u32 block_count() {
    return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x();
}

// The shared memory that the launch asked for, aligned to 16 bytes.
LF_DEVICE u8* dynamic_shared() {
    extern LF_SHARED __attribute__((aligned(16))) u8 lf_dynamic_shared[];
    return lf_dynamic_shared;
}

// Barriers, which also order memory among the threads that meet.
LF_DEVICE void block_sync() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

LF_DEVICE void wave_sync() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// Relaxed atomics on shared or global memory. Each returns the value before it.
#define LF_ATOMIC(operation, T)                                            \
    LF_DEVICE T atomic_##operation(T* at, T value) {                       \
        return __hip_atomic_fetch_##operation(at, value, __ATOMIC_RELAXED, \
                                              __HIP_MEMORY_SCOPE_AGENT);   \
    }
LF_ATOMIC(add, u32)
LF_ATOMIC(add, u64)
LF_ATOMIC(max, u32)
LF_ATOMIC(min, u32)
#undef LF_ATOMIC

// Adds one to a counter in global memory, with release and acquire across the device: whoever
// arrives later sees what was written before this arrival.
LF_DEVICE u32 atomic_arrive(u32* counter) {
    return __hip_atomic_fetch_add(counter, 1u, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT);
}

// Only hints, for which these GPUs have no instruction.
LF_DEVICE void prefetch(const void*) {}
LF_DEVICE void prefetch_vectors(const void*, u32) {}
LF_DEVICE void prefetch_span(const void*, u32) {}

// Here no launch starts before those ahead of it have ended.
LF_DEVICE void let_next_launch_start() {}
LF_DEVICE void await_earlier_launches() {}

namespace detail {

template <class T>
using Global = T __attribute__((address_space(1)));
using FourWords = u32 __attribute__((ext_vector_type(4), may_alias));

// By way of a number, since a cast there and back would be dropped.
template <class T>
LF_DEVICE T* in_global(T* pointer) {
    return (T*)(Global<T>*)u64(pointer);
}

}  // namespace detail

// The same pointer, known to be to global memory. Where the compiler loses track of that, it makes
// flat accesses, and a wait for one of those is a wait for all, and for shared memory too.
#define LF_IN_GLOBAL(pointer) lf::detail::in_global(pointer)

// Only NVIDIA's compiler needs this.
template <class T>
LF_DEVICE T* settled(T* pointer) {
    return pointer;
}

// Loads aligned global memory that is read once, and that nothing writes while this launch runs.
LF_DEVICE Bytes16 load_once(const Bytes16* at) {
    const auto got = __builtin_nontemporal_load((detail::Global<const detail::FourWords>*)at);
    return {{got.x, got.y, got.z, got.w}};
}

LF_DEVICE Bytes16 load_once_awaited(const Bytes16* at) { return load_once(at); }

// Loads aligned global memory in one access. The compiler splits a plain load into words where
// another branch loads some of them too.
LF_DEVICE Bytes16 load_whole(const Bytes16* at) {
    const auto got = *(detail::Global<const detail::FourWords>*)at;
    return {{got.x, got.y, got.z, got.w}};
}

// The same for a store.
LF_DEVICE void store_whole(Bytes16* at, const Bytes16& vector) {
    const u32* words = vector.words;
    *(detail::Global<detail::FourWords>*)at = {words[0], words[1], words[2], words[3]};
}

}  // namespace lf
