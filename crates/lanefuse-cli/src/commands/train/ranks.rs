//! Joins the other ranks if a launcher has started some, and takes leave of them.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use lanefuse::{Device, Launch};
use lanefuse_model::internals::train::{Team, Unanimous};

use crate::console::{self, Reported};

pub fn join(out: &Path, timeout: Duration) -> Result<(Device, Team)> {
    let Some(launch) = Launch::from_env()? else { return Ok((Device::auto()?, Team::default())) };
    let launch = launch.timeout(timeout).folder(out);
    let device = launch.device()?;
    let team = Team::new(launch.connect(&device)?, launch.local_ranks());
    Ok((device, team))
}

pub fn leave<T>(mut team: Team, outcome: Result<T>) -> Result<T> {
    match outcome {
        Ok(value) => team.disband().map(|()| value),
        // Rank 0 speaks before any rank ends, since a launcher then kills the rest.
        Err(error) if error.is::<Unanimous>() => {
            if team.leads() {
                console::report(&error);
            }
            team.disband().and(Err(Reported.into()))
        }
        // The others may be anywhere, so nobody is waited for.
        Err(error) => Err(error),
    }
}
