//! Tuning from Rust. It is a program of its own, since it sets the process's environment.

use lanefuse::{Add, DType, Device, Layout, Tune};

#[test]
fn tuning_takes_effect_at_once() {
    let folder = tempfile::tempdir().unwrap();
    // SAFETY: this is the program's only test, and it has started no thread.
    unsafe { std::env::set_var("LANEFUSE_TUNING_DIR", folder.path()) };
    let (device, terms) = (Device::cpu().unwrap(), Layout::contiguous(DType::F32, [64]).unwrap());
    let reason = || Add::new().plan(&device, &terms, &terms).unwrap().reason().to_owned();
    assert!(!reason().contains("tuning file"), "{}", reason());

    for wrong in [Tune::new().op("ad"), Tune::new().grid_points(0)] {
        assert!(matches!(wrong.run(&device), Err(lanefuse::Error::Argument { op: "tune", .. })));
    }
    let (tune, mut steps) = (Tune::new().op("add").grid_points(3), Vec::new());
    let tuned = tune.run_with_progress(&device, |it| steps.push((it.done, it.total))).unwrap();
    assert_eq!(steps, [(0, 4), (1, 4), (2, 4), (3, 4)]);
    assert!(reason().contains(tuned.path().to_str().unwrap()), "{}", reason());
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}
