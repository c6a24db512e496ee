"""The outputs' shapes for inputs whose sizes may be symbols.

The library knows only numbers. So each symbolic size is tried at other values, to see which sizes
of the outputs follow it. Where that gives no simple rule, the graph is specialised to its value.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor

from lanefuse._declarations import Op

Form = tuple[str, Sequence[Any]]
# An output and one of its axes.
Axis = tuple[int, int]
# For a size that depends on data, and so has no value while it is traced.
STAND_IN = 61


class Trial(NamedTuple):
    inputs: Mapping[sympy.Expr, int]
    outputs: Mapping[Axis, int]
    forms: Sequence[Form | None]


class Probe:
    def __init__(self, op: Op, inputs: Sequence[Tensor | None], options: Any) -> None:
        self.op, self.options = op, options
        # Now, since a size's expression changes when it is tied or specialised.
        self.inputs = [None if it is None else form_of(it) for it in inputs]
        every: list[Any] = [size for it in inputs if it is not None for size in it.shape]
        self.sizes = {it.node.expr: it for it in every if not isinstance(it, int)}
        symbols = {it for it in self.sizes if it.is_Symbol}
        # The others are worked out from these.
        self.free = {
            expr: STAND_IN if size.node.hint is None else int(size.node.hint)
            for expr, size in self.sizes.items()
            if expr in symbols or not expr.free_symbols <= symbols
        }

    def trial(self, raised: Iterable[sympy.Expr] = (), by: int = 0) -> Trial:
        free = self.free | {it: self.free[it] + by for it in raised}
        numbers = {expr: sympy.Integer(value) for expr, value in free.items()}
        values = {it: int(it.xreplace(numbers)) for it in self.sizes}
        given = [it and (it[0], [values.get(size, size) for size in it[1]]) for it in self.inputs]
        forms = self.op.native.forms(given, self.options)
        shapes = [(at, it[1]) for at, it in enumerate(forms) if it]
        outputs = {(at, axis): size for at, shape in shapes for axis, size in enumerate(shape)}
        return Trial(values, outputs, forms)

    def vary(self, expr: sympy.Expr) -> list[Trial]:
        """Alone; or else with the sizes that are now equal to it, which must then stay so."""
        alike = [it for it, value in self.free.items() if value == self.free[expr]]
        for group in [[expr], alike]:
            with suppress(ValueError):
                trials = [self.trial(group, by) for by in (1, self.free[expr] + 3, 4099)]
                for other in group:
                    torch._check(self.sizes[other] == self.sizes[expr])
                # An option may be an interval, within which an output stays as it is.
                for interval in self.integer_options():
                    with suppress(ValueError, OverflowError):
                        trials.append(self.trial(group, interval))
                return trials
        self.specialise([expr])
        return []

    def integer_options(self) -> list[int]:
        return [it for it in self.options if isinstance(it, int) and it > 1]

    def rule(self, axis: Axis, trials: Sequence[Trial]) -> Any:
        """The axis as a size of the inputs over a whole number, rounded up; or else `None`."""
        for expr, size in self.sizes.items():
            largest = max(trials, key=lambda it: it.inputs[expr])
            guess = ceil_div(largest.inputs[expr], max(largest.outputs[axis], 1))
            # A guess is exact only while its square is under the size that it comes from.
            for by in [*self.integer_options(), *[guess] * (0 < guess**2 < largest.inputs[expr])]:
                if all(it.outputs[axis] == ceil_div(it.inputs[expr], by) for it in trials):
                    return ceil_div(size, by)
        return None

    def specialise(self, exprs: Iterable[sympy.Expr]) -> None:
        """For a size that depends on data, this raises PyTorch's own error."""
        for expr in exprs:
            int(self.sizes[expr])


def output_forms(op: Op, inputs: Sequence[Tensor | None], options: Any) -> Sequence[Form | None]:
    probe = Probe(op, inputs, options)
    now = probe.trial()
    trials = [now, *(it for expr in probe.free for it in probe.vary(expr))]
    if all(it.outputs.keys() == now.outputs.keys() for it in trials):
        changing = {axis for it in trials for axis, _ in it.outputs.items() - now.outputs.items()}
        rules = {axis: probe.rule(axis, trials) for axis in changing}
        if all(it is not None for it in rules.values()):
            return [
                it and (it[0], [rules.get((at, axis), size) for axis, size in enumerate(it[1])])
                for at, it in enumerate(now.forms)
            ]
    probe.specialise(probe.free)
    return now.forms


def form_of(tensor: Any) -> Form:
    shape = [it if isinstance(it, int) else it.node.expr for it in tensor.shape]
    return str(tensor.dtype).removeprefix("torch."), shape


def ceil_div(size: Any, by: int) -> Any:
    return (size + (by - 1)) // by
