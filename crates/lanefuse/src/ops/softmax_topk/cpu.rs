//! The op on the CPU.

use half::{bf16, f16};

use super::{INDICES, LOGITS, PROBS, Problem, SoftmaxOutput};
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::order::Entry;
use crate::ops::common::write_index;
use crate::tensor::ScratchSize;

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("Scalar passes over each row", baseline).with_scratch(
        |problem, device| ScratchSize::bytes(device.units * 2 * problem.k * size_of::<Entry>()),
    );

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller's promises are passed on, with the logits' own type.
    unsafe {
        match problem.dtype {
            DType::F16 => scalar_rows::<f16>(problem, operands),
            DType::BF16 => scalar_rows::<bf16>(problem, operands),
            _ => scalar_rows::<f32>(problem, operands),
        }
    }
}

unsafe fn scalar_rows<T: Copy + Into<f32>>(problem: &Problem, operands: &Operands) {
    let Problem { k, temperature, .. } = *problem;
    let [logits, probs, indices] = [LOGITS, PROBS, INDICES].map(|slot| operands.rows(slot));
    pool::for_each(problem.rows, &|row, thread| {
        let scratch = std::ptr::with_exposed_provenance_mut::<Entry>(operands.scratch.address);
        // SAFETY: the row is in the validated operands, and each thread has its own scratch.
        let (logits, kept) = unsafe {
            (
                std::slice::from_raw_parts(logits.start::<T>(row), problem.columns),
                std::slice::from_raw_parts_mut(scratch.add(thread * 2 * k), 2 * k),
            )
        };
        let (mut count, mut floor) = (0, Entry::ABSENT);
        for (column, &logit) in logits.iter().enumerate() {
            let entry = Entry::new(logit.into(), column as u32);
            if entry > floor {
                kept[count] = entry;
                count += 1;
                if count == kept.len() {
                    floor = *kept.select_nth_unstable_by(k - 1, |a, b| b.cmp(a)).1;
                    count = k;
                }
            }
        }
        kept[..count].sort_unstable_by(|a, b| b.cmp(a));
        let best = &kept[..k];

        let exponent = |logit: f32| (logit - best[0].value()) / temperature;
        let total: f64 = logits.iter().map(|&logit| f64::from(exponent(logit.into()).exp())).sum();
        let selected: f64 = best.iter().map(|it| f64::from(exponent(it.value()).exp())).sum();
        for (rank, entry) in best.iter().enumerate() {
            let exponent = exponent(entry.value());
            let prob = match problem.output {
                _ if total.is_nan() => f32::NAN,
                SoftmaxOutput::Probs => exponent.exp() / total as f32,
                SoftmaxOutput::Logprobs => exponent - total.ln() as f32,
                SoftmaxOutput::Renormalized => exponent.exp() / selected as f32,
            };
            // SAFETY: both outputs have k elements in this row, which no other task writes.
            unsafe {
                probs.start::<f32>(row).add(rank).write(prob);
                write_index(indices.start(row), problem.index_type, rank, entry.index() as i32);
            }
        }
    });
}
