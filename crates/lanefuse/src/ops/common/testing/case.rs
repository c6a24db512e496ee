//! One problem to check or to time.

use super::{HostTensor, Rng};
use crate::dispatch::{OptionSpec, Spec, Value};
use crate::ops::common::weights::WeightFormat;

/// How much a case costs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Size {
    /// Quick enough for an emulator or a sanitizer.
    Small,
    /// As in real models.
    Real,
    /// Gigabytes, for the limits of 32-bit offsets and of launches; or minutes of work for a CPU.
    Huge,
}

type MakeInputs = dyn Fn(&mut Rng) -> Vec<Option<HostTensor>> + Send + Sync;

/// How a large problem is made on the device out of a small one. Its outputs then repeat too.
#[derive(Clone, Copy)]
pub(crate) struct Repetition {
    /// The inputs that repeat on their first axis.
    pub(crate) slots: &'static [usize],
    /// That axis in the small problem, and in the large one, which may end with a part of it.
    pub(crate) distinct: usize,
    pub(crate) rows: usize,
}

/// Options, and a recipe for inputs.
pub struct Case {
    /// Unique within the op. It also seeds the data.
    pub name: String,
    /// How much it costs.
    pub size: Size,
    options: Vec<(&'static str, Value)>,
    make_inputs: Box<MakeInputs>,
    /// Inputs that are never moved to odd addresses.
    pub(crate) aligned: &'static [usize],
    /// Matrices of this format that are packed for the device once the reference is known. They stay
    /// aligned too.
    pub(crate) packed: Option<(WeightFormat, &'static [usize])>,
    pub(crate) repetition: Option<Repetition>,
    /// An optional output that is not asked for.
    pub(crate) omitted: Option<usize>,
    /// A tensor that the floor does not count, since another design could do without it.
    pub(crate) avoidable: Option<usize>,
    /// The bytes that the floor counts as read and as written, if not those of whole tensors.
    pub(crate) traffic: Option<[usize; 2]>,
    /// The multiplications and additions in its matrix products, which a GPU's floor counts too.
    pub(crate) operations: usize,
    /// Whether it is timed with each output in the place of the first input that it may replace.
    pub(crate) is_in_place: bool,
    /// The elements before and after each row when it is timed.
    pub(crate) margins: [usize; 2],
    /// Whether equal calls must give equal bits.
    pub(crate) is_repeatable: bool,
}

impl Case {
    /// `make_inputs` gives the inputs by slot.
    pub fn new<T: Into<Option<HostTensor>>, const N: usize>(
        name: impl Into<String>,
        make_inputs: impl Fn(&mut Rng) -> [T; N] + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            size: Size::Small,
            options: Vec::new(),
            make_inputs: Box::new(move |rng| make_inputs(rng).map(Into::into).into()),
            aligned: &[],
            packed: None,
            repetition: None,
            omitted: None,
            avoidable: None,
            traffic: None,
            operations: 0,
            is_in_place: false,
            margins: [0; 2],
            is_repeatable: true,
        }
    }

    /// Sets an option.
    pub fn with(mut self, option: &'static str, value: impl Into<Value>) -> Self {
        self.options.push((option, value.into()));
        self
    }

    /// Makes other inputs out of this case's.
    pub(crate) fn with_inputs(
        self,
        change: impl Fn(Vec<Option<HostTensor>>, &mut Rng) -> Vec<Option<HostTensor>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let before = self.make_inputs;
        Self { make_inputs: Box::new(move |rng| change(before(rng), rng)), ..self }
    }

    pub(crate) fn aligning(self, aligned: &'static [usize]) -> Self {
        Self { aligned, ..self }
    }

    /// Gives the op these matrices as a `PackedWeight` holds them. Floats keep their layout.
    pub(crate) fn packing(self, format: WeightFormat, slots: &'static [usize]) -> Self {
        Self { packed: format.has_blocks().then_some((format, slots)), ..self }
            .with(OptionSpec::PACKED, true)
            .tagged("packed")
    }

    pub(crate) fn stays_aligned(&self, slot: usize) -> bool {
        self.aligned.contains(&slot) || self.packed.is_some_and(|(_, slots)| slots.contains(&slot))
    }

    pub(crate) fn sized(self, size: Size) -> Self {
        Self { size, ..self }
    }

    /// Repeats the first `distinct` rows of these inputs, which is all that they have, if `rows` is more.
    pub(crate) fn repeating(self, slots: &'static [usize], distinct: usize, rows: usize) -> Self {
        Self {
            repetition: (rows > distinct).then_some(Repetition { slots, distinct, rows }),
            ..self
        }
    }

    /// How many rows of this length the reference is quick on.
    pub(crate) fn distinct_rows(row_len: usize) -> usize {
        ((1 << 16) / row_len.max(1)).clamp(1, 256)
    }

    pub(crate) fn without(self, slot: usize) -> Self {
        Self { omitted: Some(slot), ..self }
    }

    pub(crate) fn avoidable(self, slot: usize) -> Self {
        Self { avoidable: Some(slot), ..self }
    }

    /// For an op that touches only a part of its tensors.
    pub(crate) fn moving(self, read: usize, written: usize) -> Self {
        Self { traffic: Some([read, written]), ..self }
    }

    /// For products of 16-bit values.
    pub(crate) fn multiplying(self, operations: usize) -> Self {
        Self { operations, ..self }
    }

    pub(crate) fn in_place(self) -> Self {
        Self { is_in_place: true, ..self }
    }

    /// With gaps between the rows, which stay aligned if they were.
    pub(crate) fn strided(self) -> Self {
        Self { margins: [0, 16], ..self }.tagged("strided")
    }

    /// With rows that start at every alignment in turn.
    pub(crate) fn misaligned(self) -> Self {
        Self { margins: [1, 0], ..self }.tagged("misaligned")
    }

    /// For the options under which an op leaves the order of its outputs open.
    pub(crate) fn unordered(self) -> Self {
        Self { is_repeatable: false, ..self }
    }

    /// Adds words to the name.
    pub(crate) fn tagged(self, tag: &str) -> Self {
        Self { name: format!("{} {tag}", self.name).trim_end().into(), ..self }
    }

    /// A value for each of the op's options.
    pub fn options(&self, spec: &Spec) -> Vec<Value> {
        let is_declared = |name| spec.options.iter().any(|option| option.name == name);
        assert!(self.options.iter().all(|&(name, _)| is_declared(name)), "in case {}", self.name);
        let set = |name| self.options.iter().rfind(|it| it.0 == name).map(|it| it.1);
        let values = spec.options.iter().map(|option| set(option.name).or(option.default));
        values.map(|value| value.unwrap_or(Value::Unset)).collect()
    }

    /// The same inputs each time, before any repetition.
    pub fn inputs(&self) -> Vec<Option<HostTensor>> {
        let seed = self.name.bytes().fold(0, |seed, byte| Rng::new(seed ^ u64::from(byte)).bits());
        (self.make_inputs)(&mut Rng::new(seed))
    }
}
