//! Runs the main job in each way that lanefuse reaches a user who has no checkout.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::shell::{Run, command, root, target_folder, write_atomically};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PUBLISHED: [&str; 7] = [
    "lanefuse-kernels-cuda",
    "lanefuse-kernels-hip",
    "lanefuse",
    "lanefuse-model",
    "lanefuse-board",
    "lanefuse-serve",
    "lanefuse-cli",
];
/// With default features off.
const MOST_DEPENDENCIES: usize = 45;
const LOGITS: &str = "samples/gpt2-logits.safetensors";
/// " Paris", which is GPT-2's first choice in the first row of those.
const BEST_TOKEN: &str = "6342";
/// The same job in Python. The file has one tensor, of f32.
const SCRIPT: &str = "
import sys, numpy, lanefuse
data = open(sys.argv[1], 'rb').read()
logits = numpy.frombuffer(data[8 + int.from_bytes(data[:8], 'little'):], 'f4').reshape(4, -1)
print(lanefuse.softmax_topk(logits, k=5).indices)
";

#[derive(clap::Args)]
pub struct Options {
    /// The ways to try, on the last commit [default: all]
    ways: Vec<Way>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Way {
    /// A new crate that depends on the library by a git URL, with default features off
    Lean,
    /// The same with them on
    Git,
    /// The command line, from the crates that `cargo package` makes
    Package,
    /// The command line, from `cargo install --git`
    Install,
    /// The wheel, in a new virtual environment
    Wheel,
}

pub fn run(options: &Options) -> Result<()> {
    let place = Place::new()?;
    let ways = if options.ways.is_empty() { Way::value_variants() } else { &options.ways };
    let mut summary = String::new();
    for way in ways {
        let started = Instant::now();
        match way {
            Way::Lean => {
                place.depend("lean", false).and_then(|()| place.count_dependencies("lean"))
            }
            Way::Git => place.depend("full", true),
            Way::Package => place.package(),
            Way::Install => place.install(),
            Way::Wheel => place.wheel(),
        }
        .with_context(|| format!("{way:?} failed"))?;
        summary += &format!("{:<8} {:>4} s  ok\n", format!("{way:?}"), started.elapsed().as_secs());
    }
    eprint!("\n{summary}");
    Ok(())
}

/// A temporary folder with a clone, where none of the checkout's settings apply.
struct Place {
    folder: tempfile::TempDir,
    /// Shared, so that other crates are compiled once.
    target: PathBuf,
}

impl Place {
    fn new() -> Result<Self> {
        let place = Self { folder: tempfile::tempdir()?, target: target_folder()?.join("outside") };
        command("git clone --quiet .").arg(place.path("clone")).run()?;
        Ok(place)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn url(&self) -> String {
        format!("file://{}", self.path("clone").display())
    }

    fn within(&self, folder: &str, line: &str) -> Command {
        let mut command = command(line);
        command.current_dir(self.path(folder)).env("CARGO_TARGET_DIR", &self.target);
        command
    }

    fn depend(&self, name: &str, has_defaults: bool) -> Result<()> {
        self.within("", "cargo new --quiet --vcs none").arg(name).run()?;
        let mut add = self.within(name, "cargo add --quiet lanefuse --git");
        add.arg(self.url()).args((!has_defaults).then_some("--no-default-features")).run()?;
        let example = fs::read(self.path("clone/crates/lanefuse/examples/quick_start.rs"))?;
        write_atomically(&self.path(name).join("src/main.rs"), &example)?;
        let printed = self.within(name, "cargo run --quiet").read()?;
        ensure!(
            printed.lines().nth(1).is_some_and(|it| it.contains("mat")),
            "it printed {printed}"
        );
        Ok(())
    }

    fn count_dependencies(&self, name: &str) -> Result<()> {
        let tree = self.within(name, "cargo tree --prefix none --no-dedupe").read()?;
        let count = tree.lines().skip(1).collect::<HashSet<_>>().len();
        ensure!(count <= MOST_DEPENDENCIES, "it has {count} dependencies");
        Ok(())
    }

    fn package(&self) -> Result<()> {
        let packages = PUBLISHED.map(|name| format!("--package={name}"));
        self.within("clone", "cargo package --quiet --no-verify").args(packages).run()?;
        let mut cargo = self.within(&format!("lanefuse-cli-{VERSION}"), "cargo run --quiet");
        for name in PUBLISHED {
            let archive = self.target.join(format!("package/{name}-{VERSION}.crate"));
            self.within("", "tar xzf").arg(archive).run()?;
            if name != "lanefuse-cli" {
                cargo.arg(format!("--config=patch.crates-io.{name}.path='../{name}-{VERSION}'"));
            }
        }
        finds_the_best_token(cargo.args(["--", "run", "softmax-topk", "--k", "5"]))
    }

    fn install(&self) -> Result<()> {
        let mut install =
            self.within("", "cargo install --quiet --debug --root installed lanefuse-cli");
        install.args(["--git", &self.url()]).run()?;
        let mut lanefuse = Command::new(self.path("installed/bin/lanefuse"));
        finds_the_best_token(lanefuse.args(["run", "softmax-topk", "--k", "5"]))
    }

    fn wheel(&self) -> Result<()> {
        self.within("", "python3 -m venv environment").run()?;
        let python = || {
            let mut python = Command::new(self.path("environment/bin/python"));
            python.current_dir(self.folder.path()).env("CARGO_TARGET_DIR", &self.target);
            python.env_remove("PYTHONPATH");
            python
        };
        python()
            .args("-m pip wheel --quiet -w wheels ./clone/crates/lanefuse-py".split(' '))
            .run()?;
        let wheel = only_file(&self.path("wheels"))?;
        ensure!(wheel.to_string_lossy().contains("-abi3-"), "{} is not abi3", wheel.display());
        python().args(["-m", "pip", "install", "--quiet", "numpy"]).arg(wheel).run()?;
        finds_the_best_token(python().args(["-c", SCRIPT]))
    }
}

fn only_file(folder: &Path) -> Result<PathBuf> {
    let files = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    ensure!(files.len() == 1, "{} has {} files", folder.display(), files.len());
    Ok(files[0].path())
}

fn finds_the_best_token(job: &mut Command) -> Result<()> {
    let printed = job.arg(root().join(LOGITS)).read()?;
    ensure!(printed.contains(BEST_TOKEN), "it printed {printed}");
    Ok(())
}
