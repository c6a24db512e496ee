//! Judging an elementwise op on a tensor too large to work out whole.

/// The elements that are judged: all of up to two million, and else both ends and an even spread.
pub(crate) fn judged_elements(len: usize) -> Vec<usize> {
    const ALL_UP_TO: usize = 1 << 21;
    const END: usize = 1 << 14;
    /// A prime, so that the spread meets every place in a vector and in a block.
    const STEP: usize = 257;
    if len <= ALL_UP_TO {
        return (0..len).collect();
    }
    (0..END).chain((END..len - END).step_by(STEP)).chain(len - END..len).collect()
}
