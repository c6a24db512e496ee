//! The ops' definition, in plain f64.

/// A matrix as a function of its row and column.
pub(super) trait Matrix: Fn(usize, usize) -> f64 {}
impl<F: Fn(usize, usize) -> f64> Matrix for F {}

/// A sum, and what it would be if no term were negative. Errors grow with the second.
#[derive(Clone, Copy)]
pub(super) struct Sum {
    pub(super) value: f64,
    pub(super) magnitude: f64,
    pub(super) terms: usize,
}

impl Sum {
    const ZERO: Self = Self { value: 0.0, magnitude: 0.0, terms: 0 };

    pub(super) fn plus(self, term: f64) -> Self {
        let (value, magnitude) = (self.value + term, self.magnitude + term.abs());
        Self { value, magnitude, terms: self.terms + 1 }
    }

    fn of(terms: impl Iterator<Item = f64>) -> Sum {
        terms.fold(Self::ZERO, Self::plus)
    }
}

pub(super) fn out(a: impl Matrix, b: impl Matrix, depth: usize, [m, n]: [usize; 2]) -> Sum {
    Sum::of((0..depth).map(|k| a(m, k) * b(k, n)))
}

pub(super) fn grad_a(b: impl Matrix, grad: impl Matrix, columns: usize, [m, k]: [usize; 2]) -> Sum {
    Sum::of((0..columns).map(|n| grad(m, n) * b(k, n)))
}

pub(super) fn grad_b(a: impl Matrix, grad: impl Matrix, rows: usize, [k, n]: [usize; 2]) -> Sum {
    Sum::of((0..rows).map(|m| a(m, k) * grad(m, n)))
}

pub(super) fn grad_bias(grad: impl Matrix, rows: usize, n: usize) -> Sum {
    Sum::of((0..rows).map(|m| grad(m, n)))
}
