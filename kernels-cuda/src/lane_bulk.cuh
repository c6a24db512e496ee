// Bulk copies, from sm_90 on: one thread asks for any number of bytes, which take no registers on
// their way. No other vendor has these names, so a kernel that uses them says so in its
// declaration.
#pragma once

#if __CUDA_ARCH__ >= 900
namespace lf {

// In shared memory. It tells when the copies of one round after another have arrived.
class Arrival {
    u64 state;

    LF_DEVICE u32 address() const { return __cvta_generic_to_shared(&state); }

public:
    // One thread calls this, and a barrier follows.
    LF_DEVICE void init() {
        asm volatile(
            "mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(address())
            : "memory");
    }

    // Begins a round whose copies have so many bytes, once the last round has arrived.
    LF_DEVICE void expect(u32 bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()),
                     "r"(bytes)
                     : "memory");
    }

    // Copies whole, aligned vectors from global to shared memory. They are read once, so they are
    // the first to leave the cache.
    LF_DEVICE void start_copy(void* to, const void* from, u32 bytes) {
        u64 policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
            "[%0], [%1], %2, [%3], %4;" ::"r"(u32(__cvta_generic_to_shared(to))),
            "l"(from), "r"(bytes), "r"(address()), "l"(policy)
            : "memory");
    }

    // Rounds count from 0. The one before must have arrived, and the next must not have begun.
    LF_DEVICE void await(u32 round) const {
        u32 has_arrived;
        do {
            asm volatile(
                "{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; "
                "selp.u32 %0, 1, 0, p;}"
                : "=r"(has_arrived)
                : "r"(address()), "r"(round % 2)
                : "memory");
        } while (!has_arrived);
    }
};

// Adds one to a count in shared memory, and gives the sum. A copy that this thread then starts
// comes after the reads of all who have counted.
LF_DEVICE u32 count_reader(u32* count) {
    u32 before;
    asm volatile("atom.acq_rel.cta.shared.add.u32 %0, [%1], 1;"
                 : "=r"(before)
                 : "r"(u32(__cvta_generic_to_shared(count)))
                 : "memory");
    return before + 1;
}

}  // namespace lf
#endif
