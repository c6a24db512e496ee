//! gelu and glu: answers worked by hand, from every variant.

use lanefuse::{Device, Gelu, GeluKind, Glu, GluKind, Result, Tensor};

use crate::support::{assert_close, assert_error, counting, vector, with_each_variant};

pub const TESTS: crate::Tests = tests![
    gelu_has_its_tabulated_values,
    glu_gates_the_halves_of_a_row_in_place,
    wrong_arguments_are_named,
];

fn gelu_has_its_tabulated_values(device: &Device) -> Result<()> {
    let x = vector(device, &[0.0, 1.0, -1.0, 100.0])?;
    for (kind, at_one) in [(GeluKind::Exact, 0.841_344_7), (GeluKind::Tanh, 0.841_192)] {
        for (_, y) in with_each_variant(device, "gelu", |it| Gelu::new(kind).variant(it).run(&x))? {
            assert_close(&y.to_vec()?, &[0.0, at_one, at_one - 1.0, 100.0]);
        }
    }
    Ok(())
}

fn glu_gates_the_halves_of_a_row_in_place(device: &Device) -> Result<()> {
    let (gate, up) = ([0f32, 1.0, 40.0, f32::NAN], [5f32, 2.0, -9.0, 1.0]);
    let answers = [
        (Glu::new(GluKind::SwiGlu), [1.462_117, -360.0]),
        (Glu::new(GluKind::GeGlu), [1.682_384, -360.0]),
        (Glu::new(GluKind::SwiGluOai).alpha(0.0).limit(4.0), [1.5, -6.0]),
    ];
    for (op, [at_one, at_forty]) in answers {
        let run = |variant| {
            let mut both = Tensor::from_slice(device, &[gate, up].concat().repeat(2), [2, 8])?;
            let [gate, up] = both.view_mut().split_mut(1, [4, 4])?;
            op.clone().variant(variant).run_in_place(gate, &up)?;
            both.to_vec()
        };
        let row = [[0.0, at_one, at_forty, f64::NAN], up.map(f64::from)].concat();
        for (_, got) in with_each_variant(device, "glu", run)? {
            assert_close(&got, &row.repeat(2));
        }
    }
    Ok(())
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let (gate, up) = (counting(device, [2, 4])?, counting(device, [4])?);
    let op = || Glu::new(GluKind::SwiGluOai);
    assert_error(op().run(&gate, &up), &["glu", "`up`", "[2, 4]", "[4]"]);
    assert_error(op().limit(-1.0).run(&up, &up), &["limit", "-1"]);
    assert_error(op().alpha(f32::NAN).run(&up, &up), &["alpha", "NaN"]);
    Ok(())
}
