//! The cards that can be simulated.

use std::env;

use crate::error::{Code, Result};

pub(crate) const MAX_BLOCK_THREADS: usize = 1024;
pub(crate) const MAX_WAVE: usize = 64;
pub(crate) const MAX_LDS_BYTES: usize = 160 << 10;
/// Few, so that grids sized by the device stay small and their loops turn more than once.
pub(crate) const MULTIPROCESSORS: usize = 4;

/// What sets one kind of card apart.
#[derive(Clone, Copy, Debug)]
pub struct Architecture {
    /// The name that the runtime reports, with its target features.
    pub target: &'static str,
    /// Lanes in a wave.
    pub wave: usize,
    /// The most shared memory that a block may use.
    pub lds_bytes: usize,
}

const ARCHITECTURES: &[Architecture] = &[
    // The oldest, which has no instruction for byte dot products.
    Architecture { target: "gfx900:xnack-", wave: 64, lds_bytes: 64 << 10 },
    Architecture { target: "gfx90a:sramecc+:xnack-", wave: 64, lds_bytes: 64 << 10 },
    Architecture { target: "gfx942:sramecc+:xnack-", wave: 64, lds_bytes: 64 << 10 },
    Architecture { target: "gfx950:sramecc+:xnack-", wave: 64, lds_bytes: MAX_LDS_BYTES },
    Architecture { target: "gfx1100", wave: 32, lds_bytes: 64 << 10 },
    Architecture { target: "gfx1201", wave: 32, lds_bytes: 64 << 10 },
    // No compiler knows this one. It stands for a card that is newer than the installed ROCm.
    Architecture { target: "gfx1999", wave: 32, lds_bytes: 64 << 10 },
];

impl Architecture {
    /// Looks up a name such as `gfx942`.
    pub fn named(name: &str) -> Option<Self> {
        ARCHITECTURES.iter().copied().find(|known| known.name() == name)
    }

    /// The name without target features.
    pub fn name(&self) -> &'static str {
        processor(self.target)
    }
}

/// A target without its features: `gfx942` of `gfx942:xnack-`.
pub(crate) fn processor(target: &str) -> &str {
    target.split_once(':').map_or(target, |(processor, _)| processor)
}

/// The order in which blocks, waves and lanes take their turns. A race may show in only one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// Lowest first.
    Forward,
    /// Highest first.
    Reverse,
}

impl Order {
    /// The numbers below `count`, in this order.
    pub(crate) fn of(self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).map(move |turn| match self {
            Order::Forward => turn,
            Order::Reverse => count - 1 - turn,
        })
    }
}

/// One simulated card.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// What it claims to be.
    pub architecture: Architecture,
    /// How it schedules threads.
    pub order: Order,
}

pub(crate) fn from_environment() -> Result<Vec<Device>> {
    let order = match env::var("LANEFUSE_SIM_ORDER").as_deref() {
        Ok("forward") | Err(_) => Order::Forward,
        Ok("reverse") => Order::Reverse,
        Ok(other) => {
            let message = format!("LANEFUSE_SIM_ORDER is `{other}`: use `forward` or `reverse`");
            return Err(Code::InvalidValue.because(message));
        }
    };
    let device = |name: &str| match Architecture::named(name) {
        Some(architecture) => Ok(Device { architecture, order }),
        None => {
            let known: Vec<_> = ARCHITECTURES.iter().map(Architecture::name).collect();
            let message = format!("LANEFUSE_SIM_ARCH names `{name}`: use {}", known.join(", "));
            Err(Code::InvalidValue.because(message))
        }
    };
    let names = env::var("LANEFUSE_SIM_ARCH").unwrap_or_else(|_| "gfx942".into());
    names.split_terminator(',').map(device).collect()
}
