//! The temporary memory of ops: the device's own, or a caller's.

use std::sync::Arc;

use super::buffer::Buffer;
use super::{Device, Owner, Turn, ViewMut};
use crate::error::{Error, Result};

/// Scratch starts at a multiple of this.
const ALIGNMENT: usize = 64;
const COUNTER_BYTES: usize = size_of::<u32>();

/// What a variant needs for one call.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct ScratchSize {
    /// Memory that may hold anything on entry.
    pub(crate) bytes: usize,
    /// For GPU kernels: `u32`s that are zero on entry, and that the kernel leaves zero.
    pub(crate) counters: usize,
}

impl ScratchSize {
    pub(crate) const NONE: Self = Self { bytes: 0, counters: 0 };

    pub(crate) const fn bytes(bytes: usize) -> Self {
        Self { bytes, counters: 0 }
    }

    pub(crate) fn max(self, other: Self) -> Self {
        Self { bytes: self.bytes.max(other.bytes), counters: self.counters.max(other.counters) }
    }

    fn counter_bytes(self) -> usize {
        (self.counters * COUNTER_BYTES).next_multiple_of(ALIGNMENT)
    }

    /// The size of a caller's buffer that holds both parts wherever it starts.
    pub(crate) fn total(self) -> usize {
        match self {
            Self::NONE => 0,
            _ => self.bytes.saturating_add(self.counter_bytes() + ALIGNMENT),
        }
    }
}

/// Where a call's scratch is.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Scratch {
    pub(crate) address: usize,
    pub(crate) counters: usize,
}

impl Scratch {
    /// The element at this byte offset, for scratch in host memory.
    pub(crate) fn at<T>(&self, offset: usize) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.address + offset)
    }

    /// Room `number` of those of `len` elements each, from the start of scratch in host memory.
    ///
    /// # Safety
    ///
    /// That room must be in the scratch, and the caller's alone while the slice lives.
    pub(crate) unsafe fn room<'a, T: bytemuck::Pod>(
        &self,
        number: usize,
        len: usize,
    ) -> &'a mut [T] {
        // SAFETY: the caller vouches for the room, and any bits are a `T`.
        unsafe { std::slice::from_raw_parts_mut(self.at(number * len * size_of::<T>()), len) }
    }
}

#[derive(Default)]
pub(super) struct ScratchBlocks {
    bytes: Option<Arc<Buffer>>,
    counters: Option<Arc<Buffer>>,
    /// Outgrown blocks of a foreign stream, whose owner's graphs may still use them.
    retired: Vec<Arc<Buffer>>,
    lent: Option<Lent>,
}

#[derive(Clone)]
struct Lent {
    address: usize,
    bytes: usize,
    owner: LentOwner,
}

/// An [`Owner`] without the borrow, which `with_scratch` holds in its place.
#[derive(Clone)]
enum LentOwner {
    Tensor(Arc<Buffer>),
    Slice,
    Foreign,
}

impl Device {
    /// Runs `work`, whose ops on this device use `scratch` instead of the device's own.
    ///
    /// `scratch` is any contiguous view, with any contents, of at least the
    /// [`scratch_bytes`](crate::Plan::scratch_bytes) of each op. Other threads' ops wait meanwhile.
    ///
    /// ```
    /// use lanefuse::{DType, Device, SoftmaxTopK, Tensor};
    ///
    /// let device = Device::auto()?;
    /// let logits = Tensor::zeros(&device, DType::F32, [1, 50_257])?;
    /// let op = SoftmaxTopK::new(50);
    /// let bytes = op.plan(&device, logits.layout())?.scratch_bytes();
    /// let mut scratch = Tensor::zeros(&device, DType::U8, [bytes])?;
    /// let top = device.with_scratch(&mut scratch, || op.run(&logits))?;
    /// # assert_eq!(top.indices.to_vec::<i32>()?, (0..50).collect::<Vec<_>>());
    /// # Ok::<(), lanefuse::Error>(())
    /// ```
    pub fn with_scratch<'a, R>(
        &self,
        scratch: impl Into<ViewMut<'a>>,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        struct Loan<'a>(Turn<'a>, Option<Lent>);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.state.borrow_mut().scratch.lent = self.1.take();
            }
        }

        let ViewMut(view) = scratch.into();
        if view.device != self || !view.layout.is_contiguous() {
            let expected = format!("a contiguous view on {self:?}");
            let given = format!("{:?} on {:?}", view.layout, view.device);
            return Err(Error::argument("with_scratch", "scratch", expected, given));
        }
        let owner = match view.owner {
            Owner::Tensor(buffer) => LentOwner::Tensor(Arc::clone(buffer)),
            Owner::Slice => LentOwner::Slice,
            Owner::Foreign => LentOwner::Foreign,
        };
        let lent = Lent { address: view.address, bytes: view.layout.span_bytes(), owner };
        let turn = self.turn();
        let outer = turn.state.borrow_mut().scratch.lent.replace(lent);
        let _loan = Loan(turn, outer);
        work()
    }
}

impl Turn<'_> {
    /// Scratch for one call of `op`, valid for work that is queued during this turn.
    pub(crate) fn scratch(&self, op: &'static str, size: ScratchSize) -> Result<Scratch> {
        if size == ScratchSize::NONE {
            return Ok(Scratch::default());
        }
        let lent = self.state.borrow().scratch.lent.clone();
        if let Some(lent) = lent {
            return self.carve(op, &lent, size);
        }
        self.reserve_scratch(size)?;
        let state = &mut *self.state.borrow_mut();
        let mut address_of = |block: &Option<Arc<Buffer>>| {
            let Some(block) = block else { return 0 };
            if let Some(recording) = &mut state.recording {
                recording.hold(block);
            }
            block.address
        };
        let blocks = &state.scratch;
        Ok(Scratch { address: address_of(&blocks.bytes), counters: address_of(&blocks.counters) })
    }

    /// The address and size of the caller's scratch, if one is in use.
    pub(crate) fn lent_scratch(&self) -> Option<(usize, usize)> {
        self.state.borrow().scratch.lent.as_ref().map(|lent| (lent.address, lent.bytes))
    }

    /// Grows the device's own scratch to `size`.
    pub(crate) fn reserve_scratch(&self, size: ScratchSize) -> Result<()> {
        self.grow(size.bytes, |blocks| &mut blocks.bytes, |_| Ok(()))?;
        self.grow(size.counter_bytes(), |blocks| &mut blocks.counters, Buffer::zero)
    }

    #[inline]
    fn grow(
        &self,
        needed: usize,
        slot: impl Fn(&mut ScratchBlocks) -> &mut Option<Arc<Buffer>>,
        initialise: impl Fn(&Buffer) -> Result<()>,
    ) -> Result<()> {
        let held = slot(&mut self.state.borrow_mut().scratch).as_ref().map_or(0, |it| it.bytes);
        if needed <= held {
            return Ok(());
        }
        let cure = "run the op once at this size beforehand, or call its `prepare`";
        self.refuse_in_capture("allocate scratch", cure)?;
        // Growing by half at least keeps slowly rising sizes from allocating at each call.
        let block = self.allocate(needed.max(held + held / 2))?;
        initialise(&block)?;
        let blocks = &mut self.state.borrow_mut().scratch;
        let outgrown = slot(blocks).replace(block);
        blocks.retired.extend(outgrown.filter(|_| self.stream.foreign));
        Ok(())
    }

    fn carve(&self, op: &'static str, lent: &Lent, size: ScratchSize) -> Result<Scratch> {
        if lent.bytes < size.total() {
            let expected = format!("at least {} bytes", size.total());
            return Err(Error::argument(op, "scratch", expected, lent.bytes));
        }
        self.keep_for_replay(match &lent.owner {
            LentOwner::Tensor(buffer) => Owner::Tensor(buffer),
            LentOwner::Slice => Owner::Slice,
            LentOwner::Foreign => Owner::Foreign,
        })?;
        let counters = lent.address.next_multiple_of(ALIGNMENT);
        if size.counters > 0 {
            // SAFETY: the range is within the caller's view, which outlives the queued work.
            unsafe {
                self.stream.backend.fill(self.stream.raw, counters, 0, size.counter_bytes())
            }?;
        }
        Ok(Scratch { address: counters + size.counter_bytes(), counters })
    }

    /// For the checks: overwrites the device's own scratch, and says whether its counters are zero.
    pub(crate) fn soil_scratch(&self, byte: u8) -> Result<bool> {
        let (blocks, stream) = (&self.state.borrow().scratch, self.stream);
        let mut counters = vec![0; blocks.counters.as_ref().map_or(0, |block| block.bytes)];
        // SAFETY: the ranges are whole blocks, and the stream is synchronised before `counters` is used.
        unsafe {
            if let Some(block) = &blocks.bytes {
                stream.backend.fill(stream.raw, block.address, byte, block.bytes)?;
            }
            if let Some(block) = &blocks.counters {
                stream.backend.download(stream.raw, &mut counters, block.address)?;
            }
        }
        stream.synchronize()?;
        Ok(counters.iter().all(|&byte| byte == 0))
    }
}
