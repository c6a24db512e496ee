//! A setting that is an option, unless a tensor of one element takes its place. A captured graph
//! follows the tensor as it changes. `scalar.cuh` has the twins.

use std::ptr::with_exposed_provenance as pointer;

use crate::dispatch::{Inputs, Operands, Spec};
use crate::error::Result;
use crate::layout::DType;

/// Requires each of these inputs, if it was given, to have one element.
pub(crate) fn check(spec: &Spec, inputs: &Inputs<'_>, slots: &[usize]) -> Result<()> {
    slots.iter().try_for_each(|&slot| match inputs.get(slot) {
        Some(given) if given.len() != 1 => {
            Err(spec.wrong(spec.tensors[slot].name, "one element", given))
        }
        _ => Ok(()),
    })
}

/// An `f32`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Number {
    address: usize,
    absent: f32,
}

impl Number {
    pub(crate) fn new(operands: &Operands, slot: usize, absent: f32) -> Self {
        Self { address: operands.get(slot).map_or(0, |(address, _)| address), absent }
    }

    pub(crate) fn constant(value: f32) -> Self {
        Self { address: 0, absent: value }
    }

    /// # Safety
    ///
    /// The tensor, if there is one, must be in host memory.
    pub(crate) unsafe fn get(&self) -> f32 {
        // SAFETY: the caller vouches for the tensor.
        if self.address == 0 { self.absent } else { unsafe { *pointer(self.address) } }
    }
}

/// An integer of any index type, or the first of an array of them.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Integer {
    address: usize,
    absent: i64,
    size: u32,
    is_signed: u32,
}

impl Integer {
    pub(crate) fn new(operands: &Operands, slot: usize, absent: i64) -> Self {
        operands.get(slot).map_or(Self::constant(absent), |(address, layout)| {
            let (size, is_signed) = (layout.dtype().size() as u32, layout.dtype() != DType::U32);
            Self { address, absent, size, is_signed: is_signed.into() }
        })
    }

    pub(crate) fn constant(value: i64) -> Self {
        Self { address: 0, absent: value, size: 0, is_signed: 0 }
    }

    /// # Safety
    ///
    /// The tensor, if there is one, must be in host memory and have element `at`.
    #[inline(always)]
    pub(crate) unsafe fn get(&self, at: usize) -> i64 {
        let address = self.address + at * self.size as usize;
        // SAFETY: the caller vouches for the element, and the size tells the type.
        unsafe {
            match (self.size, self.is_signed) {
                (0, _) => self.absent,
                (4, 0) => pointer::<u32>(address).read().into(),
                (4, _) => pointer::<i32>(address).read().into(),
                _ => pointer::<i64>(address).read(),
            }
        }
    }

    /// Overwrites the first element with a value that its type holds.
    ///
    /// # Safety
    ///
    /// There must be a tensor, in host memory and writable.
    pub(crate) unsafe fn set(&self, value: i64) {
        // SAFETY: the caller vouches for the element. Both 32-bit types take the same bits.
        unsafe {
            match self.size {
                4 => pointer::<u32>(self.address).cast_mut().write(value as u32),
                _ => pointer::<i64>(self.address).cast_mut().write(value),
            }
        }
    }
}
