//! Turns a signal raised by a kernel into trouble, so that the launch fails and the process lives.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{mem, ptr};

use super::fiber::Fiber;
use super::round::{ROUND, Trouble};

const SIGNALS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

static EARLIER_ACTIONS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();
/// The host thread that is running a launch, or zero.
static LAUNCHER: AtomicU64 = AtomicU64::new(0);

pub(super) fn install_handler() {
    EARLIER_ACTIONS.get_or_init(|| {
        // SAFETY: zero is a valid `sigaction`, and `handle` has the form that SA_SIGINFO asks for.
        SIGNALS.map(|signal| unsafe {
            let [mut ours, mut earlier]: [libc::sigaction; 2] = mem::zeroed();
            ours.sa_sigaction = handle as *const () as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(signal, &ours, &mut earlier);
            earlier
        })
    });
}

/// While it lives, signals on this host thread may be a kernel's.
pub(super) struct Watch;

impl Watch {
    pub(super) fn this_thread() -> Self {
        LAUNCHER.store(host_thread(), Ordering::Relaxed);
        Self
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        LAUNCHER.store(0, Ordering::Relaxed);
    }
}

fn host_thread() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

extern "C" fn handle(signal: c_int, info: &libc::siginfo_t, context: *mut c_void) {
    // SAFETY: these signals carry an address.
    let trouble = Trouble::Signal { signal, address: unsafe { info.si_addr() } as usize };
    let is_launching = LAUNCHER.load(Ordering::Relaxed) == host_thread();
    let Some(Fiber(scheduler)) = is_launching.then(|| ROUND.abandon(trouble)).flatten() else {
        return step_aside(signal);
    };
    // SAFETY: `context` is the interrupted thread's. Giving it the scheduler's stack and the
    // address on top of that is what `switch` does.
    unsafe {
        let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        registers[libc::REG_RIP as usize] = scheduler.read() as i64;
        registers[libc::REG_RSP as usize] = scheduler.add(1) as i64;
    }
}

/// Puts the earlier handler back. The instruction then faults again, and that handler sees it.
fn step_aside(signal: c_int) {
    let earlier = SIGNALS.iter().zip(EARLIER_ACTIONS.get().into_iter().flatten());
    for (_, action) in earlier.filter(|(handled, _)| **handled == signal) {
        // SAFETY: the system gave us this action.
        unsafe { libc::sigaction(signal, action, ptr::null_mut()) };
    }
}
