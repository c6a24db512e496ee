// Tensor cores and copies in the background, from sm_80 on. No other vendor has these names, so a
// kernel that uses them says so in its declaration.
#pragma once

#if __CUDA_ARCH__ >= 800
namespace lf {

// Adds the product of 16 x 16 and 16 x 8 values of the type of the first argument, two in a word.
// Lane 4g + t has rows g (in a[0], a[2]) and g + 8 of A, and column g of B, all at the same four
// places along the sum. It gets columns 2t and 2t + 1 of row g, and then those of row g + 8.
#define LF_MULTIPLY_TILES(T)                                                              \
    LF_DEVICE void multiply_tiles(T, const u32(&a)[4], const u32(&b)[2], f32(&sums)[4]) { \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T                            \
            ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"        \
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                  \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));          \
    }
LF_MULTIPLY_TILES(f16)
LF_MULTIPLY_TILES(bf16)
#undef LF_MULTIPLY_TILES

// The same for 16 x 8 and 8 x 8 values of f32, of which only the bits in TF32_BITS count.
constexpr u32 TF32_BITS = 0xffffe000;
LF_DEVICE void multiply_tiles(const f32 (&a)[4], const f32 (&b)[2], f32 (&sums)[4]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(to_bits(a[0])), "r"(to_bits(a[1])), "r"(to_bits(a[2])), "r"(to_bits(a[3])),
          "r"(to_bits(b[0])), "r"(to_bits(b[1])));
}

// Starts a copy from global to shared memory. Unless `is_wanted`, it reads nothing and gives zeros.
LF_DEVICE void start_copy(Bytes16* to, const Bytes16* from, bool is_wanted) {
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(u32(__cvta_generic_to_shared(to))),
        "l"(from), "r"(is_wanted ? 16 : 0)
        : "memory");
}

LF_DEVICE void start_copy(u32* to, const u32* from, bool is_wanted) {
    asm volatile(
        "cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(u32(__cvta_generic_to_shared(to))),
        "l"(from), "r"(is_wanted ? 4 : 0)
        : "memory");
}

// Waits for this thread's copies. Other threads see them after a barrier.
LF_DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace lf
#endif
