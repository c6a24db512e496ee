//! Keeps a run's state in its folder. Rank 0 alone reads and writes, and the others lend a hand.

use anyhow::Result;

use super::run::checkpoint::{self, Position, Reader};
use super::run::{Draft, Folder, Log, Metrics};
use super::state::{Part, State};
use super::team::Team;

/// What only rank 0 has.
pub struct Files {
    pub folder: Folder,
    pub log: Log,
}

pub struct Keeper {
    pub files: Option<Files>,
    /// The step that the checkpoint holds, if there is one.
    pub saved: Option<u64>,
}

impl Keeper {
    pub fn log(&mut self, metrics: &Metrics) -> Result<()> {
        self.files.iter_mut().try_for_each(|files| files.log.append(metrics))
    }

    /// Writes the checkpoint, unless it is up to date, and then the model.
    pub fn save(&mut self, state: &mut State, position: &Position, team: &mut Team) -> Result<()> {
        if self.saved != Some(position.step) {
            team.agree(self.files.iter().try_for_each(|files| files.log.sync()))?;
            self.write(&checkpoint::File::checkpoint(position)?, state, team)?;
            self.saved = Some(position.step);
        }
        self.write(&checkpoint::File::model(), state, team)
    }

    fn write(&self, file: &checkpoint::File, state: &mut State, team: &mut Team) -> Result<()> {
        let (parameters, mut parts) = (state.sizes.list(), file.parts());
        let ranks = &mut team.communicator;
        let draft = self.files.as_ref().map(|Files { folder, .. }| {
            folder.draft(file.name, |out| {
                file.write_header(out, &parameters)?;
                parts.try_for_each(|part| {
                    checkpoint::write_part(out, &parameters, state.assemble(part, ranks.as_mut())?)
                })
            })
        });
        // A rank 0 that has failed still takes part in the rest, so as to be heard afterwards.
        parts.try_for_each(|part| state.assemble(part, ranks.as_mut()).map(drop))?;
        // Data from a rank that has given up may be stale, so all must answer before it counts.
        let draft = team.agree(draft.transpose())?;
        team.agree(draft.map_or(Ok(()), Draft::commit))
    }
}

/// Loads the checkpoint of rank 0's `folder` on all ranks.
pub fn restore(folder: Option<&Folder>, state: &mut State, team: &mut Team) -> Result<Position> {
    let mut reader = team.agree(folder.map(Reader::open).transpose())?;
    let position = team.hear_leader(|| Ok(reader.as_ref().map(|it| it.position)))?;
    let position = position.expect("rank 0 has the folder");
    for part in Part::ALL {
        team.agree(reader.iter_mut().try_for_each(|it| state.upload(|one| it.take(part, one))))?;
        state.adopt(part, position.updates, team.communicator.as_mut())?;
    }
    team.agree(reader.map_or(Ok(()), Reader::finish)).map(|()| position)
}
