//! Installs what the checks need beyond Rust. Whatever is already there is left alone.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command, is_on_path, write_atomically};
use crate::tools::{FOLDER_VARIABLE, Tools};

/// Each is a program of the same name as its package.
const LINTERS: &[&str] = &["clang-format==23.1.5", "mypy==2.5.0", "ruff==0.17.8"];
const NVRTC: &[&str] = &["nvidia-cuda-nvrtc==13.0.88"];
const ROCM: &[&str] = &["hip-runtime-amd=6.3.3", "rocm-comgr=6.3.3"];
const PYTORCH: &[&str] = &[
    "python=3.13",
    "pytorch-cpu=2.14.1",
    "numpy=2.5.4",
    "pytest=9.1.1",
    "hypothesis=6.170.1",
    "pip",
];
const CLIENTS: &[&str] = &["openai==3.76.1", "playwright==1.66.1", "pytest==9.2.0"];
const TYPESCRIPT: &[&str] = &["typescript=5.9.3"];
/// One for each of MPI's two binary interfaces.
const MPI: [&str; 2] = ["mpich=5.0.2", "openmpi=5.0.11"];
/// Debian keeps only the latest revision of a package, so its name is the pin.
const SYSTEM_PACKAGES: &[&str] =
    &["binutils", "chromium", "clang-22", "lld-22", "llvm-22", "librocprim-dev"];
const QEMU_PACKAGE: &str = "qemu-user-static";
pub const QEMU: &str = "qemu-x86_64-static";

/// In each tool's folder: the packages that it holds. It is written last.
const RECEIPT: &str = "installed.txt";

pub fn run(tools: &Tools) -> Result<()> {
    let _turn = lock(tools).with_context(|| {
        format!(
            "cannot write to {}; name another folder in {FOLDER_VARIABLE}",
            tools.folder.display()
        )
    })?;
    install_linters(tools)?;
    install_clients(tools)?;
    install_nvrtc(tools)?;
    install_qemu(tools)?;
    install_from_conda(&tools.rocm(), ROCM)?;
    install_from_conda(&tools.pytorch(), PYTORCH)?;
    install_from_conda(&tools.typescript(), TYPESCRIPT)?;
    for (folder, package) in tools.mpi().iter().zip(MPI) {
        install_from_conda(folder, &[package])?;
    }
    install_system_packages()?;
    eprintln!("The tools are in {}.", tools.folder.display());
    Ok(())
}

/// Checkouts share the folder, so they take turns.
fn lock(tools: &Tools) -> std::io::Result<fs::File> {
    fs::create_dir_all(tools.bin())?;
    let file = fs::File::create(tools.folder.join("lock"))?;
    file.lock()?;
    Ok(file)
}

/// Fills `folder` afresh, unless an earlier run finished putting the same packages there.
fn provide(folder: &Path, packages: &[&str], install: impl FnOnce() -> Result<()>) -> Result<()> {
    let receipt = packages.join("\n");
    if fs::read_to_string(folder.join(RECEIPT)).is_ok_and(|found| found == receipt) {
        return Ok(());
    }
    // The mark beside it tells a folder that we began from one of the user's with the same name.
    let mark = folder.with_extension("ours");
    if folder.exists() {
        let path = folder.display();
        ensure!(mark.exists(), "{path} is in the way: name an empty folder in {FOLDER_VARIABLE}");
        fs::remove_dir_all(folder).with_context(|| format!("cannot replace {path}"))?;
    }
    write_atomically(&mark, b"")?;
    install().with_context(|| format!("cannot install {}", packages.join(", ")))?;
    write_atomically(&folder.join(RECEIPT), receipt.as_bytes())
}

fn link(tools: &Tools, folder: &Path, program: &str) -> Result<()> {
    command("ln -sf").arg(folder.join(program)).arg(tools.bin()).run()
}

fn pip_install(environment: &Path) -> Command {
    let mut pip = Command::new(environment.join("bin/python"));
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]);
    pip
}

fn install_linters(tools: &Tools) -> Result<()> {
    provide(&tools.python(), LINTERS, || {
        command("python3 -m venv").arg(tools.python()).run()?;
        pip_install(&tools.python()).args(LINTERS).run()?;
        let mut programs = LINTERS.iter().filter_map(|pin| pin.split("==").next());
        programs.try_for_each(|program| link(tools, &tools.python().join("bin"), program))
    })
}

fn install_clients(tools: &Tools) -> Result<()> {
    provide(&tools.clients(), CLIENTS, || {
        command("python3 -m venv").arg(tools.clients()).run()?;
        pip_install(&tools.clients()).args(CLIENTS).run()
    })
}

fn install_nvrtc(tools: &Tools) -> Result<()> {
    let folder = tools.nvrtc();
    provide(&folder, NVRTC, || {
        pip_install(&tools.python()).arg("--target").arg(&folder).args(NVRTC).run()
    })
}

/// The emulator is one static program, so unpacking its package is enough and needs no root.
fn install_qemu(tools: &Tools) -> Result<()> {
    if is_on_path(QEMU) {
        return Ok(());
    }
    provide(&tools.qemu(), &[QEMU_PACKAGE], || {
        if is_root()? {
            command("apt-get update -qq").run()?;
        }
        let downloads = tempfile::tempdir()?;
        command("apt-get download -qq").arg(QEMU_PACKAGE).current_dir(&downloads).run()?;
        let package = fs::read_dir(&downloads)?.next().context("apt downloaded nothing")??;
        command("dpkg-deb --extract").arg(package.path()).arg(tools.qemu()).run()
    })?;
    link(tools, &tools.qemu().join("usr/bin"), QEMU)
}

fn install_from_conda(folder: &Path, packages: &[&str]) -> Result<()> {
    provide(folder, packages, || {
        ensure!(
            is_on_path("micromamba"),
            "it comes from conda-forge: put `micromamba` on the PATH and run this again"
        );
        let mut create = command("micromamba create --yes --quiet --channel conda-forge --prefix");
        create.arg(folder).args(packages).run()
    })
}

fn install_system_packages() -> Result<()> {
    let all = SYSTEM_PACKAGES.join(" ");
    ensure!(is_on_path("dpkg-query"), "this is not Debian: install your system's own {all}");
    let known = command("dpkg-query --show --showformat=${Package}:${db:Status-Status},").read()?;
    let is_installed = |name: &str| known.split(',').any(|it| it == format!("{name}:installed"));
    let missing: Vec<_> = SYSTEM_PACKAGES.iter().copied().filter(|it| !is_installed(it)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let install = format!("apt-get install -qq --no-install-recommends {}", missing.join(" "));
    ensure!(is_root()?, "the rest needs root: sudo {install}");
    command("apt-get update -qq").run()?;
    command(&install).env("DEBIAN_FRONTEND", "noninteractive").run()
}

fn is_root() -> Result<bool> {
    Ok(command("id -u").read()?.trim() == "0")
}
