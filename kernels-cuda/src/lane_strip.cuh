// Products of 64 x 64 tiles of f16 or bf16 on the matrix units, from sm_80 on.
//
// A block is four waves. It multiplies a tile by a tile, and each of its waves holds a strip of 16
// rows of the sums. On sm_90 a product is `wgmma`, which reads
// shared memory itself and runs in the background. Elsewhere it is `ldmatrix` and `mma`.
#pragma once

#if __CUDA_ARCH__ >= 800
namespace lf::matrix {

constexpr u32 SIDE = 64;
constexpr u32 THREADS = 4 * WAVE;

// Whether `start_copy` returns before it is done.
constexpr bool COPIES_IN_BACKGROUND = true;

// In shared memory. Each row's vectors are in another order, so that no column lies in one bank.
struct alignas(1024) Tile {
    Bytes16 vectors[SIDE][8];

    LF_DEVICE Bytes16& at(u32 row, u32 vector) { return vectors[row][vector ^ row % 8]; }
    LF_DEVICE const Bytes16& at(u32 row, u32 vector) const {
        return vectors[row][vector ^ row % 8];
    }
};

struct Transposed {
    const Tile& tile;
};

// A wave's 16 rows of sums. Four lanes share a row, and each lane has a part in `ROWS` of them.
struct Strip {
    static constexpr u32 ROWS = 2;
    static constexpr u32 VALUES = 32;
    f32 at[VALUES];

    // Which of the lane's rows a value is in, and where that row is in the tile.
    static LF_DEVICE constexpr u32 own_row(u32 value) { return value / 2 % 2; }
    static LF_DEVICE u32 row(u32 own) { return wave_index() * 16 + own * 8 + lane_index() / 4; }
    // Which of a row's four lanes this is.
    static LF_DEVICE u32 quarter() { return lane_index() % 4; }
    // A value's column is the sum of these. An even value and the next are neighbours.
    static LF_DEVICE u32 first_column() { return quarter() * 2; }
    static LF_DEVICE constexpr u32 offset(u32 value) { return value / 4 * 8 + value % 2; }

    static LF_DEVICE f32 row_sum(f32 part) { return wave_sum<4>(part); }
    static LF_DEVICE f32 row_max(f32 part) { return wave_max<4>(part); }
};

// A strip in 16 bits, as the left side of a product. Word i has the values 2i and 2i + 1.
struct Factor {
    u32 words[Strip::VALUES / 2];
};

namespace detail {

LF_DEVICE u32 shared_address(const void* at) { return __cvta_generic_to_shared(at); }

// Four squares of 8 x 8, whose rows each run of eight lanes points to.
template <bool TRANSPOSES>
LF_DEVICE void load_squares(u32* to, const Bytes16& row) {
#define LF_LOAD_SQUARES(how)                                                            \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                   \
                 : "r"(shared_address(&row))                                            \
                 : "memory")
    if constexpr (TRANSPOSES) {
        LF_LOAD_SQUARES(".trans");
    } else {
        LF_LOAD_SQUARES("");
    }
#undef LF_LOAD_SQUARES
}

// A square of 16 x 16 as a tile stores it, with its quarters in the order down and then across.
template <bool TRANSPOSES>
LF_DEVICE void load_down(u32* to, const Tile& tile, u32 row, u32 column) {
    load_squares<TRANSPOSES>(to, tile.at(row + lane_index() % 16, column / 8 + lane_index() / 16));
}

// The same, across and then down.
template <bool TRANSPOSES>
LF_DEVICE void load_across(u32* to, const Tile& tile, u32 row, u32 column) {
    const u32 lane = lane_index();
    load_squares<TRANSPOSES>(to,
                             tile.at(row + lane % 8 + lane / 16 * 8, column / 8 + lane / 8 % 2));
}

}  // namespace detail

// The block's shared memory as an R. The kernel must be declared `with_room` for it.
template <class R>
LF_DEVICE R& room() {
    u32 given;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(given));
    const u32 padding = -detail::shared_address(dynamic_shared()) % alignof(R);
    if (padding + sizeof(R) > given) __trap();
    return *reinterpret_cast<R*>(dynamic_shared() + padding);
}

// Waits for the block's copies, after which any product may read what they brought.
LF_DEVICE void await_tiles() {
    await_copies();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    block_sync();
}

// The wave's rows of a tile.
LF_DEVICE const Factor& rows_of(const Factor& factor) { return factor; }

LF_DEVICE Factor rows_of(const Tile& tile) {
    Factor factor;
    LF_UNROLL
    for (u32 k = 0; k < SIDE; k += 16)
        detail::load_down<false>(factor.words + k / 4, tile, wave_index() * 16, k);
    return factor;
}

LF_DEVICE Factor rows_of(Transposed it) {
    Factor factor;
    LF_UNROLL
    for (u32 k = 0; k < SIDE; k += 16)
        detail::load_across<true>(factor.words + k / 4, it.tile, k, wave_index() * 16);
    return factor;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace detail {

// Tells `wgmma` of a tile's address, its swizzle, and the 1,024 bytes between its groups of 8 rows.
LF_DEVICE u64 descriptor(const Tile& tile, u32 offset) {
    return u64(1 << 30 | 64) << 32 | (shared_address(&tile) / 16 + (64 << 16) + offset / 16);
}

#define LF_EIGHT(s, i)                                                                         \
    "+f"(s.at[i]), "+f"(s.at[i + 1]), "+f"(s.at[i + 2]), "+f"(s.at[i + 3]), "+f"(s.at[i + 4]), \
        "+f"(s.at[i + 5]), "+f"(s.at[i + 6]), "+f"(s.at[i + 7])
#define LF_WGMMA(T, left, flags, ...)                                                           \
    asm volatile(                                                                               \
        "{ .reg .pred adds; setp.ne.b32 adds, %33, 0;\n"                                        \
        "wgmma.mma_async.sync.aligned.m64n64k16.f32." #T "." #T                                 \
        " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,"          \
        "%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, " left ", %32, adds, 1, 1, " flags "; }" \
        : LF_EIGHT(sums, 0), LF_EIGHT(sums, 8), LF_EIGHT(sums, 16), LF_EIGHT(sums, 24)          \
        : "l"(b), "r"(u32(adds)), "n"(u32(RUNS_ACROSS)), __VA_ARGS__)
// One step of 16 along the sum, from `k` on. RUNS_ACROSS says that b's rows run across the sum.
#define LF_STEPS(T)                                                                    \
    template <bool RUNS_ACROSS>                                                        \
    LF_DEVICE void step(T, Strip& sums, const Factor& a, u32 k, u64 b, bool adds) {    \
        const u32* own = a.words + k / 4;                                              \
        LF_WGMMA(T, "{%35,%36,%37,%38}", "%34", "r"(own[0]), "r"(own[1]), "r"(own[2]), \
                 "r"(own[3]));                                                         \
    }                                                                                  \
    template <bool RUNS_ACROSS>                                                        \
    LF_DEVICE void step(T, Strip& sums, const Tile& a, u32 k, u64 b, bool adds) {      \
        LF_WGMMA(T, "%35", "0, %34", "l"(descriptor(a, 2 * k)));                       \
    }
LF_STEPS(f16)
LF_STEPS(bf16)
#undef LF_STEPS
#undef LF_WGMMA
#undef LF_EIGHT

// The compiler may not move what touches these registers past this point.
LF_DEVICE void pin(Strip& sums) {
    LF_UNROLL
    for (f32& sum : sums.at) asm volatile("" : "+f"(sum));
}

template <class T, bool IS_TRANSPOSED, class A>
LF_DEVICE void multiply(Strip& sums, const A& a, const Tile& b, bool adds) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    LF_UNROLL
    for (u32 k = 0; k < SIDE; k += 16) {
        const u64 right = descriptor(b, IS_TRANSPOSED ? 2 * k : 2 * k * SIDE);
        step<!IS_TRANSPOSED>(T{}, sums, a, k, right, adds || k > 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

}  // namespace detail

// Waits for all but the block's last PENDING products, which frees the registers of their Factors.
template <u32 PENDING>
LF_DEVICE void await_all_but() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The same. Only then may `sums` be read, or their tiles written.
template <u32 PENDING = 0>
LF_DEVICE void await_products(Strip& sums) {
    await_all_but<PENDING>();
    detail::pin(sums);
}

#else

namespace detail {

template <class T, bool IS_TRANSPOSED, class A>
LF_DEVICE void multiply(Strip& sums, const A& a, const Tile& b, bool adds) {
    const Factor left = rows_of(a);
    if (!adds) sums = {};
    LF_UNROLL
    for (u32 square = 0; square < 16; ++square) {
        const u32 k = square / 4 * 16, column = square % 4 * 16;
        u32 right[2][2];
        if constexpr (IS_TRANSPOSED) {
            load_across<false>(right[0], b, column, k);
        } else {
            load_down<true>(right[0], b, k, column);
        }
        LF_UNROLL
        for (u32 half = 0; half < 2; ++half) {
            multiply_tiles(T{}, reinterpret_cast<const u32(&)[4]>(left.words[k / 4]), right[half],
                           reinterpret_cast<f32(&)[4]>(sums.at[column / 2 + 4 * half]));
        }
    }
}

}  // namespace detail

template <u32 PENDING>
LF_DEVICE void await_all_but() {}

template <u32 PENDING = 0>
LF_DEVICE void await_products(Strip&) {}

#endif

// Starts sums = a b, or adds that to them. `a` is a Factor or a Tile. The whole block calls it.
// Make a Factor in the same turn of a loop as its products: NVRTC 13.0 gives the registers of one
// that is kept across turns to other values.
template <class T, class A>
LF_DEVICE void multiply(Strip& sums, const A& a, const Tile& b, bool adds) {
    detail::multiply<T, false>(sums, a, b, adds);
}

template <class T, class A>
LF_DEVICE void multiply(Strip& sums, const A& a, Transposed b, bool adds) {
    detail::multiply<T, true>(sums, a, b.tile, adds);
}

}  // namespace lf::matrix
#endif
