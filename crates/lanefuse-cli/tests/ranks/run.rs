//! Trains the tests' tiny GPT-2 in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lanefuse_tests::cluster::{Cluster, Ended, Running};
use serde_json::Value;
use tempfile::TempDir;

pub const LANEFUSE: &str = env!("CARGO_BIN_EXE_lanefuse");
pub const TINY: &str = "train --init gpt2 --data text --seq 16 --lr 0.01 --schedule constant";

pub struct Site {
    pub cluster: Cluster,
    folder: TempDir,
}

/// With the model `gpt2`, and `text`: the first 4,000 bytes of the sample.
pub fn folder() -> TempDir {
    let (folder, crates) =
        (TempDir::new().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    let model = crates.join("lanefuse-model/tests/fixtures/gpt2");
    assert!(Command::new("cp").arg("-r").arg(model).arg(folder.path()).status().unwrap().success());
    let text = fs::read(crates.join("../samples/alice.txt")).unwrap();
    fs::write(folder.path().join("text"), &text[..4000]).unwrap();
    folder
}

/// A line of the shell that trains `TINY` with more flags.
pub fn tiny(flags: &str) -> String {
    format!("'{LANEFUSE}' {TINY} {flags}")
}

impl Site {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, folder: folder() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn start(&self, lines: &[String]) -> Running {
        self.cluster.start(self.folder.path(), lines)
    }

    pub fn train(&self, ranks: usize, flags: &str) -> Ended {
        self.start(&vec![tiny(flags); ranks]).finish(None)
    }

    /// On the same backend, with no launcher.
    #[track_caller]
    pub fn train_alone(&self, flags: &str) {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(tiny(flags)).current_dir(&self.folder);
        let output = shell.env("LANEFUSE_BACKEND", self.cluster.backend()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn steps_logged(&self, out: &str) -> usize {
        fs::read_to_string(self.path(out).join("metrics.jsonl")).unwrap_or_default().lines().count()
    }

    pub fn column(&self, out: &str, key: &str) -> Vec<f64> {
        let text = fs::read_to_string(self.path(out).join("metrics.jsonl")).unwrap();
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter_map(|line| line[key].as_f64()).collect()
    }

    #[track_caller]
    pub fn assert_close(&self, out: &str, wanted: &str, relative: f64) {
        assert!(self.steps_logged(out) > 0);
        for key in ["loss", "grad_norm", "val_loss", "tokens", "loss_scale"] {
            let [got, wanted] = [out, wanted].map(|it| self.column(it, key));
            let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= relative * b.abs();
            let agrees = got.len() == wanted.len() && got.iter().zip(&wanted).all(is_close);
            assert!(agrees, "{key} of {out} is\n{got:?}, not\n{wanted:?}");
        }
    }

    #[track_caller]
    pub fn assert_same_bits(&self, a: &str, b: &str) {
        self.assert_close(a, b, 0.0);
        for file in ["checkpoint.safetensors", "model.safetensors"] {
            let [a, b] = [a, b].map(|out| fs::read(self.path(out).join(file)).unwrap());
            assert!(a == b, "{file} differs");
        }
    }
}
