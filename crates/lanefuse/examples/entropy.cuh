// The entropy of softmax(logits) in bits, for finite logits. A block takes a row.

// Combines a value from each thread, and gives all of them the result. A wave has 32 lanes or 64.
template <u32 THREADS, class OfWave>
LF_DEVICE f32 of_block(f32 own, f32 neutral, OfWave of_wave) {
    LF_SHARED f32 results[THREADS / WAVE];
    own = of_wave(own);
    block_sync();
    if (lane_index() == 0) results[wave_index()] = own;
    block_sync();
    return of_wave(lane_index() < THREADS / WAVE ? results[lane_index()] : neutral);
}

template <u32 THREADS, class T>
LF_DEVICE void entropy(const T* logits, f32* bits, u32 columns) {
    constexpr f32 LOG2_E = 1.44269504f, LOWEST = -3.4e38f;
    const T* row = logits + u64(block_index()) * columns;

    f32 peak = LOWEST;
    for (u32 at = thread_index(); at < columns; at += THREADS)
        peak = max_number(peak, to_f32(row[at]));
    peak = of_block<THREADS>(peak, LOWEST, [](f32 it) { return wave_max(it); });

    f32 mass = 0, moment = 0;
    for (u32 at = thread_index(); at < columns; at += THREADS) {
        const f32 exponent = (to_f32(row[at]) - peak) * LOG2_E, weight = fast_exp2(exponent);
        mass += weight;
        moment = mul_add(weight, exponent, moment);
    }
    const auto sum = [](f32 it) { return wave_sum(it); };
    mass = of_block<THREADS>(mass, 0, sum);
    moment = of_block<THREADS>(moment, 0, sum);
    if (thread_index() == 0) bits[block_index()] = fast_log2(mass) - moment / mass;
}
