//! Stacks, and the switch between them.

use std::arch::asm;

use crate::error::Result;
use crate::pages::{PAGE, Reservation};

/// Twice the private memory that hardware gives a thread.
const STACK_BYTES: usize = 256 << 10;
const STRIDE: usize = STACK_BYTES + PAGE;
const CACHE_LINE: usize = 64;

/// Code that is not running: the top of its stack, which holds the address to go on from.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Fiber(pub *mut usize);

/// Stacks with a guard page below each.
pub(super) struct Stacks(Reservation);

impl Stacks {
    pub(super) fn new(count: usize) -> Result<Self> {
        let mut space = Reservation::new(count * STRIDE)?;
        for end in (1..=count).map(|stack| stack * STRIDE) {
            space.open(space.start() + end - STACK_BYTES..space.start() + end)?;
        }
        Ok(Self(space))
    }

    /// A fiber that will enter `main` on stack `index`, in place of any that was there.
    pub(super) fn fiber(&mut self, index: usize, main: extern "C" fn() -> !) -> Fiber {
        // Tops at one offset in their pages would all compete for the same sets of the cache.
        let stagger = index * 5 * CACHE_LINE % PAGE;
        let top = (self.0.start() + (index + 1) * STRIDE - stagger) as *mut usize;
        // SAFETY: both words are within the stack. `main` finds the upper one where its return
        // address would be, so the stack is aligned as after a call.
        unsafe {
            top.sub(2).cast::<[usize; 2]>().write([main as usize, 0]);
            Fiber(top.sub(2))
        }
    }
}

/// Saves the running code in `from` and goes on with `to`.
///
/// # Safety
/// `from` must be writable, and `to` must not have run since it was made or saved.
#[inline(always)]
pub(super) unsafe fn switch(from: *mut Fiber, to: Fiber) {
    // SAFETY: rbp and rbx are kept on the stack, and all other registers are declared lost. It
    // jumps rather than returns, since the CPU would mispredict every such return.
    unsafe {
        asm!(
            "push rbp",
            "push rbx",
            "lea rax, [rip + 2f]",
            "push rax",
            "mov [rdi], rsp",
            "mov rsp, rsi",
            "pop rax",
            "jmp rax",
            "2:",
            "pop rbx",
            "pop rbp",
            in("rdi") from,
            in("rsi") to.0,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
}
