// A tensor of attention heads: a row for each sequence, token and head, with any strides.
#pragma once

#include "basics.cuh"

namespace lf {

// The twin of the host's Heads.
struct Heads {
    u8* address;
    u64 sequence_step;
    u64 token_step;
    u64 head_step;

    LF_DEVICE bool is_present() const { return address != nullptr; }

    template <class T>
    LF_DEVICE T* at(u32 sequence, u32 token, u32 head) const {
        return reinterpret_cast<T*>(LF_IN_GLOBAL(address) + sequence * sequence_step +
                                    token * token_step + head * head_step);
    }
};

}  // namespace lf
