//! What each rank does. It can work out every other rank's data, and so what it should get.

use std::panic::{AssertUnwindSafe, catch_unwind};

use lanefuse::Reduction::{Max, Min, Sum};
use lanefuse::{
    Communicator, DType, Element, Error, Launch, Result, Scale, Tensor, bf16, f16, shard_range,
};

/// Empty, a scalar, fewer rows than ranks, rows that 2 and 3 ranks divide, and some that they do not.
const SHAPES: [&[usize]; 7] = [&[0], &[4, 0], &[], &[1, 5], &[6], &[12, 2, 3], &[1001, 3]];
/// Several rounds of MPI's staging. With 3 ranks, the last has an element of the first shard alone.
const LONG: &[usize] = &[3 * 699_050 + 1];
/// Stands for an element that the contract says nothing of.
const OPEN: f64 = f64::INFINITY;

pub fn all(launch: Launch) -> Result<()> {
    let mut ranks = launch.connect(&launch.device()?)?;
    for shape in SHAPES {
        each_collective(&mut ranks, shape, |it| it as f32 - 20.5)?;
        each_collective(&mut ranks, shape, |it| f16::from_f64(it - 20.5))?;
        each_collective(&mut ranks, shape, |it| bf16::from_f64(it - 20.5))?;
        each_collective(&mut ranks, shape, |it| it as i32 - 20)?;
        each_collective(&mut ranks, shape, |it| it as u32 + (1 << 30))?;
        each_collective(&mut ranks, shape, |it| (it as i64 - 20) << 33)?;
        each_collective(&mut ranks, shape, |it| (it as u64) << 40)?;
        each_collective(&mut ranks, shape, |it| it as u8 * 2)?;
    }
    each_collective(&mut ranks, LONG, |it| it as f32)?;
    sums_have_the_same_bits_everywhere(&mut ranks)?;
    overlapped_collectives_keep_their_order(&mut ranks)?;
    bad_input_is_refused(&mut ranks)?;
    ranks.close()?;
    println!("all is right");
    Ok(())
}

/// An element whose sums here are exact in an `f64`.
trait Number: Element {
    fn wide(self) -> f64;
}

macro_rules! numbers {
    ($($type:ty: $wide:expr),*) => {
        $(impl Number for $type {
            fn wide(self) -> f64 {
                $wide(self)
            }
        })*
    };
}
numbers!(f32: f64::from, f16: f64::from, bf16: f64::from, i32: f64::from, u32: f64::from);
numbers!(u8: f64::from, i64: |it| it as f64, u64: |it| it as f64);

/// The tensor lies between two elements that must not change.
fn each_collective<T: Number>(
    ranks: &mut Communicator,
    shape: &[usize],
    convert: fn(f64) -> T,
) -> Result<()> {
    let (rank, count, device) = (ranks.rank(), ranks.ranks(), ranks.device().clone());
    let (len, rows) = (shape.iter().product::<usize>(), shape.first().copied().unwrap_or(1));
    let element = |rank: usize, at: usize| convert(((at * (2 * rank + 3) + 17 * rank) % 41) as f64);
    let of_rank = |rank, at| element(rank, at).wide();
    let owner = |at| {
        let row = at / (len / rows);
        (0..count).find(|&rank| shard_range(rows, rank, count).contains(&row)).unwrap()
    };
    let mut check = |name: &str,
                     call: &dyn Fn(&mut Communicator, lanefuse::ViewMut) -> Result<()>,
                     wanted: &dyn Fn(usize) -> f64| {
        let guard = [convert(7.0)];
        let data: Vec<T> = (0..len).map(|at| element(rank, at)).collect();
        let mut tensor =
            Tensor::from_slice(&device, &[&guard[..], &data, &guard].concat(), [len + 2])?;
        call(ranks, tensor.view_mut().narrow(0, 1..len + 1)?.reshape(shape)?)?;
        ranks.synchronize()?;
        let guard = guard.map(T::wide);
        let wanted = guard.into_iter().chain((0..len).map(wanted)).chain(guard);
        let got = tensor.to_vec()?.into_iter().map(T::wide);
        let is_right = got.zip(wanted).all(|(got, wanted)| got == wanted || wanted == OPEN);
        assert!(is_right, "{name} of {} {shape:?} on rank {rank} of {count}", T::DTYPE);
        Result::<()>::Ok(())
    };

    for (by, combine) in [(Sum, (|a, b| a + b) as fn(_, _) -> _), (Min, f64::min), (Max, f64::max)]
    {
        let combined = |at| (0..count).map(|rank| of_rank(rank, at)).reduce(combine).unwrap();
        check("all_reduce", &|ranks, it| ranks.all_reduce(it, by), &combined)?;
        let scattered = |at| if owner(at) == rank { combined(at) } else { OPEN };
        check("reduce_scatter", &|ranks, it| ranks.reduce_scatter(it, by), &scattered)?;
    }
    check("all_gather", &|ranks, it| ranks.all_gather(it), &|at| of_rank(owner(at), at))?;
    for root in [0, count - 1] {
        check("broadcast", &|ranks, it| ranks.broadcast(it, root), &|at| of_rank(root, at))?;
    }
    Ok(())
}

/// Replicas would drift apart otherwise.
fn sums_have_the_same_bits_everywhere(ranks: &mut Communicator) -> Result<()> {
    for len in [3, 100_003] {
        let data: Vec<_> = (0..len).map(|at| ((at * 7 + ranks.rank()) as f32).sin()).collect();
        let mut tensor = Tensor::from_slice(ranks.device(), &data, [len])?;
        ranks.all_reduce(&mut tensor, Sum)?;
        let own = tensor.to_vec::<f32>()?;
        ranks.broadcast(&mut tensor, 0)?;
        assert!(tensor.to_vec::<f32>()? == own);
    }
    Ok(())
}

/// Each comes after the op before it, and all come before the op after the scope, even after a panic.
fn overlapped_collectives_keep_their_order(ranks: &mut Communicator) -> Result<()> {
    const PART: usize = 20_000;
    for panics in [false, true] {
        let mut tensor = Tensor::from_slice(ranks.device(), &[1.0f32; 3 * PART], [3 * PART])?;
        let overlapped = catch_unwind(AssertUnwindSafe(|| {
            ranks.overlap(|collectives| {
                for mut part in tensor.view_mut().split_mut(0, [PART; 3])? {
                    Scale::new(3.0).run_in_place(&mut part)?;
                    collectives.all_reduce(part, Sum)?;
                }
                if panics { std::panic::resume_unwind(Box::new(())) } else { Ok(()) }
            })
        }));
        assert_eq!(overlapped.ok(), (!panics).then_some(Ok(())));
        Scale::new(0.5).run_in_place(&mut tensor)?;
        assert!(tensor.to_vec::<f32>()? == [1.5 * ranks.ranks() as f32; 3 * PART]);
    }
    Ok(())
}

/// None of it reaches the others, so the communicator stays of use.
fn bad_input_is_refused(ranks: &mut Communicator) -> Result<()> {
    let device = ranks.device().clone();
    let mut matrix = Tensor::zeros(&device, DType::F32, [4, 4])?;
    let mut bytes = Tensor::zeros(&device, DType::E4M3FN, [4])?;
    let mut elsewhere = Tensor::zeros(&device.new_stream()?, DType::F32, [4])?;
    for (outcome, cause) in [
        (ranks.all_gather(matrix.view_mut().narrow(1, ..2)?), "contiguous"),
        (ranks.all_reduce(&mut bytes, Sum), "FP8"),
        (ranks.reduce_scatter(&mut elsewhere, Sum), "the communicator's stream"),
        (ranks.broadcast(&mut matrix, ranks.ranks()), "`root`"),
    ] {
        let error = outcome.unwrap_err();
        assert!(matches!(error, Error::Argument { .. }) && error.to_string().contains(cause));
    }
    let captured = device.capture(|| ranks.all_gather(&mut matrix));
    assert!(matches!(captured, Err(Error::Capture { .. })));
    ranks.all_gather(&mut bytes)
}
