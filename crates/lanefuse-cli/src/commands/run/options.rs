//! An op's options as command-line arguments, built from its spec.

use clap::builder::{BoolValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgMatches};
use lanefuse::internals::{Kind, OptionSpec, Value};

use crate::names::hyphenated;

/// Only the spelling of a value is checked here. Its range is the op's to judge.
pub fn argument(option: &OptionSpec) -> Arg {
    let help = match option.default {
        None | Some(Value::Unset | Value::Flag(false)) => option.about.to_owned(),
        Some(default) => format!("{} [default: {default}]", option.about),
    };
    let argument = Arg::new(option.name)
        .long(hyphenated(option.name))
        .required(option.default.is_none())
        .help(help)
        .help_heading("Options of the op");
    let number = |name| argument.clone().value_name(name).allow_hyphen_values(true);
    match option.kind {
        Kind::Int(..) => number("INTEGER").value_parser(|text: &str| text.parse().map(Value::Int)),
        Kind::Float => number("NUMBER").value_parser(|text: &str| text.parse().map(Value::Float)),
        Kind::Flag => argument
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_name("BOOL")
            .value_parser(BoolValueParser::new().map(Value::Flag)),
        Kind::Choice(words) => {
            let find = |text: String| words.iter().find(|&&word| word == text).copied();
            let choice = move |text| find(text).map_or(Value::Unset, Value::Choice);
            argument.value_name("WORD").value_parser(PossibleValuesParser::new(words).map(choice))
        }
    }
}

pub fn value(option: &OptionSpec, matches: &ArgMatches) -> Value {
    let given = option.is_offered().then(|| matches.get_one(option.name).copied());
    given.flatten().or(option.default).unwrap_or(Value::Unset)
}

#[cfg(test)]
mod tests {
    use clap::Command;

    use super::*;

    const fn option(name: &'static str, kind: Kind, default: Value) -> OptionSpec {
        OptionSpec { name, kind, default: Some(default), about: "" }
    }

    const OPTIONS: [OptionSpec; 4] = [
        option("ignore_index", Kind::Int(-100, u64::MAX as i128), Value::Int(-100)),
        option("scale", Kind::Float, Value::Unset),
        option("renormalize", Kind::Flag, Value::Flag(false)),
        option("weight_format", Kind::Choice(&["f32", "q4_k"]), Value::Choice("f32")),
    ];

    fn parse(line: &str) -> Result<[Value; 4], clap::Error> {
        let command = Command::new("op").arg(Arg::new("INPUT")).args(OPTIONS.iter().map(argument));
        let matches = command.no_binary_name(true).try_get_matches_from(line.split_whitespace())?;
        Ok(OPTIONS.map(|option| value(&option, &matches)))
    }

    #[test]
    fn absent_options_take_their_defaults() {
        assert_eq!(parse("in").unwrap(), OPTIONS.map(|option| option.default.unwrap()));
    }

    #[test]
    fn every_kind_parses() {
        assert_eq!(
            parse("--ignore-index=-1 --scale -1e-3 --renormalize in --weight-format q4_k").unwrap(),
            [Value::Int(-1), Value::Float(-1e-3), Value::Flag(true), Value::Choice("q4_k")]
        );
        assert_eq!(parse("--ignore-index -1").unwrap()[0], Value::Int(-1));
        assert_eq!(
            parse("--ignore-index 18446744073709551615").unwrap()[0],
            Value::Int(u64::MAX.into())
        );
        assert_eq!(parse("--renormalize=false").unwrap()[2], Value::Flag(false));
    }

    #[test]
    fn misspelt_values_are_usage_errors() {
        for line in ["--ignore-index 1.5", "--scale x", "--weight-format q4-k", "--renormalize=2"] {
            assert_eq!(parse(line).unwrap_err().exit_code(), 2, "{line}");
        }
    }
}
