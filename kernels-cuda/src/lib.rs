//! The lane header for NVIDIA GPUs, as source text for NVRTC. Use it through `lanefuse`.

/// Each header's name, as kernels include it, and its text. `lane.cuh` includes the others.
pub const HEADERS: &[(&str, &str)] = &[
    ("lane.cuh", include_str!("lane.cuh")),
    ("lane_block.cuh", include_str!("lane_block.cuh")),
    ("lane_bulk.cuh", include_str!("lane_bulk.cuh")),
    ("lane_cluster.cuh", include_str!("lane_cluster.cuh")),
    ("lane_math.cuh", include_str!("lane_math.cuh")),
    ("lane_matrix.cuh", include_str!("lane_matrix.cuh")),
    ("lane_strip.cuh", include_str!("lane_strip.cuh")),
    ("lane_wave.cuh", include_str!("lane_wave.cuh")),
];
