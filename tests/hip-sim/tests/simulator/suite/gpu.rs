//! A safe and short way to call the simulator's C interface.

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use lanefuse_hip_sim::api::*;
use lanefuse_hip_sim::{Architecture, Order};

use super::compilers;

pub(super) type Outcome<T = ()> = Result<T, String>;

pub(super) fn check(status: Status) -> Outcome {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: the simulator gives a C string that lasts until this thread's next error.
    Err(unsafe { CStr::from_ptr(hipGetErrorString(status)) }.to_string_lossy().into())
}

pub(super) fn answer<T>(call: impl FnOnce(Out<T>) -> Status) -> Outcome<T> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: a call that succeeds has written its result.
    check(call(&mut value)).map(|()| unsafe { value.assume_init() })
}

#[track_caller]
pub(super) fn assert_fails<T>(outcome: Outcome<T>, words: &str) {
    match outcome {
        Ok(_) => panic!("expected an error that says `{words}`"),
        Err(message) => assert!(message.contains(words), "`{message}` does not say `{words}`"),
    }
}

/// Words in device memory.
pub(super) struct Buffer {
    pub address: usize,
    words: usize,
}

impl Buffer {
    pub(super) fn unwritten(words: usize) -> Self {
        Self { address: answer(|address| hipMalloc(address, 4 * words)).unwrap(), words }
    }

    pub(super) fn from(words: &[u32]) -> Self {
        let buffer = Self::unwritten(words.len());
        // SAFETY: the slice has that many bytes.
        check(unsafe {
            hipMemcpyHtoDAsync(buffer.address, words.as_ptr().cast(), size_of_val(words), 0)
        })
        .unwrap();
        buffer
    }

    pub(super) fn read(&self) -> Vec<u32> {
        let mut words = vec![0; self.words];
        // SAFETY: the vector has that many bytes.
        check(unsafe {
            hipMemcpyDtoHAsync(words.as_mut_ptr().cast(), self.address, 4 * self.words, 0)
        })
        .unwrap();
        words
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        check(hipFree(self.address)).unwrap();
    }
}

/// One architecture, as two devices: one for each order.
pub(super) struct Gpu {
    pub architecture: Architecture,
    pub wave: usize,
    first_ordinal: usize,
}

impl Gpu {
    pub(super) fn new(architecture: Architecture, first_ordinal: usize) -> Self {
        Self { architecture, wave: architecture.wave, first_ordinal }
    }

    /// A kernel of a source that includes the lane header.
    pub(super) fn kernel(&self, source: &'static str, name: &str) -> Kernel {
        self.kernel_of(compilers::over_lane_header(source, self.architecture), name)
    }

    pub(super) fn kernel_of(&self, code: Vec<u8>, name: &str) -> Kernel {
        let (name, first_ordinal) = (CString::new(name).unwrap(), self.first_ordinal);
        Kernel { code, name, first_ordinal, blocks: 1, threads: 128, dynamic_lds_bytes: 0 }
    }
}

/// A kernel that takes a [`Params`], and the shape to launch it with.
pub(super) struct Kernel {
    code: Vec<u8>,
    name: CString,
    first_ordinal: usize,
    pub blocks: u32,
    pub threads: u32,
    pub dynamic_lds_bytes: u32,
}

#[repr(C)]
pub(super) struct Params {
    pub input: usize,
    pub output: usize,
    pub count: u32,
}

impl Kernel {
    pub(super) fn shaped(self, blocks: usize, threads: usize) -> Self {
        Self { blocks: blocks as u32, threads: threads as u32, ..self }
    }

    pub(super) fn with_dynamic_lds(self, bytes: usize) -> Self {
        Self { dynamic_lds_bytes: bytes as u32, ..self }
    }

    /// Makes the device with that order current, and loads the kernel on it.
    pub(super) fn load(&self, order: Order) -> Outcome<usize> {
        check(hipSetDevice((self.first_ordinal + usize::from(order == Order::Reverse)) as i32))?;
        // SAFETY: the code is a whole file, and the name is a C string.
        unsafe {
            let module = answer(|module| hipModuleLoadData(module, self.code.as_ptr().cast()))?;
            answer(|function| hipModuleGetFunction(function, module, self.name.as_ptr()))
        }
    }

    pub(super) fn launch(&self, function: usize, stream: usize, params: &Params) -> Outcome {
        let Self { blocks, threads, dynamic_lds_bytes: lds, .. } = *self;
        let list: &*const c_void = &ptr::from_ref(params).cast();
        // SAFETY: every test kernel takes these parameters, and its stray accesses fault.
        check(unsafe {
            hipModuleLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                lds,
                stream,
                list,
                ptr::null(),
            )
        })
    }

    /// Gives the kernel `input` and a copy of `output`, and returns that copy.
    pub(super) fn try_run(&self, order: Order, input: &[u32], output: &[u32]) -> Outcome<Vec<u32>> {
        let count = input.len() as u32;
        let (input, output) = (Buffer::from(input), Buffer::from(output));
        let params = Params { input: input.address, output: output.address, count };
        self.launch(self.load(order)?, 0, &params)?;
        Ok(output.read())
    }

    /// Runs in both orders, which must agree, on `outputs` words of zero.
    #[track_caller]
    pub(super) fn run(&self, input: &[u32], outputs: usize) -> Vec<u32> {
        let [forward, reverse] = [Order::Forward, Order::Reverse]
            .map(|order| self.try_run(order, input, &vec![0; outputs]).unwrap());
        assert_eq!(forward, reverse, "the two orders disagree");
        forward
    }
}
