//! What an op takes, as data.

use std::fmt;

use crate::error::Error;
use crate::layout::DType;

/// An op's name, tensors and options.
#[derive(Debug)]
pub struct Spec {
    /// In snake case.
    pub name: &'static str,
    /// One line.
    pub about: &'static str,
    /// Inputs first, and the first of all is required. A tensor's place in this list is its slot.
    pub tensors: &'static [TensorSpec],
    /// The options.
    pub options: &'static [OptionSpec],
}

impl Spec {
    /// The error for a tensor or an option of this op.
    pub(crate) fn wrong(
        &self,
        argument: &'static str,
        expected: impl ToString,
        given: impl ToString,
    ) -> Error {
        Error::argument(self.name, argument, expected, given)
    }
}

/// Whether an op reads a tensor or writes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Read.
    In,
    /// Overwritten.
    Out,
}

/// One tensor of an op.
#[derive(Debug, Clone, Copy)]
pub struct TensorSpec {
    /// In snake case.
    pub name: &'static str,
    /// Whether it is read or written.
    pub role: Role,
    /// It may be left out. An output that is left out is not computed.
    pub optional: bool,
    /// An optional output that a caller who says nothing does not get.
    pub is_on_request: bool,
    /// The types that it may have.
    pub types: &'static [DType],
    /// Its shape, for people: `[..., V]`.
    pub axes: &'static str,
    /// One line.
    pub about: &'static str,
    /// The slots of inputs that this output may be, element for element: the in-place forms.
    pub replaces: &'static [usize],
}

impl TensorSpec {
    pub(crate) const fn input(
        name: &'static str,
        types: &'static [DType],
        axes: &'static str,
        about: &'static str,
    ) -> Self {
        Self {
            name,
            role: Role::In,
            optional: false,
            is_on_request: false,
            types,
            axes,
            about,
            replaces: &[],
        }
    }

    pub(crate) const fn output(
        name: &'static str,
        types: &'static [DType],
        axes: &'static str,
        about: &'static str,
    ) -> Self {
        Self { role: Role::Out, ..Self::input(name, types, axes, about) }
    }

    pub(crate) const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub(crate) const fn on_request(self) -> Self {
        Self { is_on_request: true, ..self.optional() }
    }

    pub(crate) const fn replacing(self, replaces: &'static [usize]) -> Self {
        Self { replaces, ..self }
    }
}

/// One option of an op.
#[derive(Debug, Clone, Copy)]
pub struct OptionSpec {
    /// In snake case.
    pub name: &'static str,
    /// The values that it takes.
    pub kind: Kind,
    /// `None` if it is required, and [`Value::Unset`] if leaving it out has a meaning of its own.
    pub default: Option<Value>,
    /// One line.
    pub about: &'static str,
}

impl OptionSpec {
    /// The flag that only a `PackedWeight` sets. Its layout is never stored, so no file has it.
    pub(crate) const PACKED: &str = "packed";

    /// Whether a user may set it.
    pub fn is_offered(&self) -> bool {
        self.name != Self::PACKED
    }
}

/// The option `index_type`, which every op with an output of indices has.
pub(crate) const fn index_type_option() -> OptionSpec {
    OptionSpec {
        name: "index_type",
        kind: Kind::Choice(&["i32", "u32", "i64"]),
        default: Some(Value::Choice("i32")),
        about: "The type of the indices",
    }
}

/// An option that is off unless it is given.
pub(crate) const fn flag_option(name: &'static str, about: &'static str) -> OptionSpec {
    OptionSpec { name, kind: Kind::Flag, default: Some(Value::Flag(false)), about }
}

/// The values that an option takes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// An integer within these bounds, both included.
    Int(i128, i128),
    /// Any finite number.
    Float,
    /// On or off.
    Flag,
    /// One of these words.
    Choice(&'static [&'static str]),
}

impl Kind {
    pub(super) fn admits(self, value: Value) -> bool {
        match (self, value) {
            (Self::Int(least, most), Value::Int(value)) => (least..=most).contains(&value),
            (Self::Float, Value::Float(value)) => value.is_finite(),
            (Self::Flag, Value::Flag(_)) => true,
            (Self::Choice(words), Value::Choice(word)) => words.contains(&word),
            _ => false,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(least, most) => write!(f, "an integer from {least} to {most}"),
            Self::Float => f.write_str("a finite number"),
            Self::Flag => f.write_str("true or false"),
            Self::Choice(words) => write!(f, "one of {}", words.join(", ")),
        }
    }
}

/// An option's value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value {
    /// Not given.
    Unset,
    /// Wide enough for both `i64` and `u64`.
    Int(i128),
    /// A number.
    Float(f32),
    /// On or off.
    Flag(bool),
    /// A word.
    Choice(&'static str),
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self::Int(value as i128)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Flag(value)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unset, Into::into)
    }
}

impl From<f32> for Value {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<&'static str> for Value {
    fn from(word: &'static str) -> Self {
        Self::Choice(word)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset => f.write_str("nothing"),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Flag(value) => value.fmt(f),
            Self::Choice(word) => f.write_str(word),
        }
    }
}

/// Option values that fit their kinds, by their place in the spec.
#[derive(Clone, Copy)]
pub(crate) struct Options<'a>(pub(super) &'a [Value]);

impl Options<'_> {
    /// For an option whose default is [`Value::Unset`].
    pub(crate) fn is_set(self, at: usize) -> bool {
        self.0[at] != Value::Unset
    }

    pub(crate) fn flag(self, at: usize) -> bool {
        self.0[at] == Value::Flag(true)
    }

    pub(crate) fn size(self, at: usize) -> usize {
        let Value::Int(value) = self.0[at] else { unreachable!("it is declared as an integer") };
        value as usize
    }

    pub(crate) fn float(self, at: usize) -> f32 {
        let Value::Float(value) = self.0[at] else { unreachable!("it is declared as a number") };
        value
    }

    /// The one of `all` that the option names.
    pub(crate) fn choice<T: Copy>(self, at: usize, all: &[T], name: fn(T) -> &'static str) -> T {
        let named = all.iter().find(|&&choice| self.0[at] == Value::Choice(name(choice)));
        *named.expect("it is declared with these choices")
    }
}
