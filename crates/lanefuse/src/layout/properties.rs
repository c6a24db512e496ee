//! Layouts against the plainest model of one: the list of its elements' offsets.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::{DType, Layout, MAX_RANK, Rows, merge_axes, share_bytes};

/// Each element's offset, in row-major order.
fn offsets(layout: &Layout) -> Vec<usize> {
    layout.axes().fold(vec![0], |outer, (size, stride)| {
        outer.iter().flat_map(|start| (0..size).map(move |at| start + at * stride)).collect()
    })
}

fn bytes(address: usize, layout: &Layout) -> HashSet<usize> {
    let size = layout.dtype().size();
    offsets(layout).iter().flat_map(|at| address + at * size..address + (at + 1) * size).collect()
}

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1 => Just(0), 30 => 1..=4usize], 0..=MAX_RANK)
}

/// Half of the axes continue the next finer one, as they seldom would by chance.
fn layouts_of(shape: Vec<usize>) -> impl Strategy<Value = Layout> {
    let strides = prop::collection::vec(prop::option::of(0..24usize), shape.len());
    (select(&[DType::U8, DType::F16, DType::F32, DType::I64]), strides).prop_map(
        move |(dtype, chosen)| {
            let (mut strides, mut continued) = (vec![0; shape.len()], 1);
            for axis in (0..shape.len()).rev() {
                strides[axis] = chosen[axis].unwrap_or(continued);
                continued = strides[axis] * shape[axis];
            }
            Layout::strided(dtype, &shape, strides).unwrap()
        },
    )
}

fn layouts() -> impl Strategy<Value = Layout> {
    shapes().prop_flat_map(layouts_of)
}

fn with_order(layout: Layout) -> impl Strategy<Value = (Layout, Vec<usize>)> {
    (Just(layout), Just(Vec::from_iter(0..layout.rank())).prop_shuffle())
}

/// A shape of `len` elements, with an axis for each pick and one for what is left.
fn factored(mut len: usize, picks: &[Index]) -> Vec<usize> {
    let mut shape = Vec::new();
    for pick in picks {
        let divisors: Vec<_> = (1..=len.max(1)).filter(|&it| len.is_multiple_of(it)).collect();
        shape.push(*pick.get(&divisors));
        len /= pick.get(&divisors);
    }
    shape.push(len);
    shape
}

/// Whether any strides give `shape` these offsets. Only the first step on each axis could.
fn can_be_strided(shape: &[usize], wanted: &[usize]) -> bool {
    let places = Layout::contiguous(DType::U8, shape).unwrap();
    let first_steps = places.strides().iter().map(|&at| wanted.get(at).copied().unwrap_or(0));
    offsets(&Layout::strided(DType::U8, shape, Vec::from_iter(first_steps)).unwrap()) == wanted
}

fn extremes() -> impl Strategy<Value = usize> {
    prop_oneof![0..4usize, (0..64u32).prop_map(|bit| 1 << bit), Just(usize::MAX)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn sizes_and_contiguity_follow_from_the_offsets(layout in layouts()) {
        let offsets = offsets(&layout);
        prop_assert_eq!(layout.len(), offsets.len());
        prop_assert_eq!(layout.is_contiguous(), offsets.iter().copied().eq(0..offsets.len()));
        let end = bytes(0, &layout).into_iter().max().map_or(0, |last| last + 1);
        prop_assert_eq!(layout.span_bytes(), end);
    }

    #[test]
    fn narrow_keeps_just_its_range(layout in layouts(), axis in 0..4usize, start in 0..3usize, end in 0..5usize) {
        let fits = layout.shape().get(axis).is_some_and(|&size| start <= end && end <= size);
        let narrowed = layout.narrow(axis, start..end);
        prop_assert_eq!(narrowed.is_ok(), fits);
        if let Ok((part, skipped)) = narrowed {
            let finer: usize = layout.shape()[axis + 1..].iter().product();
            let is_kept = |place: usize| (start..end).contains(&(place / finer % layout.shape()[axis]));
            let kept = offsets(&layout).into_iter().enumerate().filter(|&(place, _)| is_kept(place));
            let moved = offsets(&part).into_iter().map(|at| at + skipped / layout.dtype().size());
            prop_assert!(moved.eq(kept.map(|(_, at)| at)));
        }
    }

    #[test]
    fn permute_moves_each_coordinate((layout, order) in layouts().prop_flat_map(with_order)) {
        let permuted = layout.permute(&order).unwrap();
        for (mut place, offset) in offsets(&permuted).into_iter().enumerate() {
            let mut expected = 0;
            for &axis in order.iter().rev() {
                expected += place % layout.shape()[axis] * layout.strides()[axis];
                place /= layout.shape()[axis];
            }
            prop_assert_eq!(offset, expected);
        }
        prop_assert_eq!(permuted.len(), layout.len());
    }

    #[test]
    fn reshape_keeps_the_order_and_fails_only_if_it_must(
        layout in layouts(),
        picks in prop::collection::vec(any::<Index>(), 0..MAX_RANK),
    ) {
        let shape = factored(layout.len(), &picks);
        match layout.reshape(&shape) {
            Ok(new) => prop_assert_eq!((new.shape(), offsets(&new)), (&shape[..], offsets(&layout))),
            Err(_) => prop_assert!(!can_be_strided(&shape, &offsets(&layout))),
        }
    }

    #[test]
    fn rows_start_where_their_first_elements_are(layout in layouts()) {
        let rows = Rows::new(4096, &layout);
        for (row, elements) in offsets(&layout).chunks(layout.row_len().max(1)).enumerate() {
            prop_assert_eq!(rows.address(row), 4096 + elements[0] * layout.dtype().size());
        }
    }

    #[test]
    fn merged_axes_give_the_same_elements(
        pair in shapes().prop_flat_map(|shape| [layouts_of(shape.clone()), layouts_of(shape)]),
    ) {
        let merged = merge_axes(pair);
        prop_assert_eq!(merged[0].shape(), merged[1].shape());
        for (before, after) in pair.iter().zip(&merged) {
            prop_assert_eq!(offsets(before), offsets(after));
            prop_assert!(after.strides()[after.rank() - 1] <= 1 || after.rank() == MAX_RANK);
        }
        if pair.iter().all(|layout| layout.is_contiguous() && !layout.is_empty()) {
            prop_assert_eq!(merged[0].rank(), 1);
        }
    }

    #[test]
    fn share_bytes_is_exact(a in layouts(), b in layouts(), starts in [64..160usize, 64..160usize]) {
        let shared = !bytes(starts[0], &a).is_disjoint(&bytes(starts[1], &b));
        prop_assert_eq!(share_bytes((starts[0], &a), (starts[1], &b)), shared);
    }

    #[test]
    fn elements_that_are_called_distinct_are(layout in layouts()) {
        let are_distinct = HashSet::<_>::from_iter(offsets(&layout)).len() == layout.len();
        prop_assert!(are_distinct || !layout.has_distinct_elements());
    }

    #[test]
    fn any_cut_of_a_tensor_is_called_distinct(
        (whole, order) in shapes().prop_flat_map(|it| with_order(Layout::contiguous(DType::F32, it).unwrap())),
        ends in any::<[Index; MAX_RANK]>(),
    ) {
        let mut part = whole.permute(&order).unwrap();
        for (axis, end) in ends.iter().enumerate().take(part.rank()) {
            part = part.narrow(axis, end.index(part.shape()[axis].max(1))..).unwrap().0;
        }
        prop_assert!(part.has_distinct_elements());
    }

    /// Overflow panics in a test build.
    #[test]
    fn extreme_sizes_are_refused_or_harmless(axes in prop::collection::vec((extremes(), extremes()), 1..4)) {
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let Ok(layout) = Layout::strided(DType::F16, &shape, &strides) else { return Ok(()) };
        prop_assert!(isize::try_from(layout.span_bytes()).is_ok());
        prop_assert!(layout.has_distinct_elements() || !layout.is_contiguous());
        prop_assert_eq!(share_bytes((64, &layout), (64, &layout)), !layout.is_empty());
        prop_assert_eq!(merge_axes([layout])[0].span_bytes(), layout.span_bytes());
        prop_assert_eq!(layout.reshape(&shape).unwrap().span_bytes(), layout.span_bytes());
        let (tail, skipped) = layout.narrow(0, shape[0] / 2..).unwrap();
        prop_assert_eq!(skipped + tail.span_bytes(), layout.span_bytes());
        if !layout.is_empty() {
            prop_assert!(Rows::new(0, &layout).address(layout.row_count() - 1) < layout.span_bytes());
        }
    }
}
