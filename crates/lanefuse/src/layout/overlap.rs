//! Whether strided tensors touch the same memory. Only foreign pointers need this: for every other
//! view the borrow checker has already answered.

use super::{Layout, MAX_RANK};

/// Steps that the search may take. Layouts cut from one tensor need a handful.
const SEARCH_BUDGET: u32 = 100_000;

impl Layout {
    /// Whether each axis steps over all that the finer axes cover, so that no element repeats.
    pub(crate) fn has_distinct_elements(&self) -> bool {
        let axes = || self.axes().enumerate().filter(|&(_, (size, _))| size > 1);
        self.is_empty()
            || axes().all(|(axis, (_, stride))| {
                let finer = axes().filter(|&(other, (_, step))| other != axis && step <= stride);
                finer.map(|(_, (size, step))| (size - 1) * step).sum::<usize>() < stride
            })
    }
}

/// Whether two tensors, each an address and a layout, have a byte in common. Tensors that interleave
/// do not. The answer is exact, except that a search which runs out of budget says yes.
pub(crate) fn share_bytes(a: (usize, &Layout), b: (usize, &Layout)) -> bool {
    let end = |(address, layout): (usize, &Layout)| address.saturating_add(layout.span_bytes());
    if a.1.is_empty() || b.1.is_empty() || end(a) <= b.0 || end(b) <= a.0 {
        return false;
    }
    // Counting b's bytes back from its last, a common byte is a way to write the distance from a's
    // first to b's last as a sum of both tensors' steps, each used a limited number of times.
    let mut terms = [Term::default(); 2 * MAX_RANK + 2];
    for layout in [a.1, b.1] {
        let size = layout.dtype().size();
        let axes = layout.axes().filter(|&(len, stride)| len > 1 && stride > 0);
        for (step, uses) in
            axes.map(|(len, stride)| (stride * size, len - 1)).chain([(1, size - 1)])
        {
            let slot = terms.iter_mut().find(|term| term.step == step || term.step == 0);
            let term = slot.expect("there is a slot for every axis");
            *term = Term { step, uses: term.uses + uses };
        }
    }
    terms.sort_unstable_by_key(|term| std::cmp::Reverse(term.step));
    is_sum_of(&terms, end(b) - 1 - a.0, &mut { SEARCH_BUDGET })
}

#[derive(Clone, Copy, Default)]
struct Term {
    step: usize,
    uses: usize,
}

fn is_sum_of(terms: &[Term], target: usize, budget: &mut u32) -> bool {
    let Some((term, finer)) = terms.split_first().filter(|(term, _)| term.step > 0) else {
        return target == 0;
    };
    let finer_reach: usize = finer.iter().map(|term| term.step * term.uses).sum();
    let fewest = target.saturating_sub(finer_reach).div_ceil(term.step);
    (fewest..=term.uses.min(target / term.step)).any(|uses| {
        *budget = budget.saturating_sub(1);
        *budget == 0 || is_sum_of(finer, target - uses * term.step, budget)
    })
}
