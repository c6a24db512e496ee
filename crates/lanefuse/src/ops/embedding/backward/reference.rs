//! The op's definition, in plain f64.

use super::{GRAD_Y, IDS, POSITIONS, PRIOR_GRAD_POSITION_WEIGHT, PRIOR_GRAD_WEIGHT, Problem};
use crate::ops::common::testing::{HostTensor, Sums, optional, required};

/// The gradients of the tokens' table and of the positions'.
pub(super) fn gradients(problem: &Problem, inputs: &[Option<HostTensor>]) -> [Sums; 2] {
    let (columns, places) = (problem.columns, problem.places.unwrap_or(0));
    let mut of_tokens =
        Sums::new(optional(inputs, PRIOR_GRAD_WEIGHT), problem.vocabulary * columns);
    let mut of_places = Sums::new(optional(inputs, PRIOR_GRAD_POSITION_WEIGHT), places * columns);
    let within =
        |index: f64, len: usize| (0.0..len as f64).contains(&index).then_some(index as usize);
    for (token, id) in required(inputs, IDS).values().into_iter().enumerate() {
        let Some(id) = within(id, problem.vocabulary) else { continue };
        let counted = (token % problem.sequence_len) as f64;
        let place =
            within(optional(inputs, POSITIONS).map_or(counted, |it| it.value(token)), places);
        for column in 0..columns {
            let term = required(inputs, GRAD_Y).value(token * columns + column);
            let scaled = term * f64::from(problem.scale);
            of_tokens.add(id * columns + column, scaled, scaled.abs());
            if let Some(place) = place {
                of_places.add(place * columns + column, term, term.abs());
            }
        }
    }
    [of_tokens, of_places]
}
