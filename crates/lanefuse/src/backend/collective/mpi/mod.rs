//! Collectives on the host's memory, through MPI.

mod abi;
mod world;

use self::abi::Api;
pub(crate) use self::abi::Family;
use self::world::World;
use super::worker::Worker;
use super::{Collective, Member, Pattern, Transport};
use crate::backend::RawStream;
use crate::backend::select::Obstacle;
use crate::error::Result;
use crate::layout::DType;

/// An MPI library that is loaded, and has not been started.
pub(crate) struct Installed(Api);

pub(crate) struct Mpi(Worker<Collective>);

impl Installed {
    /// Tries the families in their order.
    pub(crate) fn find(families: &[Family]) -> Result<Self, Obstacle> {
        Api::load(families).map(Self)
    }

    /// Returns once all ranks have called it.
    pub(crate) fn connect(self, member: Member) -> Result<Mpi> {
        Worker::start(member, move || World::join(self.0, member)).map(Mpi)
    }
}

impl Mpi {
    /// A collective on bytes of the host's, which is complete when this returns.
    pub(crate) fn exchange(&mut self, pattern: Pattern, bytes: &mut [u8]) -> Result<()> {
        let (address, rows) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
        let collective = Collective { pattern, address, dtype: DType::U8, rows, row_len: 1 };
        // SAFETY: the bytes are borrowed until the wait is over.
        unsafe { self.0.send(collective) }.and_then(|()| self.0.wait())
    }
}

impl Transport for Mpi {
    unsafe fn start(&mut self, _: RawStream, collective: Collective) -> Result<()> {
        // SAFETY: the caller leaves the memory alone until `join`, which waits.
        unsafe { self.0.send(collective) }
    }

    unsafe fn join(&mut self, _: RawStream) -> Result<()> {
        self.0.wait()
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.0.leave()
    }
}
