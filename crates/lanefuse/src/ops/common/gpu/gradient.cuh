// A parameter's gradient, which may add to what earlier calls gave.
#pragma once

#include "floats.cuh"

namespace lf {

// The twin of the host's Gradient.
struct Gradient {
    Floats prior;
    Floats updated;

    LF_DEVICE bool is_wanted() const { return updated.rows.is_present(); }
};

}  // namespace lf
