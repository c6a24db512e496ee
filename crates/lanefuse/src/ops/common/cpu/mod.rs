//! What the vector kernels of several ops share.

pub(crate) mod bypass;
pub(crate) mod columns;
pub(crate) mod few;
pub(crate) mod mass;
pub(crate) mod product;
pub(crate) mod runs;
pub(crate) mod tile;
pub(crate) mod top_k;
pub(crate) mod transpose;
