use proptest::prelude::*;

use super::*;
use crate::backend::cpu::Level;
use crate::ops::OPS;

const SAMPLE: &str = include_str!("sample-v1.tuning");

fn device(kind: BackendKind, arch: &str, level: Option<Level>) -> &'static DeviceInfo {
    let (id, name, arch) = (kind.to_string(), "Card".into(), arch.into());
    Box::leak(Box::new(DeviceInfo { kind, id, name, arch, units: 100, memory: None, level }))
}

#[test]
fn a_file_of_version_1_opens_whole() {
    let file = TuningFile::parse(SAMPLE).unwrap();
    assert_eq!(file.to_string(), SAMPLE);
    let tree = &file.entry("topk_per_row").unwrap().tree;
    let listed = |rows: f64| tree.walk(|name| if name == "k" { 9.0 } else { rows }, drop).join(" ");
    assert_eq!([0.09, 0.1].map(listed), ["cluster split", "block"]);
}

#[test]
fn a_file_as_editors_save_it_reads_the_same() {
    let (folder, card) = (tempfile::tempdir().unwrap(), device(BackendKind::Cuda, "sm_90", None));
    let crlf = SAMPLE.replace('\n', " # mine\r\n").replace("  ", "\t");
    let utf16 = "\u{feff}".encode_utf16().chain(SAMPLE.encode_utf16()).flat_map(u16::to_le_bytes);
    for bytes in
        [format!("\u{feff}{crlf}").into(), SAMPLE.trim_end().into(), utf16.collect::<Vec<_>>()]
    {
        std::fs::write(folder.path().join("file"), bytes).unwrap();
        let read = TuningFile::read(&folder.path().join("file"), card);
        assert_eq!(read, TuningFile::parse(SAMPLE).map(Some));
    }
}

#[test]
fn every_truncation_is_refused() {
    for len in 0..SAMPLE.trim_end().len() {
        assert!(TuningFile::parse(&SAMPLE[..len]).is_err(), "{:?}", &SAMPLE[..len]);
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let endless = "if k < 1\n".repeat(100_000);
    for (old, new, cause) in [
        ("tuning 1", "tuning 2", r#"format is "2""#),
        ("< 0.1", "< NaN", "a number after `<` at line 8"),
        ("op add", "op topk_per_row", "each op once"),
        ("use vectors", "use", "`use VARIANT, ...` at line 5"),
        ("use vectors", &endless, "shallower"),
        ("end", "end\nop add", "nothing after"),
    ] {
        let why = TuningFile::parse(&SAMPLE.replacen(old, new, 1)).unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_parses_prints_as_itself(at in 0..SAMPLE.len(), cut in 0..9usize, junk in "[ -~\n]{0,4}") {
        let text = [&SAMPLE[..at], &junk, &SAMPLE[SAMPLE.len().min(at + cut)..]].concat();
        if let Ok(file) = TuningFile::parse(&text) {
            prop_assert_eq!(TuningFile::parse(&file.to_string()), Ok(file));
        }
    }
}

/// A shipped tree that named a feature or a variant that is gone would silently give way to the table.
#[test]
fn every_op_has_a_shallow_tree_on_each_kind_of_device() {
    for (device, origin) in [
        (device(BackendKind::Cuda, "sm_90", None), "fitted on NVIDIA H200"),
        (device(BackendKind::Cuda, "sm_80", None), "a rule by size, not measured on this GPU"),
        (device(BackendKind::Hip, "gfx942", None), "a rule by size, not measured on AMD"),
        (device(BackendKind::Cpu, "x86_64", Some(Level::Avx2)), "fitted on AMD EPYC"),
        (device(BackendKind::Cpu, "x86_64", Some(Level::Avx512)), "AMD EPYC, avx512"),
    ] {
        for op in OPS {
            let (tree, found) = op.selector(device);
            assert!(found.to_string().contains(origin), "{} has {found}", op.spec().name);
            assert!(tree.depth() <= 4, "{tree}");
        }
    }
}

#[test]
fn the_key_of_an_op_depends_on_the_variants_that_a_device_has() {
    let op = crate::ops::find_op("topk_per_row").unwrap();
    let key = |arch| op.kernels_key(device(BackendKind::Cuda, arch, None));
    assert_eq!(key("sm_80"), key("sm_86"));
    assert_ne!(key("sm_80"), key("sm_90"));
}
