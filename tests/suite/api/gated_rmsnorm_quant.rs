//! gated_rmsnorm_quant: answers worked by hand, from every variant.

use lanefuse::{DType, Device, GatedRmsNormQuant, Result, Tensor, bf16};

use crate::support::{assert_error, counting, vector_of, with_each_variant};

pub const TESTS: crate::Tests = tests![
    a_peak_of_the_formats_largest_has_scale_one,
    a_bad_group_leaves_its_neighbour_alone,
    wrong_arguments_are_named,
];

/// One head of two groups, which start with these values of `y` and go on with zeros. The gate's
/// sigmoid is 1, and so is the norm. Each group's scale, and its first bytes, must be exact.
fn expect(
    device: &Device,
    format: DType,
    y: [[f32; 3]; 2],
    scales: [f32; 2],
    codes: [[u8; 3]; 2],
) -> Result<()> {
    let (x, z) = (vector_of(device, &[1f32; 32])?, vector_of(device, &[32f32; 32])?);
    let weight = y.map(|first| [&first.map(|y| y / 32.0)[..], &[0.0; 13]].concat()).concat();
    let weight = vector_of(device, &weight)?;
    let op = GatedRmsNormQuant::new().eps(0.0).group(16).format(format);
    let run = |variant| op.clone().variant(variant).run(&x, &z, &weight);
    for (variant, got) in with_each_variant(device, "gated_rmsnorm_quant", run)? {
        assert_eq!(got.q.dtype(), format);
        assert_eq!(
            format!("{:?}", got.scales.to_vec::<f32>()?),
            format!("{scales:?}"),
            "{variant}"
        );
        let expected = codes.map(|first| [&first[..], &[0; 13]].concat()).concat();
        assert_eq!(got.q.to_vec::<u8>()?, expected, "{variant}");
    }
    Ok(())
}

fn a_peak_of_the_formats_largest_has_scale_one(device: &Device) -> Result<()> {
    let y = |largest| [[largest, 1.0, -1e-5], [0.0; 3]];
    expect(device, DType::E4M3FN, y(448.0), [1.0, 1e-10], [[0x7e, 0x38, 0x80], [0; 3]])?;
    expect(device, DType::E4M3FNUZ, y(240.0), [1.0, 1e-10], [[0x7f, 0x40, 0x00], [0; 3]])
}

fn a_bad_group_leaves_its_neighbour_alone(device: &Device) -> Result<()> {
    let y = [[1.0, f32::INFINITY, -1.0], [-896.0, 2.0, 0.0]];
    expect(device, DType::E4M3FN, y, [f32::NAN, 2.0], [[0; 3], [0xfe, 0x38, 0]])
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (x, weight) = (counting(device, [2, 3, 48])?, counting(device, [48])?);
    let op = || GatedRmsNormQuant::new().group(16);
    let words = ["gated_rmsnorm_quant", "group", "divides", "48", "32"];
    assert_error(op().group(32).run(&x, &x, &weight), &words);
    assert_error(op().run(&x, &weight, &weight), &["`z`", "[2, 3, 48]", "[48]"]);
    assert_error(
        op().run(&x, &x, &vector_of(device, &[bf16::ONE; 48])?),
        &["weight", "f32", "bf16"],
    );
    assert_error(op().format(DType::U8).run(&x, &x, &weight), &["format", "e4m3fn", "u8"]);
    assert_error(
        op().format(DType::E4M3FNUZ).max(448.0).run(&x, &x, &weight),
        &["max", "240", "448"],
    );
    assert_error(op().eps(-1.0).run(&x, &x, &weight), &["eps", "-1"]);

    let mut q = Tensor::zeros(device, DType::E4M3FNUZ, [2, 144])?;
    let mut scales = Tensor::zeros(device, DType::F32, [2, 9])?;
    assert_error(
        op().run_into(&x, &x, &weight, &mut q, &mut scales),
        &["`q`", "e4m3fn ", "e4m3fnuz"],
    );
    Ok(())
}
