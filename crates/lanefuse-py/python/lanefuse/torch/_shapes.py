"""The outputs' shapes for inputs whose sizes may be symbols.

The library knows only numbers. So each symbolic size is tried at other values, to see which sizes
of the outputs follow it. Where that gives no simple rule, the graph is specialised to its value.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lanefuse._declarations import Op

Form = tuple[str, Sequence[Any]]
# An output and one of its axes.
Axis = tuple[int, int]


def output_forms(op: Op, inputs: Sequence[Tensor | None], options: Any) -> list[Form | None]:
    symbols = symbols_by_value(inputs)

    def forms_with(changed: Mapping[int, int]) -> list[Form | None]:
        def size(it: Any) -> int:
            return it if isinstance(it, int) else changed.get(value_of(it), value_of(it))

        def form(tensor: Tensor) -> Form:
            return str(tensor.dtype).removeprefix("torch."), [size(it) for it in tensor.shape]

        return op.native.forms([None if it is None else form(it) for it in inputs], options)

    forms = forms_with({})
    now = sizes(forms)
    rules: dict[Axis, Any] = {}
    for value, symbol in symbols.items():
        try:
            others = [value + 1, 2 * value + 3, value + 4099]
            trials = {it: sizes(forms_with({value: it})) for it in others} | {value: now}
            found = divisors(trials)
        except ValueError:
            found = None
        if found is None or found.keys() & rules.keys():
            torch._check(symbol == value)
        else:
            rules |= {axis: (symbol + (by - 1)) // by for axis, by in found.items()}
    return [
        form and (form[0], [rules.get((at, axis), size) for axis, size in enumerate(form[1])])
        for at, form in enumerate(forms)
    ]


def value_of(symbol: Any) -> int:
    """That of the call which is being traced. With none, `int` raises PyTorch's own error."""
    return int(symbol if symbol.node.hint is None else symbol.node.hint)


def symbols_by_value(inputs: Sequence[Tensor | None]) -> dict[int, Any]:
    """The op may need sizes to be equal, so those that are now must stay so."""
    symbols: dict[int, Any] = {}
    for size in (size for it in inputs if it is not None for size in it.shape):
        if not isinstance(size, int):
            torch._check(size == symbols.setdefault(value_of(size), size))
    return symbols


def sizes(forms: Sequence[Form | None]) -> dict[Axis, int]:
    present = [(at, form[1]) for at, form in enumerate(forms) if form]
    return {(at, axis): size for at, shape in present for axis, size in enumerate(shape)}


def divisors(trials: Mapping[int, Mapping[Axis, int]]) -> dict[Axis, int] | None:
    """For each axis that changes, the n for which it is the tried value over n, rounded up."""
    largest, found = max(trials), {}
    if any(it.keys() != trials[largest].keys() for it in trials.values()):
        return None
    for axis, size in trials[largest].items():
        if any(it[axis] != size for it in trials.values()):
            by = -(-largest // max(size, 1))
            if any(it[axis] != -(-value // by) for value, it in trials.items()):
                return None
            found[axis] = by
    return found
