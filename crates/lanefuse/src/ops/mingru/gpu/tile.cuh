// How a block lies over a tile of channels and steps, and how its threads reach the tensors.
#pragma once

#include "basics.cuh"

namespace lf::mingru {

// A tensor [batch, step, channel]. The host's structs document the fields, here and below.
struct Sequences {
    u8* address;
    u64 batch_step;
    u64 time_step;

    LF_DEVICE bool is_present() const { return address != nullptr; }
};

struct Params {
    Sequences combined;
    Sequences x;
    Sequences state;
    Sequences resets;
    Sequences checkpoints;
    Sequences y;
    Sequences final_state;
    Sequences grad_y;
    Sequences grad_final_state;
    Sequences grad_combined;
    Sequences grad_x;
    Sequences grad_state;
    f32* summaries;
    u32 first_batch;
    u32 columns;
    u32 column_blocks;
    u32 steps;
    u32 channels;
    u32 interval;
    u32 chunks;
    u32 chunk_len;
};

// N neighbouring elements, moved by one instruction where they fit one, and left packed until used.
template <class E, u32 N>
struct alignas(N * sizeof(E) < 16 ? N * sizeof(E) : 16) Pack {
    static constexpr u32 PER_WORD = sizeof(u32) / sizeof(E);
    u32 words[N / PER_WORD];

    LF_DEVICE static Pack of(const f32 (&values)[N]) {
        Pack pack;
        LF_UNROLL
        for (u32 at = 0; at < N; at += PER_WORD) {
            if constexpr (PER_WORD == 1) {
                pack.words[at] = to_bits(values[at]);
            } else {
                pack.words[at / 2] = pair_from_f32<E>(values[at], values[at + 1]);
            }
        }
        return pack;
    }

    LF_DEVICE f32 operator[](u32 at) const {
        if constexpr (PER_WORD == 1) {
            return from_bits(words[at]);
        } else {
            return to_f32(E{u16(words[at / 2] >> (at % 2 * 16))});
        }
    }
};

template <class E>
struct Pack<E, 1> {
    E value;

    LF_DEVICE static Pack of(const f32 (&values)[1]) { return {from_f32<E>(values[0])}; }
    LF_DEVICE f32 operator[](u32) const { return to_f32(value); }
};

// A thread has WIDTH channels, which make a column, for the STEPS steps of a segment. A block is
// LANES columns wide and SEGMENTS segments long. With BITS of 0, elements are loaded one by one.
template <class T, u32 BITS, u32 STEPS_, u32 SEGMENTS_, u32 LANES_>
struct Tile {
    static constexpr u32 WIDTH = BITS == 0 ? 1 : BITS / 8 / sizeof(T);
    static constexpr u32 STEPS = STEPS_, SEGMENTS = SEGMENTS_, LANES = LANES_;
    static constexpr u32 LEN = STEPS * SEGMENTS;
    using Element = T;
    using Values = f32[WIDTH];
    using Packs = Pack<T, WIDTH>[STEPS];

    const Params& p;
    const u32 lane = thread_index() % LANES;
    const u32 segment = SEGMENTS == 1 ? 0 : thread_index() / LANES;
    const u32 chunk = SEGMENTS == 1 ? 0 : block_index() / p.column_blocks;
    const u32 column = (block_index() - chunk * p.column_blocks) * LANES + lane;
    const u32 batch = p.first_batch + column / (p.channels / WIDTH);
    const u32 channel = column % (p.channels / WIDTH) * WIDTH;
    // A thread beyond the last column only keeps the others company at barriers.
    const bool is_real = column < p.columns;
    const u32 real_steps = is_real ? p.steps : 0;

    // `part` picks a, b or p in `combined`.
    template <class E>
    LF_DEVICE u8* at(const Sequences& tensor, u32 step, u32 part = 0) const {
        u8* row = tensor.address + batch * tensor.batch_step + step * tensor.time_step;
        return row + (part * p.channels + channel) * u32(sizeof(E));
    }

    // The segment from step `first` on, with `padding` beyond the end.
    LF_DEVICE void load(const Sequences& tensor, u32 part, u32 first, Packs& packs,
                        f32 padding = 0) const {
        Values paddings;
        LF_UNROLL
        for (f32& value : paddings) value = padding;
        const u8* from = at<T>(tensor, first, part);
        LF_UNROLL
        for (u32 step = 0; step < STEPS; ++step, from += tensor.time_step) {
            packs[step] = Pack<T, WIDTH>::of(paddings);
            if (first + step < real_steps) {
                packs[step] = *reinterpret_cast<const Pack<T, WIDTH>*>(from);
            }
        }
    }

    // The block asks for a whole tile with one request from each thread, since a sector of memory
    // holds the columns of several. Shorter segments serve sequences too short to gain by it.
    LF_DEVICE void ask_for(const Sequences& tensor, u32 part, u32 first) const {
        const u32 step = first + lane % STEPS;
        if (STEPS >= 4 && step < real_steps) prefetch(at<T>(tensor, step, part));
    }

    LF_DEVICE void store(const Sequences& tensor, u32 part, u32 first, const Packs& packs) const {
        const u32 end = tensor.is_present() ? real_steps : 0;
        u8* to = at<T>(tensor, first, part);
        LF_UNROLL
        for (u32 step = 0; step < STEPS; ++step, to += tensor.time_step) {
            if (first + step < end) *reinterpret_cast<Pack<T, WIDTH>*>(to) = packs[step];
        }
    }

    // A bit for each step of the segment that starts with a reset. With a branch around them, these
    // loads would wait for the others.
    LF_DEVICE u32 load_resets(u32 first) const {
        const u32 end = p.resets.is_present() ? real_steps : 0;
        const u8* flags = p.resets.address + batch * p.resets.batch_step + first;
        u32 bits = 0;
        LF_UNROLL
        for (u32 step = 0; step < STEPS; ++step) {
            const u8 flag = first + step < end ? flags[step] : 0;
            bits |= u32(flag != 0) << step;
        }
        return bits;
    }

    // A state, its gradient or a checkpoint.
    LF_DEVICE Pack<f32, WIDTH>* state_at(const Sequences& tensor, u32 index) const {
        return reinterpret_cast<Pack<f32, WIDTH>*>(at<f32>(tensor, index));
    }

    // An absent one is zeros.
    LF_DEVICE void load_state(const Sequences& tensor, u32 index, Values& values,
                              bool is_needed = true) const {
        Pack<f32, WIDTH> pack = {};
        if (is_needed && is_real && tensor.is_present()) pack = *state_at(tensor, index);
        LF_UNROLL
        for (u32 i = 0; i < WIDTH; ++i) values[i] = pack[i];
    }

    LF_DEVICE void store_state(const Sequences& tensor, u32 index, const Values& values) const {
        if (is_real && tensor.is_present()) *state_at(tensor, index) = Pack<f32, WIDTH>::of(values);
    }
};

}  // namespace lf::mingru
