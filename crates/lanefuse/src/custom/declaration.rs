//! Wraps a user's function so that it is declared as the library's kernels are.

use parking_lot::Mutex;

use super::argument::Type;
use crate::backend::gpu::{Kernel, Source};

/// It becomes a part of a file's name.
const MAX_NAME_LEN: usize = 64;

/// Loaded code is never unloaded, so its declaration is not freed either. Equal ones are shared.
static DECLARED: Mutex<Vec<&'static Kernel>> = Mutex::new(Vec::new());

pub(super) fn of(source: &str, function: &str, threads: u32, types: &[Type]) -> &'static Kernel {
    let letters = function.chars().filter(|&it| it.is_ascii_alphanumeric() || it == '_');
    let name = format!("run_{}", letters.take(MAX_NAME_LEN).collect::<String>());
    let text = wrapped(source, function, &name, types);
    let mut declared = DECLARED.lock();
    if let Some(known) = declared.iter().find(|it| it.threads == threads && it.source.text == text)
    {
        return known;
    }
    let source =
        Box::leak(Box::new(Source { name: "custom.cuh", text: text.leak(), includes: &[] }));
    let (name, bytes) = (format!("custom::{name}").leak(), types.len().max(1) * size_of::<u64>());
    let kernel = Box::leak(Box::new(Kernel::custom(source, name, threads, bytes)));
    declared.push(kernel);
    kernel
}

/// The compiler's messages count the lines of the user's source from its start. Within `lf`, the
/// header's names hide the vendor's, such as NVIDIA's `ballot`, and the user's hide both.
fn wrapped(source: &str, function: &str, name: &str, types: &[Type]) -> String {
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    let field = |(at, it)| format!("    alignas(8) {it} argument_{at};\n");
    let fields: String = types.iter().enumerate().map(field).collect();
    let passed: Vec<_> = (0..types.len()).map(|at| format!("p.argument_{at}")).collect();
    format!(
        "#include \"lane.cuh\"\n\
         namespace lf::user {{\n\
         #line 1 \"source\"\n\
         {source}\n\n\
         #line 1 \"launch\"\n\
         template <class... A> LF_DEVICE void lf_call(A... lf_all) {{ {function}(lf_all...); }}\n\
         }}\n\
         namespace lf::custom {{\n\
         struct alignas(8) Params {{\n{fields}}};\n\
         LF_DEVICE void {name}(const Params& p) {{ user::lf_call({passed}); }}\n\
         }}\n",
        passed = passed.join(", "),
    )
}
