//! Who chooses a variant: `tune`, its file, and the environment.

use std::fs;
use std::path::PathBuf;

use crate::support::{Finished, Folder, finish};

const RUN: &str = "run softmax-topk in.safetensors --k 2";

/// A folder in which softmax_topk is tuned, and its tuning file.
fn tuned() -> (Folder, PathBuf) {
    let folder = Folder::with_logits();
    let tuned = folder.run("tune softmax-topk --grid-points 4").succeeds();
    assert!(tuned.stdout.starts_with("softmax_topk: regret 1."), "{tuned:?}");
    let path = tuned.stderr.lines().last().unwrap().strip_prefix("wrote ").unwrap().into();
    (folder, path)
}

/// The file with another tree for its one op.
fn with_tree(text: &str, tree: &str) -> String {
    format!("{}\n{tree}\nend\n", text.lines().take(4).collect::<Vec<_>>().join("\n"))
}

#[track_caller]
fn assert_says(finished: Finished, words: &[&str]) {
    let stderr = finished.succeeds().stderr;
    assert!(words.iter().all(|word| stderr.contains(word)), "{stderr:?} lacks some of {words:?}");
}

#[test]
fn later_runs_follow_the_tuning_file_and_say_why() {
    let (folder, path) = tuned();
    assert_says(folder.run(RUN), &["chosen by the tuning file"]);

    let tree = "if columns < 4\nuse baseline\nelse\nuse portable # mine";
    fs::write(&path, with_tree(&fs::read_to_string(&path).unwrap(), tree)).unwrap();
    assert_says(folder.run(RUN), &["variant baseline, chosen by the tuning", "columns is 3 < 4"]);
    let shown = folder.run("tune --show softmax-topk").succeeds().stdout;
    assert!(shown.contains("\n  if columns < 4\n    use baseline\n"), "{shown}");
    assert_says(folder.run(&format!("{RUN} --variant portable")), &["forced by the caller"]);

    // Tuning another op loses nothing.
    finish(folder.command("tune add --grid-points 1").env("LANEFUSE_VARIANT", "none")).succeeds();
    assert!(fs::read_to_string(path.with_extension("set-aside-1")).unwrap().contains("# mine"));
    assert_says(folder.run(RUN), &["variant baseline"]);
}

#[test]
fn a_stale_or_damaged_file_is_passed_over_with_a_warning() {
    let (folder, path) = tuned();
    let text = with_tree(&fs::read_to_string(&path).unwrap(), "use baseline");
    for (bad, cause) in [
        (text.replace(" kernels ", " kernels 0"), "kernels have changed"),
        (text.replace("baseline", "gone"), "no variant \"gone\""),
        (text.replace("op softmax_topk", "op softmax"), "no such op"),
        (text.replace("device ", "device Other "), "another device"),
        (text.replace("tuning 1", "tuning 9"), "its format is \"9\""),
        (text.replace("end\n", ""), "damaged"),
        ("\0\u{1}junk".into(), "does not start"),
        ("#".repeat(2 << 20), "over 1 MiB"),
    ] {
        fs::write(&path, bad).unwrap();
        let run = folder.run(RUN);
        assert!(!run.stderr.contains("variant baseline"), "{run:?}");
        assert_says(run, &["WARN", path.to_str().unwrap(), cause]);
    }
    fs::write(&path, "junk").unwrap();
    assert_says(folder.run("tune softmax-topk --grid-points 1"), &["set-aside-1"]);
    assert_eq!(fs::read_to_string(path.with_extension("set-aside-1")).unwrap(), "junk");
    assert_says(folder.run(RUN), &["chosen by the tuning file"]);
}

#[test]
fn a_folder_that_cannot_be_written_fails_before_any_timing() {
    let folder = Folder::with_logits();
    let run = finish(folder.command("tune").env("LANEFUSE_TUNING_DIR", "in.safetensors/below"));
    assert!(!run.stderr.contains("[0/"), "{run:?}");
    run.fails(1, &["cannot write in.safetensors/below", "LANEFUSE_TUNING_DIR"]);
}

#[test]
fn the_environment_forces_a_variant_unless_the_caller_does() {
    let folder = Folder::with_logits();
    let run = |more: &str, forced: &str| {
        finish(folder.command(&format!("{RUN} {more}")).env("LANEFUSE_VARIANT", forced))
    };
    assert_says(run("", "baseline"), &["variant baseline, forced by LANEFUSE_VARIANT"]);
    assert_says(run("", "baseline,softmax-topk=portable"), &["variant portable, forced"]);
    assert_says(run("--variant portable", "baseline"), &["variant portable"]);
    assert_says(run("", "add=baseline"), &["chosen by"]);
    assert_says(run("", "softmax=baseline"), &["WARN", "\"softmax\", which is not an op"]);
    run("", "fastest").fails(2, &["no variant `fastest`", "LANEFUSE_VARIANT forces it"]);
    run("", "split").fails(3, &["needs gpu", "LANEFUSE_VARIANT forces it"]);
}

#[test]
fn a_sweep_can_be_fitted_and_compared_with() {
    let folder = Folder::new();
    let sweep = "bench add --sweep --shapes grid,unseen --grid-points 3";
    let mut old = folder.run(&format!("{sweep} --json")).json();
    assert_eq!((&old["regret"][0]["op"], &old["regret"][0]["shapes"]), (&"add".into(), &1.into()));
    folder.write("old.json", old.to_string());
    let fitted = folder.run("tune --from old.json").succeeds().stdout;
    assert!(
        fitted.starts_with("lanefuse-tuning 1\n") && fitted.contains("op add\n  use "),
        "{fitted}"
    );
    folder.run("tune sample --from old.json").fails(1, &["old.json has no grid"]);

    // No noise is a thousandfold.
    for (shape, factor) in [(0, 1e-3), (1, 1e3)] {
        for timed in old["results"][shape]["variants"].as_array_mut().unwrap() {
            timed["time_us"] = (timed["time_us"].as_f64().unwrap() * factor).into();
        }
    }
    folder.write("old.json", format!("\u{feff}{old}"));
    let report = folder.run(&format!("{sweep} --compare old.json --noise 90")).succeeds().stdout;
    for (shape, verdict) in [(0, "REGRESSION"), (1, "faster")] {
        let label = old["results"][shape]["shape"].as_str().unwrap();
        assert!(report.lines().any(|it| it.contains(label) && it.ends_with(verdict)), "{report}");
    }

    folder.write("old.json", "{\"format\": 7}");
    folder.run("bench --compare old.json").fails(1, &["old.json", "format is 7"]);
    folder.write("old.json", "[1, 2");
    folder.run("bench --compare old.json").fails(1, &["old.json", "bench --json"]);
    folder.run("bench --compare none.json").fails(1, &["cannot read none.json"]);
}
