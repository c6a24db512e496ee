//! From the tensors in a user's file to an op's inputs.

use std::path::Path;

use anyhow::{Context, Result, bail};
use lanefuse::internals::{Role, Spec, TensorSpec};
use lanefuse::{BackendKind, DType, Device, Layout, Tensor, View};

use crate::console;
use crate::files::{LoadedTensor, StoredTensor, TensorFile};
use crate::names::{hyphenated, list};

/// An input where the device can read it.
pub enum Input {
    Mapped(LoadedTensor),
    Uploaded(Tensor),
}

impl Input {
    fn new(device: &Device, host: LoadedTensor) -> Result<Self> {
        Ok(match device.kind() {
            BackendKind::Cpu => Self::Mapped(host),
            _ => Self::Uploaded(Tensor::from_bytes(device, host.dtype, host.bytes(), &host.shape)?),
        })
    }

    pub fn view<'a>(&'a self, device: &'a Device) -> Result<View<'a>> {
        match self {
            Self::Uploaded(tensor) => Ok(tensor.view()),
            Self::Mapped(host) => {
                let layout = Layout::contiguous(host.dtype, &host.shape)?;
                // SAFETY: the device is the CPU, whose work is done when a call returns. The bytes
                // are all of this layout's elements, read-only, and they outlive the view.
                Ok(unsafe { View::from_raw(device, host.bytes().as_ptr().cast(), layout) }?)
            }
        }
    }
}

/// One entry for each of the op's inputs, in their declared order.
pub fn read(path: &Path, spec: &Spec, device: &Device) -> Result<Vec<Option<Input>>> {
    let file = TensorFile::open(path)?;
    let wanted: Vec<_> = spec.tensors.iter().filter(|tensor| tensor.role == Role::In).collect();
    let found = assign(&wanted, file.tensors())
        .with_context(|| format!("cannot run {} on {}", hyphenated(spec.name), path.display()))?;

    let load = |tensor: &TensorSpec, stored| {
        let host = match tensor.types.contains(&DType::U64) {
            true => file.load_keeping_u64(stored)?,
            false => file.load(stored)?,
        };
        if let Some(note) = &host.note {
            console::note(format_args!("note: `{}`: {note}", tensor.name));
        }
        Input::new(device, host)
    };
    (wanted.into_iter().zip(found))
        .map(|(tensor, stored)| {
            let input = stored.map(|stored| load(tensor, stored)).transpose();
            input.with_context(|| format!("cannot load `{}` from {}", tensor.name, path.display()))
        })
        .collect()
}

/// Finds each input by its name. A lone tensor serves as a lone required input under any name but
/// another input's.
fn assign<'a>(
    wanted: &[&TensorSpec],
    stored: &'a [StoredTensor],
) -> Result<Vec<Option<&'a StoredTensor>>> {
    let required: Vec<_> = wanted.iter().filter(|it| !it.optional).map(|it| it.name).collect();
    if let ([_], [only]) = (&required[..], stored)
        && wanted.iter().all(|it| !it.optional || only.name.as_deref() != Some(it.name))
    {
        return Ok(wanted.iter().map(|tensor| (!tensor.optional).then_some(only)).collect());
    }

    let find = |name| stored.iter().find(|tensor| tensor.name.as_deref() == Some(name));
    let names = || stored.iter().filter_map(|tensor| tensor.name.as_deref());
    if let Some(missing) = required.iter().find(|name| find(name).is_none()) {
        if let [StoredTensor { name: None, .. }] = stored {
            bail!("a .npy file holds one tensor; give a safetensors file with {}", list(required));
        }
        bail!("it has no tensor `{missing}`; it has {}", list(names()));
    }
    // A misspelt optional input would otherwise be dropped in silence.
    let unused: Vec<_> = names().filter(|&name| wanted.iter().all(|it| it.name != name)).collect();
    if !unused.is_empty() {
        console::note(format_args!("note: ignoring what the op does not take: {}", list(unused)));
    }
    Ok(wanted.iter().map(|tensor| find(tensor.name)).collect())
}
