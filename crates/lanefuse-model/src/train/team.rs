//! The ranks of a run, and what they tell each other besides tensors.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail};
use lanefuse::{Communicator, Tensor};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// A message that fits takes one collective. Its first four bytes give its length.
const SHORT_BYTES: usize = 64;
/// Far beyond any settings or error.
const LONGEST_BYTES: usize = 1 << 20;
const LENGTH_BYTES: usize = size_of::<u32>();

/// One process by itself, or one of those that a launcher has started.
#[derive(Default)]
pub struct Team {
    pub(super) communicator: Option<Communicator>,
    /// The ranks on this machine, which share its memory.
    pub(super) neighbours: usize,
}

/// Marks an error that every rank has at the same point, so that one can report it for all.
#[derive(Debug)]
pub struct Unanimous(String);

impl Team {
    /// `local_ranks` of them are on this machine.
    pub fn new(communicator: Communicator, local_ranks: usize) -> Self {
        Self { communicator: Some(communicator), neighbours: local_ranks }
    }

    /// This process's number.
    pub fn rank(&self) -> usize {
        self.communicator.as_ref().map_or(0, Communicator::rank)
    }

    /// How many processes there are.
    pub fn ranks(&self) -> usize {
        self.communicator.as_ref().map_or(1, Communicator::ranks)
    }

    /// Whether this is the one that reports, and writes the run's files.
    pub fn leads(&self) -> bool {
        self.rank() == 0
    }

    /// It waits until all ranks have called it, so do not after an error unless that is [`Unanimous`].
    pub fn disband(&mut self) -> Result<()> {
        self.agree(Ok(()))?;
        Ok(self.communicator.take().map_or(Ok(()), Communicator::close)?)
    }

    /// Passes on this rank's outcome, unless any rank has failed. Then all fail with that cause.
    pub fn agree<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if self.communicator.is_none() {
            return outcome;
        }
        let (value, verdict) = match outcome {
            Ok(value) => (Some(value), Ok(())),
            Err(error) => (None, Err(error)),
        };
        self.gather(verdict)?;
        Ok(value.expect("a failure of this rank is a failure of all"))
    }

    /// Gives every rank's value, unless any rank has failed.
    pub(super) fn gather<T>(&mut self, outcome: Result<T>) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let Some(communicator) = &mut self.communicator else { return outcome.map(|it| vec![it]) };
        let outcome = match outcome {
            Err(error) if is_cut_off(&error) => return Err(error),
            outcome => outcome.map_err(|error| format!("{error:#}")),
        };
        let messages = match (exchange(communicator, &serde_json::to_vec(&outcome)?), outcome) {
            (Err(_), Err(own)) => bail!(own),
            (messages, _) => messages?,
        };
        let open = |(rank, message): (usize, Vec<u8>)| {
            let outcome: Result<T, String> =
                serde_json::from_slice(&message).with_context(|| {
                    format!("rank {rank} is out of step; it may be another lanefuse")
                })?;
            outcome.map_err(|cause| Unanimous(on_rank(rank) + &cause).into())
        };
        messages.into_iter().enumerate().map(open).collect()
    }

    /// Says where an error arose, unless it does so itself, and adds `more` to it.
    pub(super) fn locate(&self, error: anyhow::Error, more: &str) -> anyhow::Error {
        let message = format!("{error:#}{more}");
        if error.is::<Unanimous>() {
            return Unanimous(message).into();
        }
        anyhow!("{}{message}", on_rank(if is_cut_off(&error) { 0 } else { self.rank() }))
    }

    /// What the leader has made of something that only it does.
    pub(super) fn hear_leader<T>(&mut self, job: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        // A list, since JSON would take a value that is null for none.
        let outcome = self.leads().then(job).into_iter().collect::<Result<Vec<T>>>();
        Ok(self.gather(outcome)?.into_iter().flatten().next().expect("the leader has done it"))
    }

    /// Refuses ranks that differ in any of the facts, each of which is under its name for users.
    pub(super) fn expect_same(&mut self, facts: Map<String, Value>) -> Result<()> {
        let all = self.gather(Ok(facts))?;
        for (rank, facts) in all.iter().enumerate() {
            for name in all[0].keys().chain(facts.keys()) {
                let [first, this] = [&all[0], facts].map(|it| it.get(name).unwrap_or(&Value::Null));
                if first != this {
                    bail!(Unanimous(format!(
                        "the ranks differ in {name}: rank 0 has {first}, and rank {rank} has {this}; \
                         start all with the same command and files"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// What goes without saying is rank 0's.
fn on_rank(rank: usize) -> String {
    if rank == 0 { String::new() } else { format!("on rank {rank}: ") }
}

/// Then the others cannot be told.
fn is_cut_off(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(lanefuse::Error::Communication { .. }))
}

/// Every rank's bytes.
fn exchange(communicator: &mut Communicator, own: &[u8]) -> Result<Vec<Vec<u8>>> {
    let framed = [&u32::try_from(own.len())?.to_le_bytes(), own].concat();
    let (rank, ranks, mut width) = (communicator.rank(), communicator.ranks(), SHORT_BYTES);
    loop {
        let (mut table, sent) = (vec![0; ranks * width], framed.len().min(width));
        table[rank * width..][..sent].copy_from_slice(&framed[..sent]);
        let mut tensor = Tensor::from_slice(communicator.device(), &table, [ranks, width])?;
        communicator.all_gather(&mut tensor)?;
        communicator.synchronize()?;
        tensor.view().copy_to_slice(&mut table)?;

        let rows = table.chunks(width).filter_map(|row| row.split_first_chunk::<LENGTH_BYTES>());
        let rows = rows.map(|(length, rest)| (u32::from_le_bytes(*length) as usize, rest));
        match rows.clone().map(|(length, _)| LENGTH_BYTES + length).max() {
            Some(longest) if longest > LONGEST_BYTES => bail!("the ranks are out of step"),
            Some(longest) if longest > width => width = longest,
            _ => return Ok(rows.map(|(length, rest)| rest[..length].to_vec()).collect()),
        }
    }
}

impl fmt::Display for Unanimous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Unanimous {}
