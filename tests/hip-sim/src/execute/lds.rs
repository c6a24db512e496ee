//! A launch's shared memory. Each block finds it filled with NaN.

use std::slice;

use crate::memory::POISON;
use crate::retarget::{HostKernel, LdsVariable, MOAT_BYTES};

pub(super) struct Lds<'a> {
    kernel: &'a HostKernel,
    dynamic_bytes: usize,
}

impl<'a> Lds<'a> {
    /// `dynamic_bytes` must be within the device's limit.
    pub(super) fn new(kernel: &'a HostKernel, dynamic_bytes: usize) -> Self {
        let lds = Self { kernel, dynamic_bytes };
        for LdsVariable { address, bytes } in lds.variables() {
            // SAFETY: a moat follows each variable in the kernel's library, which is loaded.
            unsafe { ((address + bytes) as *mut u8).write_bytes(POISON, MOAT_BYTES) };
        }
        lds
    }

    pub(super) fn poison(&self) {
        for LdsVariable { address, bytes } in self.variables() {
            // SAFETY: the variable is in the kernel's library, which is loaded.
            unsafe { (address as *mut u8).write_bytes(POISON, bytes) };
        }
    }

    pub(super) fn moats_are_intact(&self) -> bool {
        self.variables().all(|LdsVariable { address, bytes }| {
            // SAFETY: as in `new`, and no thread is running.
            let moat = unsafe { slice::from_raw_parts((address + bytes) as *const u8, MOAT_BYTES) };
            moat == [POISON; MOAT_BYTES]
        })
    }

    fn variables(&self) -> impl Iterator<Item = LdsVariable> {
        let dynamic = LdsVariable { address: self.kernel.dynamic_lds, bytes: self.dynamic_bytes };
        self.kernel.static_lds.iter().copied().chain([dynamic])
    }
}
