//! Address space that faults on any access, except where it is opened.

use std::ops::Range;
use std::{io, ptr};

use crate::error::{Code, Result, ensure};

pub(crate) const PAGE: usize = 4096;

const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// A range of addresses, held until the process ends.
pub(crate) struct Reservation(Range<usize>);

impl Reservation {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        // SAFETY: the system picks the address, so nothing is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_NONE, PRIVATE, -1, 0) };
        check_mapped(start)?;
        Ok(Self(start as usize..start as usize + bytes))
    }

    pub(crate) fn start(&self) -> usize {
        self.0.start
    }

    /// Makes whole pages readable and writable, discarding what they held.
    pub(crate) fn open(&mut self, pages: Range<usize>) -> Result {
        self.replace(pages, libc::PROT_READ | libc::PROT_WRITE)
    }

    /// Gives whole pages back to the system. They fault from then on.
    pub(crate) fn close(&mut self, pages: Range<usize>) -> Result {
        self.replace(pages, libc::PROT_NONE)
    }

    fn replace(&mut self, pages: Range<usize>, protection: i32) -> Result {
        let inside = self.0.start <= pages.start && pages.end <= self.0.end;
        ensure!(inside, OutOfMemory, "the simulator's address space is used up");
        let (start, flags) = (pages.start as *mut _, PRIVATE | libc::MAP_FIXED);
        // SAFETY: the pages lie within this reservation, where no Rust value lives.
        check_mapped(unsafe { libc::mmap(start, pages.len(), protection, flags, -1, 0) })
    }
}

fn check_mapped(start: *mut libc::c_void) -> Result {
    if start == libc::MAP_FAILED {
        return Err(Code::OutOfMemory.because(format!("mmap: {}", io::Error::last_os_error())));
    }
    Ok(())
}
