//! The op's definition, in plain f64.

use super::{IDS, POSITION_WEIGHT, POSITIONS, Problem, WEIGHT};
use crate::ops::common::testing::{HostTensor, Tolerance, required};
use crate::ops::common::weights::reference::row_of;

/// Each element of y, and its tolerance.
pub(super) fn embedding(problem: &Problem, inputs: &[Option<HostTensor>]) -> Vec<(f64, Tolerance)> {
    let (columns, format) = (problem.y.row_len(), problem.storage.format());
    let [table, positions] =
        [POSITION_WEIGHT, POSITIONS].map(|slot| inputs[slot].as_ref().map(HostTensor::values));
    let within =
        |index: f64, len: usize| (0.0..len as f64).contains(&index).then_some(index as usize);
    let row = |(token, id): (usize, f64)| {
        let Some(id) = within(id, problem.vocabulary) else {
            return vec![(0.0, Tolerance::EXACT); columns];
        };
        let place =
            positions.as_ref().map_or((token % problem.sequence_len) as f64, |it| it[token]);
        let added = table
            .as_ref()
            .zip(within(place, problem.places))
            .map(|(table, place)| &table[place * columns..]);
        let weights = row_of(format, required(inputs, WEIGHT), id);
        // A block's offset may cancel most of a weight.
        let largest = weights.iter().fold(0.0, |most, it| it.abs().max(most));
        let element = |(column, weight): (usize, &f64)| {
            let size = if format.has_blocks() { largest } else { weight.abs() };
            let absolute = 2.0 * f64::from(f32::EPSILON) * size * f64::from(problem.scale.abs());
            (
                weight * f64::from(problem.scale) + added.map_or(0.0, |it| it[column]),
                Tolerance { relative: 0.0, absolute },
            )
        };
        weights.iter().enumerate().map(element).collect()
    };
    required(inputs, IDS).values().into_iter().enumerate().flat_map(row).collect()
}
