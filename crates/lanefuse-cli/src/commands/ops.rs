//! `lanefuse ops`

use anyhow::Result;
use lanefuse::Device;
use lanefuse::internals::{
    AnyOp, Kind, OptionSpec, Role, Spec, TensorSpec, Value, VariantInfo, device_info,
};
use serde_json::json;

use crate::console;
use crate::names::{OpNames, hyphenated};
use crate::table::Column::Left;
use crate::table::Table;

#[derive(clap::Args)]
pub struct Ops {
    #[command(flatten)]
    ops: OpNames,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Ops {
    pub fn execute(self) -> Result<()> {
        let device = Device::auto()?;
        console::note(format_args!("variants are those for {}", super::describe(&device)));
        let with_variants = |op: &dyn AnyOp| (op.spec(), op.variants(Some(device_info(&device))));
        let ops = self.ops.ops().into_iter().map(with_variants);
        if self.json {
            return console::print_json(&ops.map(|(spec, it)| to_json(spec, &it)).collect());
        }
        console::print(ops.map(|(spec, it)| section(spec, &it)).collect::<Vec<_>>().join("\n"))
    }
}

fn section(spec: &Spec, variants: &[VariantInfo]) -> String {
    let mut table = Table::without_headings(&[Left(""); 4]);
    for tensor in spec.tensors {
        let role = format!("  {}", role(tensor));
        let name = format!("{}{}", tensor.name, if tensor.optional { "?" } else { "" });
        let form = format!("{} {}", type_names(tensor).join("|"), tensor.axes);
        table.push(&[&role, &name, &form, &tensor.about]);
    }
    for option in spec.options.iter().filter(|it| it.is_offered()) {
        let name = format!("--{}", hyphenated(option.name));
        let about = match option.default {
            None => format!("{} (required)", option.about),
            Some(Value::Unset | Value::Flag(false)) => option.about.to_owned(),
            Some(default) => format!("{} (default {default})", option.about),
        };
        let form = choices(option).map_or(kind(option).into(), |words| words.join("|"));
        table.push(&[&"  option", &name, &form, &about]);
    }
    for variant in variants {
        table.push(&[&"  variant", &variant.name, &variant.needs, &variant.about]);
    }
    format!("{}: {}\n{table}", hyphenated(spec.name), spec.about)
}

fn to_json(spec: &Spec, variants: &[VariantInfo]) -> serde_json::Value {
    let tensor = |tensor: &TensorSpec| {
        json!({
            "name": tensor.name,
            "role": role(tensor),
            "optional": tensor.optional,
            "types": type_names(tensor),
            "axes": tensor.axes,
            "about": tensor.about,
        })
    };
    let option = |option: &OptionSpec| {
        json!({
            "name": hyphenated(option.name),
            "kind": kind(option),
            "choices": choices(option),
            "required": option.default.is_none(),
            "default": option.default.and_then(value_in_json),
            "about": option.about,
        })
    };
    json!({
        "name": hyphenated(spec.name),
        "about": spec.about,
        "tensors": spec.tensors.iter().map(tensor).collect::<Vec<_>>(),
        "options": spec.options.iter().filter(|it| it.is_offered()).map(option).collect::<Vec<_>>(),
        "variants": variants.iter().map(|variant| variant.name).collect::<Vec<_>>(),
    })
}

fn value_in_json(value: Value) -> Option<serde_json::Value> {
    match value {
        Value::Unset => None,
        Value::Choice(word) => Some(word.into()),
        // By way of text, so that an f32 of 0.1 is not widened to 0.10000000149.
        Value::Int(_) | Value::Float(_) | Value::Flag(_) => value.to_string().parse().ok(),
    }
}

fn role(tensor: &TensorSpec) -> &'static str {
    match tensor.role {
        Role::In => "input",
        Role::Out => "output",
    }
}

fn type_names(tensor: &TensorSpec) -> Vec<&'static str> {
    tensor.types.iter().map(|dtype| dtype.name()).collect()
}

fn kind(option: &OptionSpec) -> &'static str {
    match option.kind {
        Kind::Int(..) => "integer",
        Kind::Float => "number",
        Kind::Flag => "flag",
        Kind::Choice(_) => "choice",
    }
}

fn choices(option: &OptionSpec) -> Option<&'static [&'static str]> {
    if let Kind::Choice(words) = option.kind { Some(words) } else { None }
}
