"""What a call would do."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lanefuse._declarations import OPS


@dataclass(frozen=True)
class Plan:
    """What a call would run, need and give."""

    variant: str
    # For people. Its wording may change.
    reason: str
    workspace_bytes: int
    # The type's name and the shape of each output that the arguments allow.
    outputs: Mapping[str, tuple[str, tuple[int, ...]]]


def plan(op: Callable[..., object], /, *args: object, **keywords: object) -> Plan:
    """Tell what `op(*args, **keywords)` would do, without running it."""
    if getattr(op, "__module__", None) != "lanefuse._ops" or op.__name__ not in OPS:
        raise TypeError(f"plan: `op`: expected a function such as lanefuse.add, got {op!r}")
    declared, bound = OPS[op.__name__], inspect.signature(op).bind(*args, **keywords)
    bound.apply_defaults()
    variant, reason, workspace_bytes, forms = declared.native.plan(
        tuple(bound.arguments[it.name] for it in declared.inputs),
        tuple(bound.arguments[it.name] for it in declared.options),
        bound.arguments["variant"],
    )
    named = zip(declared.outputs, forms, strict=True)
    outputs = {it.name: (form[0], tuple(form[1])) for it, form in named if form}
    return Plan(variant, reason, workspace_bytes, outputs)
