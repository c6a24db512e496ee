use super::*;
use crate::ops::common::testing::Rng;

/// Shapes of 1 to 1000 rows and columns, with the times that `model` gives each variant.
fn sweep(seed: u64, model: impl Fn(f64, f64, &mut Rng) -> Vec<(&'static str, f64)>) -> Vec<Sample> {
    let mut rng = Rng::new(seed);
    let sample = |_| {
        let [rows, columns] = [(); 2].map(|()| 1000f64.powf(rng.uniform()).round());
        let times = model(rows, columns, &mut rng).into_iter();
        Sample {
            features: vec![("rows".into(), rows), ("columns".into(), columns)],
            times: times.map(|(name, time)| (name.into(), time)).collect(),
            is_real: false,
        }
    };
    (0..300).map(sample).collect()
}

#[test]
fn it_finds_a_rule_that_no_single_question_helps_with() {
    let model = |rows, columns, _: &mut Rng| {
        vec![("a", if (rows < 30.0) == (columns < 30.0) { 1.0 } else { 4.0 }), ("b", 2.0)]
    };
    let tree = fit(&sweep(1, model)).unwrap();
    let wrong = sweep(2, model).iter().filter(|it| it.regret_under(&tree) > Some(1.0)).count();
    assert!(wrong <= 10 && tree.depth() == 2, "{wrong} wrong under\n{tree}");
}

#[test]
fn it_follows_a_slanting_border_on_unseen_shapes() {
    let model = |rows: f64, columns: f64, _: &mut Rng| {
        vec![("serial", 100.0 + columns), ("split", 140.0 + columns * (rows / 50.0).min(1.0))]
    };
    let tree = fit(&sweep(1, model)).unwrap();
    let regret =
        Regret::of(sweep(2, model).iter().filter_map(|it| it.regret_under(&tree))).unwrap();
    assert!(regret.mean < 1.01 && regret.worst < 1.2, "{regret} under\n{tree}");
}

#[test]
fn it_asks_nothing_about_noise() {
    let model = |_, _, rng: &mut Rng| {
        vec![("a", 1.0 + 0.4 * rng.uniform()), ("b", 1.1 + 0.4 * rng.uniform())]
    };
    assert_eq!(fit(&sweep(1, model)).unwrap().to_string(), "  use a\n");
}

#[test]
fn it_asks_nothing_about_what_variants_accept() {
    let model = |rows, columns, _: &mut Rng| {
        let narrow = (columns < 50.0).then_some(("narrow", 1.0));
        let few = (rows < 50.0).then_some(("few", 2.0));
        [Some(("baseline", 3.0)), few, narrow].into_iter().flatten().collect()
    };
    assert_eq!(fit(&sweep(1, model)).unwrap().to_string(), "  use narrow, few, baseline\n");
}

#[test]
fn unsound_samples_are_refused() {
    assert!(fit(&[]).is_err());
    for time in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert!(fit(&sweep(1, |_, _, _| vec![("a", 1.0), ("b", time)])).is_err(), "{time}");
    }
    assert!(fit(&sweep(1, |_, _, _| Vec::new())).is_err());
    let mut samples = sweep(1, |_, _, _| vec![("a", 1.0)]);
    samples[7].features.pop();
    assert!(fit(&samples).is_err());
}

#[test]
fn regret_is_a_geometric_mean_and_a_worst_case() {
    let regret = Regret::of([1.0, 4.0]).unwrap();
    assert_eq!(regret.to_string(), "2.000 in the mean and 4.000 at worst, on 2 unseen shapes");
    assert_eq!(Regret::of([]), None);
}
