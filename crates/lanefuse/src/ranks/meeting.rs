//! Passes some bytes from rank 0 to the others, through files in a folder that all can see.
//!
//! A killed run leaves its files behind, so nothing is believed for being there. Each other rank
//! writes a random ticket. Rank 0 writes the bytes with all the tickets, and again if one changes.
//! A rank takes the bytes only with its own ticket, and then removes that as its receipt.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use crate::backend::collective::Member;
use crate::backend::store::{fingerprint, write_atomically};
use crate::error::{Error, Result};

const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// The most absent ranks that a message names.
const MOST_NAMED: usize = 8;

type Ticket = [u8; 8];

struct Meeting<'a> {
    folder: &'a Path,
    job: u32,
    member: Member,
    begun: Instant,
    /// The last that was seen of each rank. That of rank 0 is there from the start.
    tickets: Vec<Option<Ticket>>,
}

/// Gives every rank the `bytes` of rank 0. Runs with another `job` may use the folder meanwhile.
pub(super) fn share(folder: &Path, job: &str, member: Member, bytes: &mut [u8]) -> Result<()> {
    let mut tickets = vec![None; member.ranks];
    tickets[0] = Some(Ticket::default());
    let job = fingerprint([job]) as u32;
    let mut meeting = Meeting { folder, job, member, begun: Instant::now(), tickets };
    let outcome = if member.rank == 0 { meeting.give(bytes) } else { meeting.take(bytes) };
    let _ = fs::remove_file(meeting.path(member.rank));
    outcome
}

impl Meeting<'_> {
    fn give(&mut self, bytes: &[u8]) -> Result<()> {
        // Finds out early if the folder cannot be written, and voids an earlier run's answer.
        self.write(&[])?;
        let mut answered = Vec::new();
        loop {
            let waiting = self.collect_tickets();
            match self.tickets.iter().copied().collect::<Option<Vec<_>>>() {
                Some(tickets) if tickets != answered => {
                    self.write(&[bytes, tickets.as_flattened()].concat())?;
                    answered = tickets;
                }
                Some(_) if waiting.is_empty() => return Ok(()),
                _ => {}
            }
            if !self.pause() {
                let absent = self.absent();
                return Err(self.gave_up(if absent.is_empty() { waiting } else { absent }));
            }
        }
    }

    fn take(&mut self, bytes: &mut [u8]) -> Result<()> {
        let Member { rank, ranks, .. } = self.member;
        let unique = (std::process::id(), SystemTime::now());
        let ticket: Ticket = RandomState::new().hash_one(unique).to_le_bytes();
        self.write(&ticket)?;
        loop {
            let answer = self.read(0).unwrap_or_default();
            let (given, tickets) = answer.split_at_checked(bytes.len()).unwrap_or_default();
            let tickets: &[Ticket] = tickets.as_chunks().0;
            if tickets.get(rank) == Some(&ticket) {
                if tickets.len() != ranks {
                    let count = tickets.len();
                    return Err(self.member.failure(format_args!("rank 0 counts {count} ranks")));
                }
                bytes.copy_from_slice(given);
                return Ok(());
            }
            if !self.pause() {
                // If rank 0 is gone, so may be the others that gave up, and only it is to blame.
                self.collect_tickets();
                let absent =
                    Some(self.absent()).filter(|it| !it.is_empty() && self.read(0).is_some());
                return Err(self.gave_up(absent.unwrap_or(vec![0])));
            }
        }
    }

    /// Gives the ranks whose tickets are there now.
    fn collect_tickets(&mut self) -> Vec<usize> {
        let mut present = Vec::new();
        for rank in 1..self.member.ranks {
            if let Some(ticket) = self.read(rank).and_then(|it| it.try_into().ok()) {
                self.tickets[rank] = Some(ticket);
                present.push(rank);
            }
        }
        present
    }

    fn absent(&self) -> Vec<usize> {
        (0..self.member.ranks).filter(|&rank| self.tickets[rank].is_none()).collect()
    }

    /// Tells whether there is time left.
    fn pause(&self) -> bool {
        thread::sleep(LOOK_INTERVAL);
        // Listing a folder makes an NFS client forget which names were missing from it.
        let _ = fs::read_dir(self.folder).map(Iterator::count);
        self.begun.elapsed() <= self.member.timeout
    }

    fn gave_up(&self, absent: Vec<usize>) -> Error {
        let named: Vec<_> = absent.iter().take(MOST_NAMED).map(usize::to_string).collect();
        let more = if absent.len() > MOST_NAMED { " and more" } else { "" };
        self.member.gave_up(format_args!(
            "rank {}{more} to arrive; see that all have started on a GPU, and share {}",
            named.join(", "),
            self.folder.display()
        ))
    }

    fn path(&self, rank: usize) -> PathBuf {
        self.folder.join(format!(".meeting-{:08x}-{rank}", self.job))
    }

    fn read(&self, rank: usize) -> Option<Vec<u8>> {
        fs::read(self.path(rank)).ok()
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        write_atomically(&self.path(self.member.rank), bytes).map_err(|error| {
            self.member.failure(format_args!("cannot write to {}: {error}", self.folder.display()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each of the `present` ranks of three ends with. They come in that order.
    fn meet(folder: &Path, present: &[usize], timeout: Duration) -> Vec<Result<[u8; 3]>> {
        let attend = |rank| {
            let mut bytes = if rank == 0 { *b"new" } else { [0; 3] };
            share(folder, "job", Member { rank, ranks: 3, timeout }, &mut bytes).map(|()| bytes)
        };
        thread::scope(|scope| {
            let arrive = |&rank| {
                thread::sleep(3 * LOOK_INTERVAL);
                scope.spawn(move || attend(rank))
            };
            let threads: Vec<_> = present.iter().map(arrive).collect();
            threads.into_iter().map(|it| it.join().unwrap()).collect()
        })
    }

    #[test]
    fn what_a_killed_run_has_left_misleads_nobody() {
        for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
            let folder = tempfile::tempdir().unwrap();
            let old = |rank| format!(".meeting-{:08x}-{rank}", fingerprint(["job"]) as u32);
            let answer = [&b"old"[..], &[0; 8], &[1; 8], &[2; 8]].concat();
            for (rank, content) in [answer, vec![1; 8], vec![2; 8]].iter().enumerate() {
                fs::write(folder.path().join(old(rank)), content).unwrap();
            }
            assert_eq!(meet(folder.path(), &order, Duration::from_secs(60)), vec![Ok(*b"new"); 3]);
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        }
    }

    #[test]
    fn a_rank_that_never_comes_is_named() {
        let folder = tempfile::tempdir().unwrap();
        for (present, cause) in [([0, 2], "for rank 1 to arrive"), ([1, 2], "for rank 0 to arrive")]
        {
            let outcomes = meet(folder.path(), &present, Duration::from_secs(1));
            let message = outcomes[0].as_ref().unwrap_err().to_string();
            assert!(message.contains(cause) && outcomes[1].is_err(), "{outcomes:?}");
        }
    }
}
