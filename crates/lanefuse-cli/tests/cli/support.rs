//! Runs the binary in a folder of its own, and reads and writes files without its help.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With `in.safetensors`, which holds two rows of three logits.
    pub fn with_logits() -> Self {
        let folder = Self::new();
        let logits = [1000.0, 1001.0, 1002.0, 0.0, f32::NEG_INFINITY, 0.0];
        folder.write_f32("in.safetensors", &[("logits", &[2, 3], &logits)]);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn write_f32(&self, name: &str, tensors: &[(&str, &[usize], &[f32])]) {
        let views = tensors.iter().map(|&(name, shape, values)| {
            (name, TensorView::new(Dtype::F32, shape.into(), bytemuck::cast_slice(values)).unwrap())
        });
        self.write(name, safetensors::serialize(views, None).unwrap());
    }

    pub fn read(&self, name: &str) -> BTreeMap<String, Tensor> {
        tensors(&fs::read(self.path(name)).unwrap())
    }

    /// The binary on the CPU, with these space-separated arguments.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lanefuse"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command.env("LANEFUSE_BACKEND", "cpu").env_remove("LANEFUSE_LOG");
        command.env("LANEFUSE_TUNING_DIR", self.path("tuning")).env_remove("LANEFUSE_VARIANT");
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        finish(&mut self.command(arguments))
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Finished { code: output.status.code(), stdout, stderr }
}

impl Finished {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeds().stdout).unwrap()
    }

    /// It exits with `code`, prints no result, and says all of `causes`.
    #[track_caller]
    pub fn fails(self, code: i32, causes: &[&str]) {
        assert_eq!((self.code, &*self.stdout), (Some(code), ""), "{self:#?}");
        for cause in causes {
            assert!(self.stderr.contains(cause), "{cause:?} is not in {:?}", self.stderr);
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

pub fn tensors(file: &[u8]) -> BTreeMap<String, Tensor> {
    let widen = |view: TensorView| {
        let element = |bytes| match view.dtype() {
            Dtype::F32 => read::<f32>(bytes).into(),
            Dtype::F16 => read::<f16>(bytes).into(),
            Dtype::BF16 => read::<bf16>(bytes).into(),
            Dtype::I32 => read::<i32>(bytes).into(),
            Dtype::U32 => read::<u32>(bytes).into(),
            Dtype::I64 => read::<i64>(bytes) as f64,
            Dtype::U64 => read::<u64>(bytes) as f64,
            Dtype::U8 | Dtype::BOOL => read::<u8>(bytes).into(),
            other => panic!("no op takes {other}"),
        };
        let values = view.data().chunks(view.dtype().bitsize() / 8).map(element).collect();
        Tensor { dtype: view.dtype(), shape: view.shape().into(), values }
    };
    let views = SafeTensors::deserialize(file).unwrap().tensors();
    views.into_iter().map(|(name, view)| (name, widen(view))).collect()
}

/// A version 1 file with an aligned body. `shape` is a Python tuple.
pub fn npy(descr: &str, fortran_order: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let dict = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{dict:117}\n").as_bytes(), data].concat()
}
