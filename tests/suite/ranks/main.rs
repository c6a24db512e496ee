//! The communicator, under each launcher that the machine has. The ranks are this program again.

mod collectives;

use std::time::{Duration, Instant};
use std::{env, thread};

use lanefuse::{DType, Error, Launch, Reduction, Result, Tensor};
use lanefuse_tests::cluster::{Cluster, Ended, clusters};
use lanefuse_tests::trial_with;
use libtest_mimic::Trial;

/// For ranks that are meant to wait in vain.
const SHORT: Duration = Duration::from_secs(6);

fn main() -> Result<()> {
    match env::args().nth(1).as_deref() {
        Some("--collectives") => collectives::all(launch()?.timeout(Duration::from_secs(120))),
        Some("--wait") => wait_in_vain(),
        Some("--hang") => hang(),
        _ => lanefuse_tests::run_one_by_one(trials()),
    }
}

fn launch() -> Result<Launch> {
    let launch = Launch::from_env()?.expect("a launcher has started this");
    // Under mpirun, GPUs must do without a folder.
    Ok(if env::var_os("RANK").is_some() { launch.folder(".") } else { launch })
}

fn trials() -> Vec<Trial> {
    let mut trials = vec![Trial::test("alone::collectives", || {
        let launch = Launch::new(0, 1)?;
        assert!(Launch::new(1, 1).is_err() && Launch::new(0, 0).is_err());
        Ok(collectives::all(launch)?)
    })];
    let [mpich, open_mpi, gpu] = clusters();
    let both = match (&mpich.1, &gpu.1) {
        (Ok(Cluster::Mpi(mpirun)), Ok(_)) => Ok(Cluster::GpuUnderMpi(mpirun.clone())),
        _ => Err("it needs MPICH and a GPU".into()),
    };
    for (name, found) in [mpich, open_mpi, gpu, ("gpu-under-mpich", both)] {
        let mut add = |test: &str, body: fn(&Cluster)| {
            trials.push(trial_with(format!("{name}::{test}"), name, &found, move |cluster| {
                body(&cluster);
                Ok(())
            }));
        };
        add("collectives", |cluster| {
            for ranks in [2, 3] {
                let output = run(cluster, &vec!["--collectives"; ranks], None).succeeds();
                assert_eq!(output.matches("all is right").count(), ranks, "{output}");
            }
        });
        add("a_rank_that_hangs_is_given_up", |cluster| {
            let cause = "rank 0 of 2 cannot go on: it has waited 6 s for the others; one has died";
            run(cluster, &["--wait", "--hang"], Some(1)).fails(&[cause]);
        });
    }
    trials
}

fn run(cluster: &Cluster, roles: &[&str], lost: Option<usize>) -> Ended {
    let (program, folder) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let lines: Vec<_> =
        roles.iter().map(|role| format!("'{}' {role}", program.display())).collect();
    cluster.start(folder.path(), &lines).finish(lost)
}

/// It fails in time, and then every call fails at once.
fn wait_in_vain() -> Result<()> {
    let launch = launch()?.timeout(SHORT);
    let device = launch.device()?;
    let mut ranks = launch.connect(&device)?;
    let mut tensor = Tensor::zeros(&device, DType::F32, [1000])?;
    let mut attempt = || {
        let begun = Instant::now();
        let outcome =
            ranks.all_reduce(&mut tensor, Reduction::Sum).and_then(|()| ranks.synchronize());
        (outcome.unwrap_err(), begun.elapsed())
    };
    let [(error, first_time), (again, second_time)] = [attempt(), attempt()];
    assert!(matches!(error, Error::Communication { .. }) && again == error, "{error}, {again}");
    assert!((SHORT..4 * SHORT).contains(&first_time) && second_time < SHORT);
    assert_eq!(ranks.close(), Err(again));
    eprintln!("{error}");
    Err(error)
}

fn hang() -> Result<()> {
    let launch = launch()?;
    let _ranks = launch.connect(&launch.device()?)?;
    thread::sleep(20 * SHORT);
    Ok(())
}
