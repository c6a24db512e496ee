//! A folder and a GGUF file of one model, written by different code, must give the same weights.

use lanefuse::{WeightFormat, bf16, f16};

use super::{Matrix, Part, Role};
use crate::config::{Config, Pairing, Positions};
use crate::testing::{Folder, assert_refused, open};

fn values(matrix: &Matrix) -> Vec<f32> {
    // What is in the buffer already must stay.
    let mut bytes = vec![7];
    matrix.append_to(&mut bytes).unwrap();
    assert_eq!((bytes.remove(0), bytes.len()), (7, matrix.bytes()));
    let size = matrix.format.row_bytes(1).unwrap();
    let value = |bytes: &[u8]| match matrix.format {
        WeightFormat::F16 => f16::from_le_bytes(bytes.try_into().unwrap()).into(),
        WeightFormat::BF16 => bf16::from_le_bytes(bytes.try_into().unwrap()).into(),
        _ => f32::from_le_bytes(bytes.try_into().unwrap()),
    };
    bytes.chunks(size).map(value).collect()
}

/// A query's or a key's rows, in the order that pairs halves.
fn in_halves(values: Vec<f32>, role: Role, config: &Config) -> Vec<f32> {
    let is_rotated = matches!(role, Role::Layer(_, Part::Query | Part::Key));
    let Positions::Rotary { pairing: Pairing::Adjacent, .. } = config.positions else {
        return values;
    };
    if !is_rotated {
        return values;
    }
    let rows: Vec<&[f32]> = values.chunks(config.hidden).collect();
    let halves = |head: &[&[f32]]| -> Vec<f32> {
        let rows = head.iter().step_by(2).chain(head[1..].iter().step_by(2));
        rows.flat_map(|row| row.to_vec()).collect()
    };
    rows.chunks(config.head_size).flat_map(halves).collect()
}

#[test]
fn both_sources_give_the_same_model() {
    for name in ["gpt2", "llama", "qwen2", "granitemoe"] {
        let (folder, gguf) = (open(name).opened, open(&format!("{name}.gguf")).opened);
        let unrotated =
            |config: &Config| Config { positions: Positions::Learned, ..config.clone() };
        assert_eq!(unrotated(&folder.config), unrotated(&gguf.config));
        assert_eq!(folder.checkpoint.weights.len(), gguf.checkpoint.weights.len(), "{name}");

        for (&role, weight) in &folder.checkpoint.weights {
            let other = gguf.checkpoint.matrix(role).unwrap();
            assert_eq!(weight.shape, other.shape, "{name} {role:?}");
            let is_equal = values(weight) == in_halves(values(&other), role, &gguf.config);
            assert!(is_equal, "{name} {role:?}");
            assert_eq!(folder.checkpoint.bias(role), gguf.checkpoint.bias(role), "{name} {role:?}");
        }
        let norm = folder.checkpoint.vector(Role::FinalNorm).unwrap().unwrap();
        assert_eq!(norm, values(&gguf.checkpoint.weights[&Role::FinalNorm]));
    }
}

#[test]
fn a_file_that_shrinks_after_it_was_opened_is_an_error() {
    let folder = Folder::of("llama");
    let checkpoint = folder.open().unwrap().opened.checkpoint;
    let _folder = folder.with("model.safetensors", "");
    assert_refused(checkpoint.vector(Role::FinalNorm), "model.safetensors: reading at byte");
}
