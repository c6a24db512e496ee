//! A user's own kernel over the lane header.

mod argument;
mod declaration;

use std::sync::Arc;

use parking_lot::Mutex;

pub use argument::KernelArg;

use crate::backend::gpu::{Grid, Kernel, MAX_BLOCKS};
use crate::error::{Error, Result};
use crate::tensor::Device;

const MAX_ARGUMENTS: usize = 64;
const MAX_THREADS: u32 = 1024;
/// Whole waves on any GPU.
const THREAD_MULTIPLE: u32 = 64;

/// A device function of your own, which runs on a GPU of either vendor.
///
/// Its source may use the names of the lane header, which `docs/kernels.md` lists. It is compiled
/// for each list of argument types that it meets, and is cached on disk as the library's kernels are.
///
/// ```
/// use lanefuse::{BackendKind, CustomKernel, Device, Tensor};
///
/// let source = "
///     template <class T>
///     LF_DEVICE void square(T* x, u32 len) {
///         const u32 at = block_index() * 256 + thread_index();
///         if (at < len) x[at] = from_f32<T>(to_f32(x[at]) * to_f32(x[at]));
///     }";
/// let square = CustomKernel::new(source, "square", 256);
/// let device = Device::auto()?;
/// if device.kind() != BackendKind::Cpu {
///     let mut x = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0], [3])?;
///     // SAFETY: the kernel stays within the three elements.
///     unsafe { square.launch(&device, 1, &[(&mut x).into(), 3u32.into()]) }?;
///     assert_eq!(x.to_vec::<f32>()?, [1.0, 4.0, 9.0]);
/// }
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct CustomKernel(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    source: String,
    function: String,
    threads: u32,
    /// By the types of their arguments.
    instances: Mutex<Vec<(Vec<argument::Type>, &'static Kernel)>>,
}

impl CustomKernel {
    /// `function` names one in `source`, with any template arguments that its parameters do not
    /// tell. A block has so many `threads`: a multiple of 64, up to 1024.
    pub fn new(source: impl Into<String>, function: impl Into<String>, threads: u32) -> Self {
        let (source, function) = (source.into(), function.into());
        Self(Arc::new(Shared { source, function, threads, instances: Mutex::default() }))
    }

    /// Queues up to 2²¹ `blocks`, each thread of which calls the function with up to 64 `args`.
    ///
    /// The first call with these types compiles it, even with no blocks. Later ones allocate
    /// nothing, and can be [captured](Device::capture).
    ///
    /// # Safety
    ///
    /// The function must reach no memory but the elements of its views, write only those of a
    /// [`ViewMut`](crate::ViewMut), and be free of data races.
    pub unsafe fn launch(
        &self,
        device: &Device,
        blocks: usize,
        args: &[KernelArg<'_>],
    ) -> Result<()> {
        let Some(gpu) = device.backend().gpu() else {
            return Err(wrong("device", "a GPU", device));
        };
        self.check(device, blocks, args)?;
        let function = gpu.function(self.instance(args))?;
        if blocks == 0 {
            return Ok(());
        }
        let turn = device.turn();
        args.iter()
            .filter_map(KernelArg::view)
            .try_for_each(|it| turn.keep_for_replay(it.owner))?;
        let words: [u64; MAX_ARGUMENTS] =
            std::array::from_fn(|at| args.get(at).map_or(0, KernelArg::word));
        let grid = Grid {
            blocks: blocks as u32,
            threads: self.0.threads,
            dynamic_shared: 0,
            starts_early: false,
        };
        // SAFETY: the kernel's argument is a word for each of these, and the caller vouches for its code.
        unsafe { gpu.launch(turn.raw_stream(), function, grid, words.as_ptr().cast()) }
    }

    fn check(&self, device: &Device, blocks: usize, args: &[KernelArg<'_>]) -> Result<()> {
        let threads = self.0.threads;
        if !(1..=MAX_THREADS).contains(&threads) || !threads.is_multiple_of(THREAD_MULTIPLE) {
            Err(wrong(
                "threads",
                format!("a multiple of {THREAD_MULTIPLE} up to {MAX_THREADS}"),
                threads,
            ))
        } else if blocks > MAX_BLOCKS {
            Err(wrong("blocks", format!("at most {MAX_BLOCKS}"), blocks))
        } else if args.len() > MAX_ARGUMENTS {
            Err(wrong("args", format!("at most {MAX_ARGUMENTS}"), args.len()))
        } else if let Some(stray) =
            args.iter().filter_map(KernelArg::view).find(|it| it.device != device)
        {
            Err(wrong(
                "args",
                format!("tensors on {device:?}"),
                format!("one on {:?}", stray.device),
            ))
        } else {
            Ok(())
        }
    }

    fn instance(&self, args: &[KernelArg<'_>]) -> &'static Kernel {
        let (Shared { source, function, threads, instances }, types) =
            (&*self.0, || args.iter().map(KernelArg::cpp_type));
        let mut instances = instances.lock();
        if let Some(known) = instances.iter().find(|it| it.0.iter().copied().eq(types())) {
            return known.1;
        }
        let types: Vec<_> = types().collect();
        let kernel = declaration::of(source, function, *threads, &types);
        instances.push((types, kernel));
        kernel
    }
}

fn wrong(argument: &'static str, expected: impl ToString, given: impl ToString) -> Error {
    Error::argument("CustomKernel", argument, expected, given)
}
