// GELU and the gated linear units. The host's activation.rs has their definitions.
#pragma once

#include "basics.cuh"

namespace lf {

enum class GeluKind : u32 { EXACT, TANH };
enum class GluKind : u32 { SWIGLU, GEGLU, SWIGLU_OAI };

// (1 + tanh(z)) / 2 is the sigmoid of 2z.
constexpr f32 GELU_LINEAR = 1.59576912f, GELU_CUBIC = 0.044715f * GELU_LINEAR;

LF_DEVICE f32 gelu_tanh(f32 x) { return x * sigmoid(x * mul_add(x * x, GELU_CUBIC, GELU_LINEAR)); }

LF_DEVICE f32 bell(f32 x) { return fast_exp2(x * x * (-0.5f * LOG2_E)); }

// The normal distribution's mass beyond |x|, over bell(x). By formula 26.2.17 of Abramowitz and
// Stegun, whose error is under 8e-8.
LF_DEVICE f32 tail_over_bell(f32 x) {
    const f32 t = fast_reciprocal(mul_add(magnitude(x), 0.2316419f, 1));
    const f32 fit =
        (((0.5307027f * t - 0.726576f) * t + 0.7107069f) * t - 0.14224837f) * t + 0.1274148f;
    return fit * t;
}

LF_DEVICE f32 gelu_exact(f32 x) {
    const f32 tail = tail_over_bell(x) * bell(x);
    return x * (x >= 0 ? 1 - tail : tail);
}

// The slopes at x and -x add up to 1, and less cancels below zero.
LF_DEVICE f32 gelu_exact_slope(f32 x) {
    constexpr f32 BELL_HEIGHT = 0.39894228f;
    const f32 below = mul_add(magnitude(x), -BELL_HEIGHT, tail_over_bell(x)) * bell(x);
    return x >= 0 ? 1 - below : below;
}

LF_DEVICE f32 gelu_tanh_slope(f32 x) {
    // The gate is shut long before this, and must not meet an infinite factor.
    const f32 square = min_number(x * x, 1e4f), negative = -magnitude(x);
    const f32 exponent = negative * mul_add(square, -LOG2_E * GELU_CUBIC, -LOG2_E * GELU_LINEAR);
    const f32 gate = fast_reciprocal(1 + fast_exp2(exponent));
    const f32 steepness = mul_add(square, 3 * GELU_CUBIC, GELU_LINEAR);
    const f32 below = mul_add(negative * mul_add(-gate, gate, gate), steepness, gate);
    return x >= 0 ? 1 - below : below;
}

LF_DEVICE f32 gelu(GeluKind kind, f32 x) {
    return kind == GeluKind::TANH ? gelu_tanh(x) : gelu_exact(x);
}

// The twin of the host's Gating.
struct Gating {
    GluKind kind;
    f32 alpha;
    f32 limit;

    LF_DEVICE f32 apply(f32 gate, f32 up) const {
        if (kind == GluKind::SWIGLU) return gate * sigmoid(gate) * up;
        if (kind == GluKind::GEGLU) return gelu_tanh(gate) * up;
        // Written so that a NaN passes the limits.
        gate = gate > limit ? limit : gate;
        up = up > limit ? limit : up < -limit ? -limit : up;
        return gate * sigmoid(alpha * gate) * (up + 1);
    }
};

}  // namespace lf
