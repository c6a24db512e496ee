//! Kernel headers that several ops include.

mod divisor;
pub(crate) mod top_mass;
pub(crate) mod top_sampled;
pub(crate) mod top_short;

pub(crate) use divisor::Divisor;

use crate::backend::gpu::Source;

/// The widest load or store.
pub(crate) const VECTOR_BYTES: usize = 16;

macro_rules! headers {
    ($($name:ident = $file:literal [$($included:ident),*];)*) => {$(
        pub(crate) static $name: Source =
            Source { name: $file, text: include_str!($file), includes: &[$(&$included),*] };
    )*};
}

headers! {
    ACTIVATION = "activation.cuh" [BASICS];
    BASICS = "basics.cuh" [];
    BLOCKS = "blocks.cuh" [BASICS];
    DIVISOR = "divisor.cuh" [BASICS];
    FLOATS = "floats.cuh" [ROWS, VECTORS];
    FP8 = "fp8.cuh" [BASICS];
    GRADIENT = "gradient.cuh" [FLOATS];
    HEADS = "heads.cuh" [BASICS];
    MASS = "mass.cuh" [VECTORS];
    NETWORK = "network.cuh" [BASICS];
    ORDER = "order.cuh" [BASICS];
    PACKS = "packs.cuh" [FLOATS];
    PER_ROW = "per_row.cuh" [ROWS];
    PHILOX = "philox.cuh" [BASICS];
    PIECE = "piece.cuh" [VECTORS];
    RANK = "rank.cuh" [SELECT];
    ROUNDING = "rounding.cuh" [PACKS, PHILOX];
    ROWS = "rows.cuh" [BASICS];
    RUNS = "runs.cuh" [BASICS];
    SCALAR = "scalar.cuh" [BASICS];
    SCAN = "scan.cuh" [BASICS];
    SELECT = "select.cuh" [ORDER, SCAN];
    SORT = "sort.cuh" [ORDER];
    SPAN = "span.cuh" [VECTORS];
    STRIPS = "strips.cuh" [VECTORS];
    TERMS = "terms.cuh" [DIVISOR, PACKS];
    TOP_CHOSEN = "top_chosen.cuh" [TOP_SAMPLED];
    TOP_MANY = "top_many.cuh" [TOP_CHOSEN, TOP_MASS];
    TOP_MASS = "top_mass.cuh" [MASS, TOP_STREAM];
    TOP_SAMPLED = "top_sampled.cuh" [SELECT, SPAN];
    TOP_SHORT = "top_short.cuh" [MASS, ORDER];
    TOP_STREAM = "top_stream.cuh" [RANK, SPAN];
    VECTORS = "vectors.cuh" [BASICS];
    WEIGHTS = "weights.cuh" [BLOCKS, FLOATS];
}

/// The side of a tile on the matrix units, and the bytes of one.
pub(crate) const TILE_SIDE: usize = 64;
pub(crate) const TILE_BYTES: u32 = 8 << 10;
