//! copy, fill and scale: strides, exact values, and the statistics of stochastic rounding.

use lanefuse::internals::HostTensor;
use lanefuse::{CopyTensor, DType, Device, Fill, Result, Rounding, Scale, Tensor, bf16, f16};

use crate::support::{assert_error, counting, vector, vector_of, with_each_variant};

pub const TESTS: crate::Tests = tests![
    a_copy_transposes_into_a_window,
    stochastic_rounding_is_unbiased,
    draws_are_independent_and_follow_the_index,
    a_fill_has_the_exact_value,
    a_graph_follows_the_factor,
    wrong_arguments_are_named,
];

const DRAWS: usize = 1 << 14;

fn stochastic(dtype: DType) -> CopyTensor<'static> {
    CopyTensor::new().out_type(dtype).rounding(Rounding::Stochastic)
}

fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    Ok(HostTensor::download(tensor.view())?.values())
}

fn a_copy_transposes_into_a_window(device: &Device) -> Result<()> {
    let x = counting(device, [2, 3])?;
    let run = |variant| {
        let mut y = Tensor::zeros(device, DType::F16, [3, 3])?;
        let op = CopyTensor::new().variant(variant);
        op.run_into(x.view().permute([1, 0])?, y.view_mut().narrow(1, 1..)?)?;
        let mut back = Tensor::zeros(device, DType::F16, [3, 3])?;
        op.run_into(&y, back.view_mut().permute([1, 0])?)?;
        Ok([values(&y)?, values(&back)?])
    };
    for (_, [y, back]) in with_each_variant(device, "copy", run)? {
        assert_eq!(y, [0.0, 0.0, 3.0, 0.0, 1.0, 4.0, 0.0, 2.0, 5.0]);
        assert_eq!(back, [0.0, 0.0, 0.0, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    }
    Ok(())
}

fn stochastic_rounding_is_unbiased(device: &Device) -> Result<()> {
    // A type, a value that it holds, and the step from there to the next away from zero.
    let neighbours = [
        (DType::BF16, 1.0, 2f64.powi(-7)),
        (DType::BF16, -255.0, -1.0),
        (DType::F16, 1024.0, 1.0),
        (DType::F16, -3.0 * 2f64.powi(-24), -(2f64.powi(-24))),
        (DType::F16, 0.0, 2f64.powi(-24)),
    ];
    for (turn, (dtype, held, step)) in neighbours.into_iter().enumerate() {
        for share in [0.0, 1.0 / 64.0, 0.375, 0.875] {
            let x = vector(device, &vec![(held + share * step) as f32; DRAWS])?;
            let y = values(&stochastic(dtype).seed(turn as u64).run(&x)?)?;
            assert!(y.iter().all(|&it| it == held || it == held + step), "{dtype} near {held}");
            let raised = y.iter().filter(|&&it| it != held).count() as f64 / DRAWS as f64;
            let deviation = (share * (1.0 - share) / DRAWS as f64).sqrt();
            assert!(
                (raised - share).abs() <= 4.0 * deviation,
                "{dtype} {held}: {raised} for {share}"
            );
        }
    }
    Ok(())
}

fn draws_are_independent_and_follow_the_index(device: &Device) -> Result<()> {
    let halfway = vector(device, &vec![1.0 + 2f32.powi(-8); DRAWS])?;
    let op = || stochastic(DType::BF16);
    let first = values(&op().run(&halfway)?)?;
    let others = [op().seed(1), op().seed(1 << 32), op().step(1), op().step(1 << 32)];
    for other in others.into_iter().chain([1, 2, 8, 1 << 35].map(|it| op().offset(it))) {
        let second = values(&other.run(&halfway)?)?;
        let alike = first.iter().zip(&second).filter(|(a, b)| a == b).count();
        // Four deviations.
        assert!(alike.abs_diff(DRAWS / 2) <= 2 * DRAWS.isqrt(), "{alike} alike with {other:?}");
    }
    for start in [1, 4, 1003] {
        let shard = halfway.view().narrow(0, start..start + 7 * 100)?.reshape([7, 100])?;
        let run = |variant| op().offset(start as u64).variant(variant).run(shard);
        for (variant, y) in with_each_variant(device, "copy", run)? {
            assert!(values(&y)? == first[start..][..7 * 100], "{variant} from {start}");
        }
    }
    Ok(())
}

fn a_fill_has_the_exact_value(device: &Device) -> Result<()> {
    let filled = |fill: Fill, dtype| fill.run(&Tensor::zeros(device, dtype, [19])?);
    assert_eq!(filled(Fill::new(0.3), DType::BF16)?.to_vec::<bf16>()?, [bf16::from_f32(0.3); 19]);
    assert_eq!(filled(Fill::integer(-7), DType::F16)?.to_vec::<f16>()?, [f16::from_f32(-7.0); 19]);
    assert_eq!(filled(Fill::new(255.0), DType::U8)?.to_vec::<u8>()?, [255; 19]);
    assert_eq!(
        filled(Fill::integer(i64::MIN + 1), DType::I64)?.to_vec::<i64>()?,
        [i64::MIN + 1; 19]
    );
    for value in [-0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN] {
        let got = filled(Fill::new(value), DType::F32)?.to_vec::<f32>()?;
        assert!(got.iter().all(|it| it.to_bits() == value.to_bits()), "{got:?} for {value}");
    }
    Ok(())
}

fn a_graph_follows_the_factor(device: &Device) -> Result<()> {
    let (mut x, mut factor) = (counting(device, [3])?, vector(device, &[1.0])?);
    Scale::by_tensor(&factor).prepare(device, x.layout())?;
    let graph = device.capture(|| Scale::by_tensor(&factor).run_in_place(&mut x))?;
    for value in [3.0f32, -0.5] {
        factor.view_mut().copy_from_slice(&[value])?;
        graph.replay()?;
    }
    assert_eq!(x.to_vec::<f32>()?, [0.0, -1.5, -3.0]);
    Ok(())
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (mut floats, mut integers) = (counting(device, [2])?, vector_of(device, &[1u32, 2])?);
    let (copy, longer) = (CopyTensor::new(), counting(device, [3])?);
    assert_error(copy.run_into(&longer, &mut floats), &["copy", "`y`", "[3]", "[2]"]);
    assert_error(copy.run_into(&floats, &mut integers), &["`y`", "f32", "u32"]);
    assert_error(copy.clone().out_type(DType::F32).run(&integers), &["out_type", "u32"]);
    assert_error(copy.out_type(DType::I32).run(&floats), &["out_type", "i32"]);

    assert_error(Fill::new(0.5).run(&integers), &["fill", "`value`", "u32", "0.5"]);
    assert_error(Fill::integer(-1).run(&integers), &["`integer`", "u32", "-1"]);
    assert_error(Fill::new(f32::NAN).run(&integers), &["u32", "NaN"]);
    assert_error(Fill::new(1e5).run(&Tensor::zeros(device, DType::F16, [1])?), &["f16", "100000"]);

    assert_error(Scale::new(f32::NAN).run(&floats), &["scale", "`factor`", "NaN"]);
    assert_error(Scale::by_tensor(&longer).run(&floats), &["`factor`", "one element"]);
    assert_error(Scale::new(2.0).run(&integers), &["`x`", "u32"]);
    Ok(())
}
