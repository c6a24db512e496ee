//! The kernel cache, from one process to the next. Trouble costs a compilation and nothing more.

use std::fs;
use std::path::{Path, PathBuf};

use libtest_mimic::Trial;

use crate::machine::{Machine, without_real_driver};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials!(
        "no-cuda",
        without_real_driver(),
        [
            a_second_process_compiles_nothing,
            another_compiler_or_gpu_has_its_own_entry,
            a_corrupt_entry_is_replaced,
            an_entry_that_the_driver_refuses_is_replaced,
            a_file_in_the_place_of_the_cache,
            processes_share_a_cache,
        ]
    );
    let unprivileged = without_real_driver().and_then(|()| permissions_bind());
    trials.extend(trials!("unprivileged", unprivileged, [a_read_only_cache]));
    trials
}

#[track_caller]
fn assert_works(machine: &Machine, compilations: usize, warning: Option<&str>) {
    let (report, warnings) = (machine.run("cuda"), warning.as_slice());
    report.worked_on("cuda:0").has(compilations, "COMPILING", &[]);
    report.has(warnings.len(), "WARN", warnings);
}

/// A machine whose cache has the child's one kernel.
fn warmed() -> Machine {
    let machine = Machine::complete();
    assert_works(&machine, 1, None);
    machine
}

fn entries(machine: &Machine) -> Vec<PathBuf> {
    fs::read_dir(machine.path("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn while_read_only<R>(folder: &Path, work: impl FnOnce() -> R) -> R {
    let before = fs::metadata(folder).unwrap().permissions();
    let mut read_only = before.clone();
    read_only.set_readonly(true);
    fs::set_permissions(folder, read_only).unwrap();
    let outcome = work();
    fs::set_permissions(folder, before).unwrap();
    outcome
}

fn permissions_bind() -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    match while_read_only(folder.path(), || fs::write(folder.path().join("file"), "")) {
        Ok(()) => Err("this user can write to a read-only folder".into()),
        Err(_) => Ok(()),
    }
}

fn a_second_process_compiles_nothing() {
    assert_works(&warmed(), 0, None);
}

fn another_compiler_or_gpu_has_its_own_entry() {
    let machine = warmed().and("STAND_IN_NVRTC", 131);
    assert_works(&machine, 1, None);
    let machine = machine.and("STAND_IN_CAPABILITY", 80);
    assert_works(&machine, 1, None);
    assert_eq!(entries(&machine).len(), 3);
}

fn a_corrupt_entry_is_replaced() {
    let machine = warmed();
    let entry = entries(&machine).remove(0);
    let whole = fs::read(&entry).unwrap();
    for damaged in [&[], &whole[..whole.len() - 1], &whole.to_ascii_uppercase()] {
        fs::write(&entry, damaged).unwrap();
        assert_works(&machine, 1, Some("is damaged"));
        assert_works(&machine, 0, None);
    }
}

fn an_entry_that_the_driver_refuses_is_replaced() {
    let machine = warmed().and("STAND_IN_FORMAT", 2);
    assert_works(&machine, 1, Some("does not load"));
    assert_works(&machine, 0, None);
}

fn a_file_in_the_place_of_the_cache() {
    let machine = Machine::complete();
    fs::write(machine.path("cache"), "a user's file").unwrap();
    assert_works(&machine, 1, Some("LANEFUSE_CACHE_DIR"));
    assert_eq!(fs::read_to_string(machine.path("cache")).unwrap(), "a user's file");
}

fn a_read_only_cache() {
    let machine = warmed();
    while_read_only(&machine.path("cache"), || {
        assert_works(&machine, 0, None);
        let machine = Machine::complete()
            .and("LANEFUSE_CACHE_DIR", machine.path("cache").display())
            .and("STAND_IN_CAPABILITY", 80);
        assert_works(&machine, 1, Some("cannot write the kernel cache"));
    });
}

fn processes_share_a_cache() {
    let machine = Machine::complete();
    for finish in [(); 8].map(|()| machine.start("cuda")) {
        finish().worked_on("cuda:0").has(0, "WARN", &[]);
    }
    assert_eq!(entries(&machine).len(), 1, "drafts were left behind");
    assert_works(&machine, 0, None);
}
