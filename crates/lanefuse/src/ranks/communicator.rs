//! Collectives on tensors.

use std::fmt;
use std::marker::PhantomData;

use crate::backend::BackendKind;
use crate::backend::collective::mpi::Mpi;
use crate::backend::collective::{Collective, Member, Pattern, Reduction, Transport};
use crate::error::{Error, Result};
use crate::layout::DType;
use crate::tensor::{Device, Turn, View, ViewMut};

/// Connects one [`Device`] of each rank. [`Launch::connect`](crate::Launch::connect) makes one.
///
/// All ranks must call the same collectives in the same order, on tensors of the same type and
/// shape. Each works in place on a contiguous tensor, and takes its turn in the device's stream as
/// an op does, but cannot be captured in a graph. A rank's *shard* is its
/// [`shard_range`](crate::shard_range) of the first axis, which need not divide evenly.
///
/// If a rank dies or hangs, the others fail once their [timeout](crate::Launch::timeout) has passed,
/// and so do all their later calls. On a GPU the collective was only queued by then, and is cut
/// short. So call [`synchronize`](Self::synchronize) before trusting what was read back. Even then, a
/// rank that comes after another has given up may get stale data with no error, until its next collective.
pub struct Communicator {
    device: Device,
    member: Member,
    /// `None` for a single rank without a library.
    transport: Option<Box<dyn Transport>>,
    /// What brought GPUs together. mpirun expects it to be ended properly.
    usher: Option<Mpi>,
}

/// Starts collectives that run beside the device's later work. See [`Communicator::overlap`].
pub struct Collectives<'c, 'a> {
    communicator: &'c mut Communicator,
    /// Invariant, so that no view's borrow can end before the collectives do.
    borrowed: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl Communicator {
    pub(super) fn new(
        device: &Device,
        member: Member,
        transport: Option<Box<dyn Transport>>,
        usher: Option<Mpi>,
    ) -> Self {
        Self { device: device.clone(), member, transport, usher }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.member.rank
    }

    /// How many processes there are.
    pub fn ranks(&self) -> usize {
        self.member.ranks
    }

    /// The device that its tensors must be on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Gives every rank the same combination of all ranks' elements. FP8 cannot be combined.
    pub fn all_reduce<'a>(&mut self, tensor: impl Into<ViewMut<'a>>, by: Reduction) -> Result<()> {
        self.overlap(|it| it.all_reduce(tensor, by))
    }

    /// The same for each rank's shard alone. What the rest of its tensor then holds is open.
    pub fn reduce_scatter<'a>(
        &mut self,
        tensor: impl Into<ViewMut<'a>>,
        by: Reduction,
    ) -> Result<()> {
        self.overlap(|it| it.reduce_scatter(tensor, by))
    }

    /// Gives every rank each rank's shard.
    pub fn all_gather<'a>(&mut self, tensor: impl Into<ViewMut<'a>>) -> Result<()> {
        self.overlap(|it| it.all_gather(tensor))
    }

    /// Gives every rank the elements of rank `root`.
    pub fn broadcast<'a>(&mut self, tensor: impl Into<ViewMut<'a>>, root: usize) -> Result<()> {
        self.overlap(|it| it.broadcast(tensor, root))
    }

    /// Runs `work`, whose collectives each come after the ops before it, and run beside those after
    /// it. What follows `work` comes after all of them. Other threads' ops on the device wait.
    ///
    /// A collective keeps its view until then. A [`Graph`](crate::Graph) that is replayed meanwhile
    /// must leave those elements alone, or their values are arbitrary. On the CPU, a collective on
    /// a tensor that any graph holds is finished before the next op begins.
    ///
    /// ```
    /// use lanefuse::{DType, Fill, Launch, Reduction, Tensor};
    ///
    /// let launch = Launch::new(0, 1)?;
    /// let device = launch.device()?;
    /// let mut ranks = launch.connect(&device)?;
    /// let mut gradients = Tensor::zeros(&device, DType::F32, [4])?;
    /// ranks.overlap(|collectives| {
    ///     for mut bucket in gradients.view_mut().split_mut(0, [3, 1])? {
    ///         Fill::new(1.0).run_in_place(&mut bucket)?;
    ///         collectives.all_reduce(bucket, Reduction::Sum)?;
    ///     }
    ///     Ok(())
    /// })?;
    /// assert_eq!(gradients.to_vec::<f32>()?, [1.0; 4]);
    /// # Ok::<(), lanefuse::Error>(())
    /// ```
    ///
    /// ```compile_fail
    /// # fn f(ranks: &mut lanefuse::Communicator, device: &lanefuse::Device) -> lanefuse::Result<()> {
    /// ranks.overlap(|collectives| {
    ///     let mut short_lived = lanefuse::Tensor::zeros(device, lanefuse::DType::F32, [4])?;
    ///     collectives.all_gather(&mut short_lived)
    /// })
    /// # }
    /// ```
    pub fn overlap<'a, R>(
        &mut self,
        work: impl FnOnce(&mut Collectives<'_, 'a>) -> Result<R>,
    ) -> Result<R> {
        /// Joins, also if `work` panics.
        struct Scope<'c, 'a>(Collectives<'c, 'a>, &'c Turn<'c>, &'c mut Result<()>);
        impl Drop for Scope<'_, '_> {
            fn drop(&mut self) {
                *self.2 = self.0.communicator.join(self.1);
            }
        }

        let (device, mut joined) = (self.device.clone(), Ok(()));
        let turn = device.turn();
        refuse_in_capture(&turn)?;
        let collectives = Collectives { communicator: self, borrowed: PhantomData };
        let outcome = work(&mut Scope(collectives, &turn, &mut joined).0)?;
        joined.map(|()| outcome)
    }

    /// Blocks until the device's work is done, and tells whether a collective has failed.
    pub fn synchronize(&self) -> Result<()> {
        let waited = self.device.synchronize();
        self.transport.iter().try_for_each(|it| it.check()).and(waited)
    }

    /// Waits for the collectives, and takes leave of the others, who must call it too.
    ///
    /// A communicator that is just dropped waits for nobody, as suits a rank that has failed: it cuts
    /// its collectives short, and mpirun takes the process's end for a fault. MPI cannot start twice
    /// in a process, unless the program itself starts and ends it, with `MPI_THREAD_MULTIPLE`.
    pub fn close(self) -> Result<()> {
        self.transport.map_or(Ok(()), Transport::close)?;
        self.usher.map_or(Ok(()), |mpi| Box::new(mpi).close())
    }

    fn join(&mut self, turn: &Turn) -> Result<()> {
        // SAFETY: the stream is live.
        self.transport.iter_mut().try_for_each(|it| unsafe { it.join(turn.raw_stream()) })
    }
}

impl<'a> Collectives<'_, 'a> {
    /// See [`Communicator::all_reduce`].
    pub fn all_reduce(&mut self, tensor: impl Into<ViewMut<'a>>, by: Reduction) -> Result<()> {
        self.start("all_reduce", tensor.into(), Pattern::AllReduce(by))
    }

    /// See [`Communicator::reduce_scatter`].
    pub fn reduce_scatter(&mut self, tensor: impl Into<ViewMut<'a>>, by: Reduction) -> Result<()> {
        self.start("reduce_scatter", tensor.into(), Pattern::ReduceScatter(by))
    }

    /// See [`Communicator::all_gather`].
    pub fn all_gather(&mut self, tensor: impl Into<ViewMut<'a>>) -> Result<()> {
        self.start("all_gather", tensor.into(), Pattern::AllGather)
    }

    /// See [`Communicator::broadcast`].
    pub fn broadcast(&mut self, tensor: impl Into<ViewMut<'a>>, root: usize) -> Result<()> {
        let ranks = self.communicator.ranks();
        if root >= ranks {
            return Err(Error::argument("broadcast", "root", format!("less than {ranks}"), root));
        }
        self.start("broadcast", tensor.into(), Pattern::Broadcast { root })
    }

    fn start(
        &mut self,
        name: &'static str,
        ViewMut(view): ViewMut,
        pattern: Pattern,
    ) -> Result<()> {
        let Communicator { device, transport, .. } = &mut *self.communicator;
        let collective = describe(name, device, &view, pattern)?;
        let turn = device.turn();
        refuse_in_capture(&turn)?;
        let Some(transport) = transport else { return Ok(()) };
        if view.layout.is_empty() {
            return transport.check();
        }
        // SAFETY: the view stays borrowed until `overlap` has joined. Only a graph can still reach
        // the memory, and where that would be a race between the host's threads, we wait at once.
        unsafe {
            transport.start(turn.raw_stream(), collective)?;
            let may_race = device.kind() == BackendKind::Cpu && view.owner.may_be_in_a_graph();
            if may_race { transport.join(turn.raw_stream()) } else { Ok(()) }
        }
    }
}

fn describe(
    name: &'static str,
    device: &Device,
    view: &View,
    pattern: Pattern,
) -> Result<Collective> {
    let wrong =
        |expected: String| Err(Error::argument(name, "tensor", expected, format!("{view:?}")));
    let (dtype, first_axis) = (view.dtype(), view.shape().first().copied());
    let combines = matches!(pattern, Pattern::AllReduce(_) | Pattern::ReduceScatter(_));
    if view.device != device {
        return wrong(format!("one on the communicator's stream of {device}"));
    } else if !view.layout.is_contiguous() {
        return wrong("a contiguous one".into());
    } else if combines && DType::FP8.contains(&dtype) {
        return wrong("a type other than FP8".into());
    }
    let rows = first_axis.unwrap_or(1);
    let row_len = view.layout.len() / rows.max(1);
    let (dtype, row_len) =
        if combines { (dtype, row_len) } else { (DType::U8, row_len * dtype.size()) };
    Ok(Collective { pattern, address: view.address, dtype, rows, row_len })
}

fn refuse_in_capture(turn: &Turn) -> Result<()> {
    turn.refuse_in_capture("run a collective", "call it between the replays of graphs")
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {} on {})", self.rank(), self.ranks(), self.device)
    }
}

impl fmt::Debug for Collectives<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Collectives({:?})", self.communicator)
    }
}
