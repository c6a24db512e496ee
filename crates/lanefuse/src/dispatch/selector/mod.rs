//! Which tree chooses for an op on a device: the one in this machine's tuning file, or a shipped one.

pub(crate) mod file;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt;
use std::path::PathBuf;
use std::sync::LazyLock;

use parking_lot::RwLock;

pub use file::{Entry, TuningFile, device_key};
pub use tree::Tree;

use super::Op;
use crate::backend::store::fingerprint;
use crate::backend::{BackendKind, DeviceInfo};

/// Fitted selectors, each for the architecture or vector level in its `device` line.
static FITTED: LazyLock<[TuningFile; 3]> = LazyLock::new(|| {
    [
        include_str!("shipped/sm_90.tuning"),
        include_str!("shipped/avx2.tuning"),
        include_str!("shipped/avx512.tuning"),
    ]
    .map(shipped)
});

/// For all other GPUs.
static BY_SIZE: LazyLock<TuningFile> =
    LazyLock::new(|| shipped(include_str!("shipped/by-size.tuning")));

/// The dispatcher has no list of ops, but each op has a rule.
pub(super) fn is_op(name: &str) -> bool {
    BY_SIZE.entry(name).is_some()
}

fn shipped(text: &str) -> TuningFile {
    TuningFile::parse(text).expect("the shipped selectors are tested")
}

/// Where a tree comes from.
#[derive(Debug, Clone)]
pub enum Origin {
    /// This machine's tuning file.
    Tuned(PathBuf),
    /// Shipped, and fitted on this device.
    Fitted(&'static str),
    /// Shipped, for GPUs of this kind that no tree was fitted for.
    BySize(BackendKind),
    /// There is no tree.
    Table,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tuned(path) => write!(f, "the tuning file {}", path.display()),
            Self::Fitted(device) => write!(f, "the selector fitted on {device}"),
            Self::BySize(BackendKind::Hip) => f.write_str("a rule by size, not measured on AMD"),
            Self::BySize(_) => f.write_str("a rule by size, not measured on this GPU"),
            Self::Table => f.write_str("the order of the op's variants"),
        }
    }
}

/// An op's tree on one device.
pub(crate) struct Selector {
    /// In places among the op's features and variants.
    pub(crate) tree: Tree<usize>,
    pub(crate) origin: Origin,
}

/// What has been looked up so far, for one device.
struct Known {
    device: &'static DeviceInfo,
    tuned: Option<(PathBuf, TuningFile)>,
    /// They are few, and are never freed, so that a call holds no lock while it uses one.
    selectors: Vec<(&'static str, &'static Selector)>,
}

static KNOWN: RwLock<Vec<Known>> = RwLock::new(Vec::new());

impl Selector {
    /// The tuning file is read at a device's first call, and again only after [`forget`].
    pub(crate) fn of<O: Op>(device: &'static DeviceInfo) -> &'static Self {
        let find = |known: &[Known]| {
            let known = known.iter().find(|it| std::ptr::eq(it.device, device))?;
            known.selectors.iter().find(|(op, _)| *op == O::SPEC.name).map(|it| it.1)
        };
        if let Some(selector) = find(&KNOWN.read()) {
            return selector;
        }
        let mut all = KNOWN.write();
        find(&all).unwrap_or_else(|| {
            let at = all.iter().position(|it| std::ptr::eq(it.device, device)).unwrap_or(all.len());
            if at == all.len() {
                all.push(Known { device, tuned: read_tuning_file(device), selectors: Vec::new() });
            }
            let selector = Box::leak(Box::new(Self::new::<O>(device, all[at].tuned.as_ref())));
            all[at].selectors.push((O::SPEC.name, selector));
            selector
        })
    }

    #[cold]
    fn new<O: Op>(device: &DeviceInfo, tuned: Option<&(PathBuf, TuningFile)>) -> Self {
        let op = O::SPEC.name;
        if let Some((path, file)) = tuned
            && let Some(entry) = file.entry(op)
        {
            let is_stale = entry.kernels.as_ref().is_some_and(|it| *it != kernels_key::<O>(device));
            let stale = || Err("its kernels have changed since".into());
            match if is_stale { stale() } else { resolve::<O>(&entry.tree, device) } {
                Ok(tree) => return Self { tree, origin: Origin::Tuned(path.clone()) },
                Err(why) => tracing::warn!(
                    "passing over {op} in {}: {why}; `lanefuse tune` renews it",
                    path.display()
                ),
            }
        }
        let shipped = shipped_for(device).and_then(|(file, origin)| {
            Some(Self { tree: resolve::<O>(&file.entry(op)?.tree, device).ok()?, origin })
        });
        shipped.unwrap_or(Self { tree: Tree::Use(Vec::new()), origin: Origin::Table })
    }
}

/// Makes the next call on each device read its tuning file again.
pub(crate) fn forget() {
    KNOWN.write().clear();
}

fn read_tuning_file(device: &DeviceInfo) -> Option<(PathBuf, TuningFile)> {
    let path = file::path(device)?;
    let file = TuningFile::read(&path, device).unwrap_or_else(|why| {
        let path = path.display();
        tracing::warn!(
            "setting aside the tuning file {path}: {why}; `lanefuse tune` writes a new one"
        );
        None
    })?;
    for Entry { op, .. } in file.entries.iter().filter(|entry| !is_op(&entry.op)) {
        tracing::warn!("passing over {op:?} in {}: there is no such op", path.display());
    }
    Some((path, file))
}

fn shipped_for(device: &DeviceInfo) -> Option<(&'static TuningFile, Origin)> {
    let arch = device.level.map_or(&*device.arch, |level| level.name());
    match FITTED.iter().find(|file| file.device.rsplit(", ").nth(1) == Some(arch)) {
        Some(file) => Some((file, Origin::Fitted(&file.device))),
        None => device.level.is_none().then(|| (&*BY_SIZE, Origin::BySize(device.kind))),
    }
}

/// A variant that the device cannot run still has its place, and is passed over in each call.
fn resolve<O: Op>(tree: &Tree, device: &DeviceInfo) -> Result<Tree<usize>, String> {
    let feature = |name: &String| {
        let place = O::FEATURES.iter().position(|it| it.name == name);
        place.ok_or_else(|| format!("the op has no feature {name:?}"))
    };
    let variant = |name: &String| {
        let places = (0..O::VARIANTS.len()).filter(|&at| O::VARIANTS[at].name == name);
        let place = places.max_by_key(|&at| O::VARIANTS[at].runs_on(device));
        place.ok_or_else(|| format!("the op has no variant {name:?}"))
    };
    tree.rename(&feature, &variant)
}

/// Changes whenever the op's choice of variants on this device does, or the source of one of them.
pub(crate) fn kernels_key<O: Op>(device: &DeviceInfo) -> String {
    let runnable = O::VARIANTS.iter().filter(|variant| variant.runs_on(device));
    format!(
        "{:016x}",
        (fingerprint(runnable.map(|it| it.fingerprint().to_le_bytes())) >> 64) as u64
    )
}
