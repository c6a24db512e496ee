//! The variables by which launchers tell a process its place.

use crate::backend::collective::mpi::Family;
use crate::error::{Error, Result};

/// Libraries count ranks in an `int`. This is beyond any cluster, and keeps tables by rank small.
pub(super) const MAX_RANKS: usize = 1 << 20;

const ANY_MPI: &[Family] = &[Family::Mpich, Family::OpenMpi];

struct Launcher {
    rank: &'static str,
    ranks: &'static str,
    local_rank: &'static str,
    local_ranks: &'static str,
}

/// The innermost comes first, since torchrun and mpirun are often started by srun.
const LAUNCHERS: [Launcher; 4] = [TORCHRUN, OPEN_MPI, HYDRA, SRUN];

const TORCHRUN: Launcher = Launcher {
    rank: "RANK",
    ranks: "WORLD_SIZE",
    local_rank: "LOCAL_RANK",
    local_ranks: "LOCAL_WORLD_SIZE",
};
const OPEN_MPI: Launcher = Launcher {
    rank: "OMPI_COMM_WORLD_RANK",
    ranks: "OMPI_COMM_WORLD_SIZE",
    local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
    local_ranks: "OMPI_COMM_WORLD_LOCAL_SIZE",
};
/// MPICH's mpirun.
const HYDRA: Launcher = Launcher {
    rank: "PMI_RANK",
    ranks: "PMI_SIZE",
    local_rank: "MPI_LOCALRANKID",
    local_ranks: "MPI_LOCALNRANKS",
};
/// A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, but is one process and no step.
const SRUN: Launcher = Launcher {
    rank: "SLURM_PROCID",
    ranks: "SLURM_STEP_NUM_TASKS",
    local_rank: "SLURM_LOCALID",
    // A list such as `4(x2),3`. Its first number is the largest.
    local_ranks: "SLURM_STEP_TASKS_PER_NODE",
};

/// What a launcher says of this process.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Place {
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) local_rank: usize,
    pub(super) local_ranks: usize,
    /// The variable that gives `ranks`.
    pub(super) told_by: &'static str,
    /// The libraries that can work with it, the likeliest first.
    pub(super) mpi: &'static [Family],
    /// Whether it is an mpirun, which is sure to serve MPI.
    pub(super) serves_mpi: bool,
    /// The same on all ranks, and unlike that of other runs where the launcher allows.
    pub(super) job: String,
}

impl Place {
    /// With all ranks on this machine.
    pub(super) fn new(rank: usize, ranks: usize) -> Self {
        let (local_rank, local_ranks, job) = (rank, ranks, String::new());
        Self {
            rank,
            ranks,
            local_rank,
            local_ranks,
            told_by: "the program",
            mpi: ANY_MPI,
            serves_mpi: false,
            job,
        }
    }

    /// `variable` gives the value of one that is set and not empty.
    pub(super) fn read(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let has = |name| variable(name).is_some();
        let is_complete = |it: &&Launcher| has(it.rank) && has(it.ranks) && has(it.local_rank);
        // `RANK` alone is too common a name, and `SLURM_PROCID` alone is a batch script's.
        let is_meant = |it: &&Launcher| has(it.ranks) && (has(it.rank) || !is_one(variable, it));
        let mut launchers = LAUNCHERS.iter();
        let Some(launcher) = launchers.clone().find(is_complete).or(launchers.find(is_meant))
        else {
            return expect_no_others(variable).map(|()| None);
        };

        let number = |name, range: std::ops::Range<usize>, absent: Option<usize>| {
            let text = variable(name);
            let first = text.as_deref().and_then(|it| it.split(['(', ',']).next());
            let value = first.map_or(absent, |it| it.trim().parse().ok());
            value.filter(|it| range.contains(it)).ok_or_else(|| {
                let expected = format!("a number from {} to {}", range.start, range.end - 1);
                let given = text.as_ref().map_or("nothing".into(), |it| format!("`{it}`"));
                Error::argument("the launcher's variables", name, expected, given)
            })
        };
        let ranks = number(launcher.ranks, 1..MAX_RANKS + 1, None)?;
        let rank = number(launcher.rank, 0..ranks, None)?;
        let local_rank = number(launcher.local_rank, 0..ranks, Some(rank))?;
        let local_ranks = number(launcher.local_ranks, 1..ranks + 1, Some(1))?.max(local_rank + 1);

        if ranks == 1 {
            expect_no_others(variable)?;
        }

        // An mpirun that has started a torchrun on each machine knows nothing of its workers.
        let counts_alike = |it: &Launcher| variable(it.ranks) == variable(launcher.ranks);
        let (serves_mpi, mpi) = if has(OPEN_MPI.ranks) {
            (counts_alike(&OPEN_MPI), &[Family::OpenMpi][..])
        } else if has(HYDRA.local_rank) {
            (counts_alike(&HYDRA), &[Family::Mpich][..])
        } else if has("PMIX_RANK") {
            (false, &[Family::OpenMpi, Family::Mpich][..])
        } else {
            (false, ANY_MPI)
        };
        // Under torchrun, each machine's ranks may be in a step of their own.
        let job: &[_] = if launcher.rank == SRUN.rank {
            &["SLURM_JOB_ID", "SLURM_STEP_ID"]
        } else {
            &["MASTER_PORT"]
        };
        let job = job.iter().filter_map(|name| variable(name)).collect::<Vec<_>>().join("-");
        Ok(Some(Self {
            rank,
            ranks,
            local_rank,
            local_ranks,
            told_by: launcher.ranks,
            mpi,
            serves_mpi,
            job,
        }))
    }
}

/// A process that takes itself for alone, beside others that do so too, would be a run of its own.
/// Only a Slurm step may be larger: that is how independent runs are started.
fn expect_no_others(variable: &dyn Fn(&str) -> Option<String>) -> Result<()> {
    let counts = [TORCHRUN.ranks, OPEN_MPI.ranks, HYDRA.ranks, HYDRA.local_ranks].map(|it| (it, 1));
    for (name, alone) in counts.into_iter().chain([("PMIX_RANK", 0), ("PMI_ID", 0)]) {
        if let Some(value) = variable(name).filter(|it| it.trim().parse() != Ok(alone)) {
            let expected = format!("{alone} or nothing, since by the others this process is alone");
            return Err(Error::argument("the launcher's variables", name, expected, value));
        }
    }
    Ok(())
}

fn is_one(variable: &dyn Fn(&str) -> Option<String>, launcher: &Launcher) -> bool {
    variable(launcher.ranks).is_some_and(|it| it.trim() == "1")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SBATCH: &str = "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0 SLURM_JOB_ID=77";
    const STEP: &str = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=7 SLURM_LOCALID=1 \
                        SLURM_STEP_TASKS_PER_NODE=4,3 SLURM_JOB_ID=77 SLURM_STEP_ID=2";

    fn read(variables: &str) -> Result<Option<Place>> {
        let pairs = || variables.split_whitespace().filter_map(|it| it.split_once('='));
        Place::read(&|name| pairs().find(|it| it.0 == name).map(|it| it.1.to_owned()))
    }

    #[track_caller]
    fn numbers(variables: &str) -> [usize; 4] {
        let Place { rank, ranks, local_rank, local_ranks, .. } = read(variables).unwrap().unwrap();
        [rank, ranks, local_rank, local_ranks]
    }

    #[test]
    fn a_process_that_no_launcher_started_is_alone() {
        for variables in ["", SBATCH, "RANK=gold", "WORLD_SIZE=1"] {
            assert_eq!(read(variables), Ok(None), "{variables}");
        }
    }

    #[test]
    fn the_innermost_launcher_counts() {
        assert_eq!(numbers(STEP), [5, 7, 1, 4]);
        assert_eq!(read(STEP).unwrap().unwrap().job, "77-2");
        assert_eq!(numbers(&format!("{STEP} PMI_RANK=5 PMI_SIZE=7")), [5, 7, 1, 4]);
        // One for each machine, as a cluster's operator sets them for torchrun to read.
        assert_eq!(numbers(&format!("{STEP} RANK=1 WORLD_SIZE=2")), [5, 7, 1, 4]);
        for inner in [
            "RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_WORLD_SIZE=8",
            "PMI_RANK=9 PMI_SIZE=16 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=8",
            "OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=16 OMPI_COMM_WORLD_LOCAL_RANK=1 \
             OMPI_COMM_WORLD_LOCAL_SIZE=8",
        ] {
            assert_eq!(numbers(&format!("{STEP} {inner}")), [9, 16, 1, 8]);
        }
        assert_eq!(numbers("RANK=1 WORLD_SIZE=3"), [1, 3, 1, 2]);
        assert_eq!(numbers(&format!("{STEP} RANK=0 WORLD_SIZE=1 LOCAL_RANK=0")), [0, 1, 0, 1]);
    }

    #[test]
    fn mpi_serves_only_the_processes_that_it_counts() {
        let serves = |ranks| {
            let outer = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2";
            read(&format!("{outer} RANK=1 LOCAL_RANK=1 WORLD_SIZE={ranks}"))
                .unwrap()
                .unwrap()
                .serves_mpi
        };
        assert!(serves(2) && !serves(16));
    }

    #[test]
    fn a_place_that_makes_no_sense_is_an_error_that_names_the_variable() {
        for (variables, cause) in [
            ("WORLD_SIZE=2", "`RANK`: expected a number from 0 to 1, got nothing"),
            ("RANK=2 WORLD_SIZE=2", "`RANK`: expected a number from 0 to 1, got `2`"),
            ("RANK=0 WORLD_SIZE=0", "`WORLD_SIZE`"),
            ("PMI_RANK=0 PMI_SIZE=many", "`PMI_SIZE`"),
            ("RANK=0 WORLD_SIZE=2 LOCAL_RANK=-1", "`LOCAL_RANK`"),
            ("RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 PMI_RANK=0 PMI_SIZE=2", "`PMI_SIZE`"),
            (
                "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0 RANK=1 WORLD_SIZE=2",
                "`WORLD_SIZE`",
            ),
            ("PMI_ID=0 MPI_LOCALNRANKS=2", "`MPI_LOCALNRANKS`"),
            ("PMIX_RANK=1", "`PMIX_RANK`"),
        ] {
            let message = read(variables).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
