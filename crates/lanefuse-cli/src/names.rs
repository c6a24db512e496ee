//! How the library's names are spelt on the command line.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use lanefuse::internals::{AnyOp, OPS, find_op};

const MAX_LISTED: usize = 8;

pub fn hyphenated(name: &str) -> String {
    name.replace('_', "-")
}

/// The op with this name, in either spelling.
pub fn op_named(name: &str) -> Option<&'static dyn AnyOp> {
    find_op(&name.replace('-', "_"))
}

/// The ops that a command is about.
#[derive(clap::Args)]
pub struct OpNames {
    /// Only these ops
    #[arg(value_name = "OP", value_parser = op_name_parser())]
    names: Vec<String>,
}

impl OpNames {
    /// Each op that was named, once; or all of them if none was.
    pub fn ops(&self) -> Vec<&'static dyn AnyOp> {
        let is_wanted = |name| self.names.is_empty() || self.names.contains(&hyphenated(name));
        OPS.iter().copied().filter(|op| is_wanted(op.spec().name)).collect()
    }
}

fn op_name_parser() -> impl TypedValueParser<Value = String> {
    let names = OPS.iter().map(|op| op.spec().name);
    PossibleValuesParser::new(names.map(|name| PossibleValue::new(hyphenated(name)).alias(name)))
        .map(|name| hyphenated(&name))
}

/// The first few names, quoted, for a message.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let quoted: Vec<_> =
        names.into_iter().map(|name| format!("`{}`", name.escape_debug())).collect();
    match quoted.len() {
        0 => "none".into(),
        1..=MAX_LISTED => quoted.join(", "),
        count => format!("{} and {} more", quoted[..MAX_LISTED].join(", "), count - MAX_LISTED),
    }
}
