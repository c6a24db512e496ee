// Clusters, from sm_90 on: blocks that run at the same time, and reach each other's shared memory.
// No other vendor has these names, so a kernel that uses them says so in its declaration.
#pragma once

#if __CUDA_ARCH__ >= 900
#define LF_CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)

namespace lf {

// A barrier for all threads of the cluster, which also orders their memory.
LF_DEVICE void cluster_sync() {
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// No block may reach another's memory before that has started. So each announces that it has, and
// later waits for the others, before any other barrier of the cluster.
LF_DEVICE void cluster_announce() { asm volatile("barrier.cluster.arrive.relaxed.aligned;"); }
LF_DEVICE void cluster_await() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Where the cluster's block `rank` has what this block has at `own`, in shared memory. That block
// must not end before a barrier that follows the last access.
template <class T>
LF_DEVICE T* in_block(T* own, u32 rank) {
    asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
    return own;
}

}  // namespace lf
#endif
