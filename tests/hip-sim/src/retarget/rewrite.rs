//! Rewrites optimised AMD IR, line by line, into IR for the host.

use super::MOAT_BYTES;
use crate::code_object::Signature;
use crate::device::MAX_LDS_BYTES;
use crate::error::{Code, Error, Result, ensure};
use crate::execute::MODELS;

const INTRINSIC: &str = "@llvm.amdgcn.";
const LDS_GLOBAL: &str = " addrspace(3) global ";

/// Lines that only AMD's target understands. LLVM declares its own intrinsics again as needed.
fn is_dropped(line: &str) -> bool {
    line.starts_with("target ")
        || line.starts_with("attributes ")
        || (line.starts_with("declare ") && line.contains("@llvm."))
}

const SUBSTITUTIONS: &[(&str, &str)] = &[
    (", addrspace(5)", ""),
    (" addrspace(1)", ""),
    (" addrspace(3)", ""),
    (" addrspace(4)", ""),
    (" addrspace(5)", ""),
    ("addrspacecast", "bitcast"),
    (" amdgpu_kernel", ""),
    // AMD puts -0 below +0, whichever comes first. So do these, unlike the host's maxnum.
    ("@llvm.maxnum.", "@llvm.maximumnum."),
    ("@llvm.minnum.", "@llvm.minimumnum."),
];

pub(super) fn for_host(amd: &str, signature: &Signature) -> Result<String> {
    let mut lines = Vec::new();
    let mut static_lds = Vec::new();
    let mut entry = None;
    for line in amd.lines().filter(|line| !is_dropped(line)) {
        if line.starts_with('@') && line.contains(LDS_GLOBAL) {
            lines.push(define_lds(line, &mut static_lds)?);
            continue;
        }
        let line = without_target_details(line);
        if line.starts_with("define ") && line.contains(&format!("@{}(", signature.name)) {
            entry = Some(define_entry(&line, signature)?);
        }
        match line.split_once(INTRINSIC) {
            Some((before, call)) => call_model(before, call, &signature.name, &mut lines)?,
            None => lines.push(line),
        }
    }
    let missing = || Code::InvalidImage.because(format!("no bitcode for {}", signature.name));
    lines.extend([entry.ok_or_else(missing)?, define_exports(&static_lds)]);
    Ok(lines.join("\n"))
}

fn without_target_details(line: &str) -> String {
    let mut line = line.to_owned();
    for (from, to) in SUBSTITUTIONS {
        if line.contains(from) {
            line = line.replace(from, to);
        }
    }
    // All of a launch's threads share one thread of the host.
    if let Some((before, scoped)) = line.split_once("syncscope(")
        && let Some((_, after)) = scoped.split_once(')')
    {
        line = format!("{before}syncscope(\"singlethread\"){after}");
    }
    line
}

/// Calls an intrinsic's model through the table. Where lanes meet, the call's line number goes
/// first among the arguments.
fn call_model(before: &str, call: &str, kernel: &str, lines: &mut Vec<String>) -> Result {
    let (intrinsic, arguments) = call.split_once('(').ok_or_else(|| unexpected(call))?;
    let index = MODELS.iter().position(|model| model.intrinsic == intrinsic).ok_or_else(|| {
        Code::NotSupported.because(format!("{kernel}: llvm.amdgcn.{intrinsic} is not modelled"))
    })?;
    let call_line = lines.len() + 2;
    let site = match MODELS[index].meets {
        false => String::new(),
        true if arguments.starts_with(')') => format!("i32 {call_line}"),
        true => format!("i32 {call_line}, "),
    };
    let model = format!("%{intrinsic}.{call_line}");
    lines.push(format!(
        "  {model} = load ptr, ptr getelementptr (ptr, ptr @sim.models, i64 {index})"
    ));
    lines.push(format!("{before}{model}({site}{arguments}"));
    Ok(())
}

/// Gives a static variable a moat and lists it, or points a dynamic one at the common room.
fn define_lds(line: &str, listed: &mut Vec<String>) -> Result<String> {
    let (name, _) = line.split_once(" = ").ok_or_else(|| unexpected(line))?;
    if line.contains(" = external ") {
        return Ok(format!("{name} = internal alias i8, ptr @sim.dynamic_lds"));
    }
    let (_, definition) = line.split_once(LDS_GLOBAL).ok_or_else(|| unexpected(line))?;
    let (ty, _) = (definition.split_once(" undef").or_else(|| definition.split_once(" poison")))
        .ok_or_else(|| unexpected(line))?;
    let bytes = format!("ptrtoint (ptr getelementptr ({ty}, ptr null, i64 1) to i64)");
    listed.push(format!("{{ ptr, i64 }} {{ ptr {name}, i64 {bytes} }}"));
    Ok(format!(
        "{name} = internal global {{ {ty}, [{MOAT_BYTES} x i8] }} zeroinitializer, align 256"
    ))
}

/// A function that unpacks the argument block and calls the kernel.
fn define_entry(definition: &str, signature: &Signature) -> Result<String> {
    let Signature { name, arguments, .. } = signature;
    let (_, rest) =
        definition.split_once(&format!("@{name}(")).ok_or_else(|| unexpected(definition))?;
    let parameters = split_parameters(rest);
    ensure!(parameters.len() == arguments.len(), InvalidImage, "{name}: metadata and IR disagree");

    let mut body = String::new();
    let mut passed = Vec::new();
    for (parameter, place) in parameters.iter().zip(arguments) {
        let at = place.start;
        body += &format!("  %at{at} = getelementptr i8, ptr %arguments, i64 {at}\n");
        if parameter.contains("byref(") {
            passed.push(format!("ptr %at{at}"));
        } else {
            let (ty, _) = parameter.split_once(' ').ok_or_else(|| unexpected(parameter))?;
            body += &format!("  %value{at} = load {ty}, ptr %at{at}\n");
            passed.push(format!("{ty} %value{at}"));
        }
    }
    Ok(format!(
        "define internal void @sim.entry(ptr %arguments) {{\n{body}  call void @{name}({})\n  ret void\n}}",
        passed.join(", ")
    ))
}

/// Splits at the commas outside parentheses, up to the one that closes the list.
fn split_parameters(list: &str) -> Vec<&str> {
    let mut parameters = Vec::new();
    let (mut start, mut depth) = (0, 0);
    for (at, character) in list.char_indices() {
        match (character, depth) {
            (',', 0) | (')', 0) if at > start => parameters.push(list[start..at].trim()),
            _ => {}
        }
        match (character, depth) {
            (')', 0) => break,
            (',', 0) => start = at + 1,
            ('(', _) => depth += 1,
            (')', _) => depth -= 1,
            _ => {}
        }
    }
    parameters
}

fn define_exports(static_lds: &[String]) -> String {
    let (count, variables) = (static_lds.len(), static_lds.join(", "));
    let (models, room) = (MODELS.len(), MAX_LDS_BYTES + MOAT_BYTES);
    format!(
        "@sim.models = internal global [{models} x ptr] zeroinitializer\n\
         @sim.dynamic_lds = internal global [{room} x i8] zeroinitializer, align 256\n\
         @sim.static_lds = internal constant [{count} x {{ ptr, i64 }}] [{variables}], align 8\n\
         @sim.exports = constant {{ ptr, ptr, ptr, ptr, i64 }} \
         {{ ptr @sim.entry, ptr @sim.models, ptr @sim.dynamic_lds, ptr @sim.static_lds, i64 {count} }}\n"
    )
}

fn unexpected(text: &str) -> Error {
    Code::NotSupported.because(format!("cannot retarget `{text}`"))
}
