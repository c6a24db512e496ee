//! The host's processor. Work is done by the time a call returns, so streams need no state.

mod level;
pub(crate) mod pool;

use std::alloc;
use std::ptr::{self, with_exposed_provenance_mut as pointer};
use std::time::{Duration, Instant};

pub(crate) use level::Extension;
pub use level::Level;

use super::select::Obstacle;
use super::{Backend, BackendKind, DeviceInfo, RawEvent, RawStream};
use crate::error::{Error, Result};

pub(crate) const CACHE_LINE: usize = 64;

pub(crate) struct Cpu {
    info: DeviceInfo,
    /// Events are nanoseconds since this.
    epoch: Instant,
}

impl Cpu {
    pub(crate) fn open(level: Level) -> Result<Self, Obstacle> {
        let best = Level::best();
        if level > best {
            let cause = format!("this processor has no {level}");
            return Err(Obstacle::new(cause, format!("its highest level is cpu:{best}")));
        }
        let info = DeviceInfo {
            kind: BackendKind::Cpu,
            id: format!("cpu:{level}"),
            name: processor_name().unwrap_or_else(|| "CPU".into()),
            arch: std::env::consts::ARCH.into(),
            units: pool::thread_count(),
            memory: None,
            level: Some(level),
        };
        Ok(Self { info, epoch: Instant::now() })
    }
}

fn processor_name() -> Option<String> {
    use std::io::BufRead;
    let file = std::io::BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?);
    let line = file.lines().map_while(Result::ok).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().into())
}

/// Asking the allocator for the alignment would make it write zeros to every page. With room to
/// align by hand it hands out untouched pages instead.
fn padded(bytes: usize) -> Option<alloc::Layout> {
    alloc::Layout::array::<u8>(bytes.checked_add(CACHE_LINE)?).ok()
}

impl Backend for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn create_stream(&self) -> Result<RawStream> {
        Ok(RawStream(0))
    }

    unsafe fn destroy_stream(&self, _: RawStream) {}

    unsafe fn synchronize(&self, _: RawStream) -> Result<()> {
        Ok(())
    }

    unsafe fn allocate(&self, _: RawStream, bytes: usize) -> Result<usize> {
        // SAFETY: a padded layout is never empty.
        let block = padded(bytes).map(|layout| unsafe { alloc::alloc_zeroed(layout) });
        let Some(block) = block.filter(|block| !block.is_null()) else {
            return Err(Error::OutOfMemory { device: self.info.id.clone(), bytes });
        };
        let shift = CACHE_LINE - block.addr() % CACHE_LINE;
        // SAFETY: the shift is 1 to CACHE_LINE, so the byte before the data is in the padding.
        unsafe { block.add(shift - 1).write(shift as u8) };
        Ok(block.expose_provenance() + shift)
    }

    /// Huge pages spare a stream of reads most of its page walks. They are not for memory that may stay
    /// untouched, since one write makes a whole page resident.
    #[cfg(target_os = "linux")]
    unsafe fn expect_writes(&self, address: usize, bytes: usize) {
        use std::ffi::{c_int, c_void};
        const HUGE_PAGE: usize = 2 << 20;
        const MADV_HUGEPAGE: c_int = 14;
        unsafe extern "C" {
            fn madvise(start: *mut c_void, bytes: usize, advice: c_int) -> c_int;
        }
        let start = address.next_multiple_of(HUGE_PAGE);
        let whole = (address + bytes).saturating_sub(start) / HUGE_PAGE * HUGE_PAGE;
        if whole > 0 {
            // SAFETY: the pages are the allocation's own, and this advice changes no byte, even if refused.
            unsafe { madvise(pointer(start), whole, MADV_HUGEPAGE) };
        }
    }

    unsafe fn free(&self, _: RawStream, address: usize, bytes: usize) {
        let layout = padded(bytes).expect("it was allocated with this size");
        // SAFETY: `allocate` left the distance to the block's start in the byte before the data.
        unsafe {
            let shift = pointer::<u8>(address - 1).read();
            alloc::dealloc(pointer(address - usize::from(shift)), layout);
        }
    }

    unsafe fn upload(&self, _: RawStream, to: usize, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the address.
        unsafe { ptr::copy(from.as_ptr(), pointer(to), from.len()) };
        Ok(())
    }

    unsafe fn download(&self, _: RawStream, to: &mut [u8], from: usize) -> Result<()> {
        // SAFETY: the caller vouches for the address.
        unsafe { ptr::copy(pointer(from), to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    unsafe fn fill(&self, _: RawStream, to: usize, byte: u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the address.
        unsafe { pointer::<u8>(to).write_bytes(byte, bytes) };
        Ok(())
    }

    unsafe fn copy(&self, _: RawStream, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both addresses.
        unsafe { ptr::copy(pointer::<u8>(from), pointer(to), bytes) };
        Ok(())
    }

    unsafe fn record_event(&self, _: RawStream) -> Result<RawEvent> {
        Ok(RawEvent(self.epoch.elapsed().as_nanos() as u64))
    }

    unsafe fn await_event(&self, _: RawStream, _: RawEvent) -> Result<()> {
        Ok(())
    }

    unsafe fn time_between(&self, start: RawEvent, end: RawEvent) -> Result<Duration> {
        Ok(Duration::from_nanos(end.0.saturating_sub(start.0)))
    }

    unsafe fn destroy_event(&self, _: RawEvent) {}
}
