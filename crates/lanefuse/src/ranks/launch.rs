//! From a process's place among the ranks to its device and its communicator.

use std::path::PathBuf;
use std::time::Duration;

use super::communicator::Communicator;
use super::launcher::{MAX_RANKS, Place};
use super::meeting;
use crate::backend::BackendKind;
use crate::backend::collective::mpi::{self, Mpi};
use crate::backend::collective::nccl::{self, UniqueId};
use crate::backend::collective::{Member, Pattern, Transport};
use crate::backend::cpu::pool;
use crate::backend::select::{self, Obstacle};
use crate::error::{Error, Result};
use crate::tensor::Device;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// This process's place in a run of several, each of which is called a rank.
///
/// ```
/// use lanefuse::{Launch, Reduction, Tensor};
///
/// let launch = Launch::from_env()?.map_or(Launch::new(0, 1), Ok)?;
/// let device = launch.device()?;
/// let mut ranks = launch.connect(&device)?;
/// let mut count = Tensor::from_slice(&device, &[1u32], [1])?;
/// ranks.all_reduce(&mut count, Reduction::Sum)?;
/// assert_eq!(count.to_vec::<u32>()?, [launch.ranks() as u32]);
/// ranks.close()?;
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Launch {
    place: Place,
    timeout: Duration,
    folder: Option<PathBuf>,
}

impl Launch {
    /// The place that torchrun, mpirun or srun gave this process, or `None` if none started it.
    /// Variables that make no sense are an error.
    pub fn from_env() -> Result<Option<Self>> {
        let variable = |name: &str| {
            let value = std::env::var_os(name).filter(|it| !it.is_empty())?;
            Some(value.to_string_lossy().into_owned())
        };
        Ok(Place::read(&variable)?.map(Self::at))
    }

    /// One of up to 2^20 processes that the caller starts itself, on one machine.
    pub fn new(rank: usize, ranks: usize) -> Result<Self> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(Error::argument("Launch", "ranks", format!("1 to {MAX_RANKS}"), ranks));
        } else if rank >= ranks {
            return Err(Error::argument("Launch", "rank", format!("less than {ranks}"), rank));
        }
        Ok(Self::at(Place::new(rank, ranks)))
    }

    fn at(place: Place) -> Self {
        Self { place, timeout: DEFAULT_TIMEOUT, folder: None }
    }

    /// How long this rank waits for the others, to arrive and in each collective, before it gives
    /// up. The default is five minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// A folder that all ranks can read and write. GPUs that no mpirun started need one to meet in.
    /// It is made if need be, and the files are removed once the ranks have met.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// How many processes there are.
    pub fn ranks(&self) -> usize {
        self.place.ranks
    }

    /// This process's number among those on its machine.
    pub fn local_rank(&self) -> usize {
        self.place.local_rank
    }

    /// How many there are on this machine, as far as the launcher tells.
    pub fn local_ranks(&self) -> usize {
        self.place.local_ranks
    }

    /// As [`Device::auto`], but a machine's ranks take its GPUs in turn, unless `LANEFUSE_BACKEND`
    /// numbers one. If no device was opened before, they also divide its cores between them.
    pub fn device(&self) -> Result<Device> {
        pool::share_cores(self.local_ranks());
        Device::default_stream(select::from_environment(self.local_rank())?)
    }

    /// Waits for all ranks, which must have devices of one kind, and connects them: through NCCL,
    /// RCCL or MPI. It is an error if that library is missing, unless there is only one rank.
    pub fn connect(&self, device: &Device) -> Result<Communicator> {
        let member = Member { rank: self.rank(), ranks: self.ranks(), timeout: self.timeout };
        let unavailable = |obstacle: Obstacle| {
            let Place { ranks, told_by, .. } = self.place;
            let cause = format!("{told_by} counts {ranks} ranks; {}", obstacle.cause);
            Obstacle { cause, ..obstacle }.into_error(device)
        };
        let mpi = || mpi::Installed::find(self.place.mpi);
        let Some(gpu) = device.backend().gpu() else {
            if member.ranks == 1 {
                return Ok(Communicator::new(device, member, None, None));
            }
            let mpi = connect_mpi(mpi().map_err(unavailable)?, member, device.kind())?;
            return Ok(Communicator::new(device, member, Some(Box::new(mpi)), None));
        };

        let nccl = match nccl::Installed::find(gpu) {
            Err(_) if member.ranks == 1 => {
                return Ok(Communicator::new(device, member, None, None));
            }
            found => found.map_err(unavailable)?,
        };
        let mpi = (self.place.serves_mpi && member.ranks > 1).then(mpi).and_then(Result::ok);
        let mut mpi = mpi.map(|it| connect_mpi(it, member, device.kind())).transpose()?;
        let mut id = if member.rank == 0 { nccl.new_id(member)? } else { UniqueId([0; _]) };
        match (&mut mpi, &self.folder) {
            _ if member.ranks == 1 => {}
            (Some(mpi), _) => mpi.exchange(Pattern::Broadcast { root: 0 }, &mut id.0)?,
            (None, Some(folder)) => meeting::share(folder, &self.place.job, member, &mut id.0)?,
            (None, None) => {
                let expected = "a folder to meet in, since there is no MPI";
                return Err(Error::argument("Launch", "folder", expected, "none"));
            }
        }
        let nccl: Box<dyn Transport> = Box::new(nccl.connect(member, id)?);
        Ok(Communicator::new(device, member, Some(nccl), mpi))
    }
}

/// A rank whose GPU does not start falls back on the CPU, and must not be taken for one of the rest.
fn connect_mpi(installed: mpi::Installed, member: Member, kind: BackendKind) -> Result<Mpi> {
    let mut mpi = installed.connect(member)?;
    let mut kinds = vec![kind as u8; member.ranks];
    mpi.exchange(Pattern::AllGather, &mut kinds)?;
    match kinds.iter().position(|&other| other != kind as u8) {
        None => Ok(mpi),
        Some(other) => Err(member.failure(format_args!(
            "it is on the {kind} backend, and rank {other} is not; see `lanefuse devices` on both"
        ))),
    }
}
