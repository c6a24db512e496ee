//! `lanefuse run`, which has a subcommand for each op.

mod inputs;
mod options;
mod preview;

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};
use lanefuse::internals::{AnyOp, HostTensor, OPS, Request, Role, Spec, Value};
use lanefuse::{Device, View};

use crate::console;
use crate::files::{Output, write_safetensors};
use crate::names::{hyphenated, op_named};
use preview::Preview;

pub struct Run {
    op: &'static dyn AnyOp,
    options: Vec<Value>,
    common: Common,
}

// What every op takes. The ids are in capitals so that no op's option can have the same one.
#[derive(Args)]
struct Common {
    /// A safetensors file with the op's inputs; for a single input, also a .npy file
    #[arg(id = "INPUT")]
    input: PathBuf,

    /// Write the outputs to this safetensors file, instead of printing their first rows
    #[arg(id = "OUT", short = 'o', value_parser = PathBufValueParser::new().try_map(output_path))]
    out: Option<PathBuf>,

    /// Force this variant
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let (spec, device) = (self.op.spec(), Device::auto()?);
        let inputs = inputs::read(&self.common.input, spec, &device)?;
        let views =
            inputs.iter().map(|input| input.as_ref().map(|it| it.view(&device)).transpose());
        let results = self.compute(&device, &views.collect::<Result<Vec<_>>>()?)?;

        let outputs = results.iter().map(|(name, tensor)| {
            let layout = tensor.layout();
            Output { name, dtype: layout.dtype(), shape: layout.shape(), bytes: tensor.bytes() }
        });
        match &self.common.out {
            Some(path) => write_safetensors(path, &outputs.collect::<Vec<_>>()),
            None => {
                let previews: Vec<_> = outputs.map(|output| Preview(&output).to_string()).collect();
                console::print(previews.join("\n"))
            }
        }
    }

    /// Every output, the optional ones too, under its name.
    fn compute(
        &self,
        device: &Device,
        inputs: &[Option<View>],
    ) -> Result<Vec<(&'static str, HostTensor)>> {
        let spec = self.op.spec();
        let request = Request { options: &self.options, variant: self.common.variant.as_deref() };
        let layouts: Vec<_> = inputs.iter().map(|view| view.as_ref().map(View::layout)).collect();
        let plan = self.op.plan(device, request, &layouts)?;
        let (op, device) = (hyphenated(spec.name), super::describe(device));
        console::note(format_args!(
            "{op} on {device}, variant {}, {}",
            plan.variant(),
            plan.reason()
        ));

        let names = spec.tensors.iter().filter(|it| it.role == Role::Out).map(|it| it.name);
        (names.zip(self.op.run(request, inputs, &|_| true)?))
            .filter_map(|(name, tensor)| Some((name, tensor?)))
            .map(|(name, tensor)| Ok((name, HostTensor::download(tensor.view())?)))
            .collect()
    }
}

fn subcommand(spec: &Spec) -> Command {
    let name = hyphenated(spec.name);
    Common::augment_args(Command::new(&name))
        .aliases((name != spec.name).then_some(spec.name))
        .about(spec.about)
        .args(spec.options.iter().filter(|it| it.is_offered()).map(options::argument))
}

fn unknown_op(name: &str) -> clap::Error {
    let known: Vec<_> = OPS.iter().map(|op| hyphenated(op.spec().name)).collect();
    let message = format!("there is no op `{name}`; the ops are {}", known.join(", "));
    clap::Error::raw(ErrorKind::InvalidSubcommand, message)
}

/// A name that promises another format would mislead whoever opens the file.
fn output_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    match path.extension().and_then(OsStr::to_str) {
        Some("npy" | "npz") => Err("outputs are written as safetensors; name it *.safetensors"),
        _ => Ok(path),
    }
}

impl Subcommand for Run {
    fn augment_subcommands(command: Command) -> Command {
        // An unknown op gets through to `from_arg_matches`, whose error lists the known ones.
        let command = command.allow_external_subcommands(true);
        command.subcommands(OPS.iter().map(|op| subcommand(op.spec())))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        op_named(name).is_some()
    }
}

impl FromArgMatches for Run {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (name, matches) = matches.subcommand().unwrap_or(("", matches));
        let op = op_named(name).ok_or_else(|| unknown_op(name))?;
        let options = op.spec().options.iter().map(|it| options::value(it, matches)).collect();
        Ok(Self { op, options, common: Common::from_arg_matches(matches)? })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
