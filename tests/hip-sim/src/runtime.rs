//! All that the stand-in holds, behind one lock.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::device::{self, Device};
use crate::error::{Code, Error, Result, ensure};
use crate::execute::Machine;
use crate::memory::Memory;
use crate::module::Module;
use crate::stream::{Command, Event, Graph, Stream};

static RUNTIME: OnceLock<Result<Mutex<Runtime>>> = OnceLock::new();

thread_local! {
    pub(crate) static CURRENT_DEVICE: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct Runtime {
    pub devices: Vec<Device>,
    pub memory: Memory,
    pub pools: Handles<()>,
    pub modules: Handles<Module>,
    pub functions: Handles<Function>,
    pub streams: Handles<Stream>,
    pub events: Handles<Event>,
    pub graphs: Handles<Graph>,
    pub executable_graphs: Handles<Graph>,
    machine: Machine,
}

#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub module: usize,
    pub kernel: usize,
}

/// Simulates these devices instead of those that the environment names.
///
/// # Panics
/// If the simulator has started already.
pub fn install_devices(devices: Vec<Device>) {
    let installed = RUNTIME.set(Runtime::new(devices).map(Mutex::new));
    assert!(installed.is_ok(), "devices must be installed before the first HIP call");
}

impl Runtime {
    fn new(devices: Vec<Device>) -> Result<Self> {
        ensure!(!devices.is_empty(), NoDevice, "LANEFUSE_SIM_ARCH names no device");
        Ok(Self {
            devices,
            memory: Memory::new()?,
            pools: Handles::new("memory pool"),
            modules: Handles::new("module"),
            functions: Handles::new("function"),
            streams: Handles::new("stream"),
            events: Handles::new("event"),
            graphs: Handles::new("graph"),
            executable_graphs: Handles::new("executable graph"),
            machine: Machine::new()?,
        })
    }

    pub(crate) fn with(action: impl FnOnce(&mut Self) -> Result) -> Result {
        let start = || Self::new(device::from_environment()?).map(Mutex::new);
        let runtime = RUNTIME.get_or_init(start).as_ref().map_err(Error::clone)?;
        action(&mut runtime.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn device(&self, ordinal: i32) -> Result<Device> {
        let found = usize::try_from(ordinal).ok().and_then(|index| self.devices.get(index));
        found.copied().ok_or_else(|| Code::InvalidDevice.because(format!("no device {ordinal}")))
    }

    /// Finds a stream. The null handle is the current device's default stream.
    pub(crate) fn stream(&mut self, handle: usize) -> Result<&mut Stream> {
        if handle == 0 {
            self.streams.live.insert(0, Stream { device: CURRENT_DEVICE.get(), capture: None });
        }
        self.streams.get_mut(handle)
    }

    pub(crate) fn submit(&mut self, stream: usize, command: Command) -> Result {
        let stream = self.stream(stream)?;
        let device = stream.device;
        match &mut stream.capture {
            Some(capture) => capture.commands.push(command),
            None => self.run(device, &command)?,
        }
        Ok(())
    }

    fn run(&mut self, device: usize, command: &Command) -> Result {
        match *command {
            Command::Launch { function, grid, ref arguments } => {
                let Function { module, kernel } = *self.functions.get(function)?;
                let module = self.modules.get(module)?;
                ensure!(module.device == device, InvalidDevice, "the kernel is another device's");
                let (kernel, order) = (module.host_kernel(kernel)?, self.devices[device].order);
                self.machine.launch(kernel, grid, arguments, order, &self.memory)?;
            }
            Command::Copy { to, from, bytes } => {
                ensure!(to.abs_diff(from) >= bytes, InvalidValue, "a copy overlaps itself");
                let (to, from) = (self.memory.span(to, bytes)?, self.memory.span(from, bytes)?);
                // SAFETY: both spans are live device memory, and they are disjoint.
                unsafe { to.copy_from_nonoverlapping(from, bytes) };
            }
            Command::Fill { to, value, bytes } => {
                let to = self.memory.span(to, bytes)?;
                // SAFETY: the span is live device memory.
                unsafe { to.write_bytes(value, bytes) };
            }
        }
        Ok(())
    }
}

/// Objects that the caller knows by number. No number is used twice, so a stale one is an error.
pub(crate) struct Handles<T> {
    kind: &'static str,
    live: HashMap<usize, T>,
}

impl<T> Handles<T> {
    fn new(kind: &'static str) -> Self {
        Self { kind, live: HashMap::new() }
    }

    pub(crate) fn add(&mut self, object: T) -> usize {
        // HIP gives the smallest stream handles meanings of their own.
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = NEXT.fetch_add(1, Ordering::Relaxed);
        self.live.insert(handle, object);
        handle
    }

    pub(crate) fn get(&self, handle: usize) -> Result<&T> {
        self.live.get(&handle).ok_or_else(|| stale(self.kind))
    }

    pub(crate) fn get_mut(&mut self, handle: usize) -> Result<&mut T> {
        self.live.get_mut(&handle).ok_or_else(|| stale(self.kind))
    }

    pub(crate) fn remove(&mut self, handle: usize) -> Result {
        self.live.remove(&handle).map(drop).ok_or_else(|| stale(self.kind))
    }
}

fn stale(kind: &str) -> Error {
    Code::InvalidHandle.because(format!("the {kind} was destroyed, or never existed"))
}
