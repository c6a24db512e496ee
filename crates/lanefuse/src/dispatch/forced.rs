//! Variants that the environment forces: `LANEFUSE_VARIANT=mingru=chunks,baseline`.

use std::sync::LazyLock;

use super::selector::is_op;

pub(super) const VARIABLE: &str = "LANEFUSE_VARIANT";

/// Each variant with its op, or with none for all ops that are not named.
#[derive(Debug, PartialEq)]
struct Forced(Vec<(Option<String>, String)>);

impl Forced {
    fn parse(text: &str) -> Self {
        let text = text.to_ascii_lowercase().replace('-', "_");
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let item = |item: &str| match item.split_once('=') {
            Some((op, variant)) => (Some(op.trim().into()), variant.trim().into()),
            None => (None, item.into()),
        };
        Self(items.map(item).collect())
    }

    fn of(&self, op: &str) -> Option<&str> {
        let last = |op| self.0.iter().rfind(|(named, _)| named.as_deref() == op);
        last(Some(op)).or(last(None)).map(|(_, variant)| variant.as_str())
    }
}

/// The variable is read once.
pub(super) fn variant_of(op: &str) -> Option<&'static str> {
    static FORCED: LazyLock<Forced> = LazyLock::new(|| {
        let forced =
            Forced::parse(&std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy());
        for op in forced.0.iter().flat_map(|(op, _)| op).filter(|op| !is_op(op)) {
            tracing::warn!("{VARIABLE} names {op:?}, which is not an op");
        }
        forced
    });
    FORCED.of(op)
}

#[test]
fn an_op_takes_its_own_variant_before_the_general_one() {
    let forced = Forced::parse(" Moe-Gate = any-groups, baseline,,add=x,add=vectors");
    let variants = ["moe_gate", "add", "sample"].map(|op| forced.of(op));
    assert_eq!(variants, ["any_groups", "vectors", "baseline"].map(Some));
    assert_eq!(Forced::parse("add=vectors").of("sample"), None);
    assert_eq!(Forced::parse(" "), Forced(Vec::new()));
}
