//! Products through the `gemm` crate, which packs and picks its instructions itself, and allocates.

use gemm_common::Parallelism;

use super::{Patches, blocked, compute};
use crate::backend::cpu::{Level, pool};
use crate::backend::store::Fingerprint;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::matmul::Problem;
use crate::ops::matmul::product::{Factor, Product};

/// The crate's order of summing follows from a patch's size, which is therefore fixed.
const PATCH: [usize; 2] = [384, 384];
const UNIT: [usize; 2] = [12, 16];

pub(crate) const GEMM: Variant<Problem> = Variant::cpu(
    Level::Portable,
    "The gemm crate, on patches of the output",
    Fingerprint::EMPTY.and(include_bytes!("gemm.rs")),
    launch,
)
.named("gemm")
.accepting(|problem| if problem.dtype == DType::F32 { Ok(()) } else { Err("f32") })
.with_scratch(blocked::scratch);

unsafe fn launch(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller vouches for the operands, and each task has its own patch.
    unsafe {
        compute(problem, operands, |product| match product.strides(DType::F32) {
            Some(strides) if product.depth > 0 => {
                let patches = Patches::new(product, PATCH, UNIT);
                pool::for_each(patches.count(), &|task, _| {
                    multiply(product, strides, &patches, task)
                });
            }
            _ => blocked::run_portably(problem, operands, product),
        });
    }
}

/// The product must be valid and of `f32`, with these strides.
unsafe fn multiply(product: &Product, strides: [usize; 3], patches: &Patches, task: usize) {
    let ([rows, columns], Product { bias, prior, out, .. }) = (patches.get(task), product);
    let has_addends = bias.rows.is_present() || prior.rows.is_present();
    // The elements from row to row and from column to column of a factor, as it is multiplied.
    let steps = |it: &Factor, stride| if it.is_transposed() { [1, stride] } else { [stride, 1] };
    let (a, b) = (steps(&product.a, strides[0]), steps(&product.b, strides[1]));
    // SAFETY: the patch is within the tensors, and this task's alone.
    unsafe {
        for row in rows.clone().filter(|_| has_addends) {
            let addends = [bias.rows.start::<f32>(0), prior.rows.start(row)];
            let to = out.rows.start::<f32>(row);
            for column in columns.clone() {
                let given = addends.iter().filter(|it| !it.is_null());
                to.add(column).write(given.map(|it| it.add(column).read()).sum());
            }
        }
        // The crate wants its output column by column, so it gets `outᵀ = bᵀ · aᵀ`.
        gemm_f32::gemm::f32::get_gemm_fn()(
            columns.len(),
            rows.len(),
            product.depth as usize,
            out.rows.start::<f32>(rows.start).add(columns.start),
            strides[2] as isize,
            1,
            has_addends,
            product.b.rows.start::<f32>(0).add(columns.start * b[1]),
            b[0] as isize,
            b[1] as isize,
            product.a.rows.start::<f32>(0).add(rows.start * a[0]),
            a[0] as isize,
            a[1] as isize,
            1.0,
            1.0,
            false,
            false,
            false,
            Parallelism::None,
        );
    }
}
