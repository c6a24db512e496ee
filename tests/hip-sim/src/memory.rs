//! Device memory. An allocation starts as NaN and ends at a guard, and no address is used twice.

use std::collections::BTreeMap;
use std::ops::Range;
use std::slice;

use crate::error::{Code, Result, ensure};
use crate::pages::{PAGE, Reservation};

/// Repeated, this byte is NaN in every float type, and -1 or the maximum in every integer type.
pub(crate) const POISON: u8 = 0xff;
pub(crate) const CAPACITY: usize = 4 << 30;

const ADDRESS_SPACE: usize = 1 << 42;
const GUARD: usize = 16 * PAGE;
/// The least that vector loads need. Hardware gives 256, but that slack would hide overruns.
const ALIGNMENT: usize = 16;

pub(crate) struct Memory {
    space: Reservation,
    /// The first address that was never handed out.
    fresh: usize,
    /// The size of each live allocation, by its address.
    live: BTreeMap<usize, usize>,
    used: usize,
}

impl Memory {
    pub(crate) fn new() -> Result<Self> {
        let space = Reservation::new(ADDRESS_SPACE)?;
        Ok(Self { fresh: space.start() + GUARD, space, live: BTreeMap::new(), used: 0 })
    }

    pub(crate) fn available(&self) -> usize {
        CAPACITY - self.used
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<usize> {
        let available = self.available();
        ensure!(bytes <= available, OutOfMemory, "out of memory: {available} bytes are free");
        if bytes == 0 {
            return Ok(0);
        }
        let pages = self.fresh..self.fresh + bytes.next_multiple_of(PAGE);
        self.space.open(pages.clone())?;
        // SAFETY: these pages were just opened.
        unsafe { (pages.start as *mut u8).write_bytes(POISON, pages.len()) };
        let address = pages.end - bytes.next_multiple_of(ALIGNMENT);
        self.fresh = pages.end + GUARD;
        self.live.insert(address, bytes);
        self.used += bytes;
        Ok(address)
    }

    pub(crate) fn free(&mut self, address: usize) -> Result {
        if address == 0 {
            return Ok(());
        }
        let bytes = self.live.remove(&address).ok_or_else(|| {
            Code::InvalidValue.because(format!("{address:#x} is not a live allocation"))
        })?;
        self.used -= bytes;
        self.space.close(pages_around(address, bytes))
    }

    /// The address as a pointer, if that many bytes from it lie within one allocation.
    pub(crate) fn span(&self, address: usize, bytes: usize) -> Result<*mut u8> {
        let room = self.at_or_before(address).and_then(|found| found.end.checked_sub(address));
        ensure!(
            bytes <= room.unwrap_or(0),
            InvalidValue,
            "{bytes} bytes at {address:#x} are not within one allocation"
        );
        Ok(address as *mut u8)
    }

    /// Finds writes that went past an allocation by too little to reach its guard, and undoes
    /// them so that no later launch is blamed. Gives the size of one such allocation.
    pub(crate) fn take_overrun(&self) -> Option<usize> {
        let mut overrun = None;
        for (&address, &bytes) in &self.live {
            let slack = bytes.next_multiple_of(ALIGNMENT) - bytes;
            // SAFETY: the slack lies in the allocation's last page, and no kernel is running.
            let slack = unsafe { slice::from_raw_parts_mut((address + bytes) as *mut u8, slack) };
            if slack.iter().any(|&byte| byte != POISON) {
                slack.fill(POISON);
                overrun = Some(bytes);
            }
        }
        overrun
    }

    /// Where an address that faulted lies, in words.
    pub(crate) fn describe(&self, address: usize) -> String {
        match self.at_or_before(address) {
            Some(found) if address < found.end + GUARD => {
                format!("byte {} of an allocation of {} bytes", address - found.start, found.len())
            }
            _ if (self.space.start()..self.fresh).contains(&address) => {
                format!("{address:#x}, which was freed or lies between allocations")
            }
            _ => format!("{address:#x}, which is not device memory"),
        }
    }

    fn at_or_before(&self, address: usize) -> Option<Range<usize>> {
        self.live.range(..=address).next_back().map(|(&start, &bytes)| start..start + bytes)
    }
}

fn pages_around(address: usize, bytes: usize) -> Range<usize> {
    address / PAGE * PAGE..(address + bytes).next_multiple_of(PAGE)
}
