"""Registers the ops with torch.library, and sends them there while PyTorch traces.

Each becomes three operators: NAME returns new outputs, NAME_into writes given ones, and NAME_empty
only allocates. All take the op's inputs and options in their declared order.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _pytree

from lanefuse import _ops
from lanefuse._declarations import OPS, Op
from lanefuse._native import NO_AUTOGRAD
from lanefuse._results import Result
from lanefuse.torch._shapes import output_forms

# Its operators last as long as it does.
LIBRARY = torch.library.Library("lanefuse", "DEF")


def register_all() -> None:
    for op in OPS.values():
        Operators(op).register()
        setattr(_ops, f"_run_{op.name}", traceable(op))
    for kind in Result.__subclasses__():
        _pytree.register_pytree_node(
            kind,
            lambda result: ([getattr(result, it) for it in result._fields], None),
            partial(result_of, kind),
            serialized_type_name=f"lanefuse.{kind.__name__}",
        )


def result_of(kind: Callable[..., Result], fields: Sequence[Any], _: None) -> Result:
    return kind(*fields)


def is_traced() -> bool:
    """By torch.compile, torch.export or a dispatch mode."""
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0


def with_autograd(schema: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, as one operator in a trace. Torch.export and torch.func would otherwise take
    an `autograd.Function` for its forward pass alone."""
    name = LIBRARY.define(schema)
    LIBRARY.impl(name, function, "CompositeImplicitAutograd")
    operator = getattr(torch.ops.lanefuse, name)
    return lambda *args: (operator if is_traced() else function)(*args)


class Operators:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.options = slice(len(op.inputs), len(op.inputs) + len(op.options))
        self.names = [it.name for specs in (op.inputs, op.options, op.outputs) for it in specs]
        self.names.append("workspace")

    def register(self) -> None:
        op = self.op
        shared = [f"Tensor? {it.name}" for it in op.inputs]
        for it in op.options:
            is_optional = it.default is None and not it.is_required
            shared.append(f"{it.kind}{'?' * is_optional} {it.name}_option")
        names = [*(f"out_{it.name}" for it in op.outputs), "workspace"]
        written = [f"Tensor(a{at}!)? {name}" for at, name in enumerate(names)]
        returned = ", ".join(["Tensor?"] * len(op.outputs))
        for suffix, more, results, real, fake in [
            ("", ["bool[] wanted"], returned, self.run, self.empty),
            ("_empty", ["bool[] wanted"], returned, self.empty, self.empty),
            ("_into", written, "", self.run_into, lambda *_: None),
        ]:
            name = op.name + suffix
            LIBRARY.define(f"{name}({', '.join([*shared, *more, 'str? variant'])}) -> ({results})")
            LIBRARY.impl(name, real, "CompositeExplicitAutograd")
            torch.library.register_fake(f"lanefuse::{name}", fake, lib=LIBRARY)
            guard = partial(self.refuse_gradients, getattr(torch.ops.lanefuse, name).default)
            LIBRARY.impl(name, guard, "Autograd")

    def returned(self, outputs: Sequence[Tensor | None]) -> Any:
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def run(self, *args: Any) -> Any:
        inputs, (wanted, variant) = args[: self.options.start], args[self.options.stop :]
        outputs = self.op.native.run(inputs, args[self.options], tuple(wanted), None, variant)
        return self.returned(outputs)

    def run_into(self, *args: Any) -> None:
        *given, workspace, variant = args[self.options.stop :]
        outputs = tuple(False if it is None else it for it in given)
        inputs = args[: self.options.start]
        self.op.native.run(inputs, args[self.options], outputs, workspace, variant)

    def empty(self, *args: Any) -> Any:
        forms = output_forms(self.op, args[: self.options.start], args[self.options])
        return self.returned(
            [
                args[0].new_empty(form[1], dtype=getattr(torch, form[0])) if form and want else None
                for form, want in zip(forms, args[self.options.stop], strict=True)
            ]
        )

    def refuse_gradients(self, operator: Callable[..., Any], *args: Any) -> Any:
        """In autograd's place, where it can still be seen that one would be lost."""
        is_recording, is_dual = torch.is_grad_enabled(), forward_ad._current_level >= 0
        for name, arg in zip(self.names, args, strict=False) if is_recording or is_dual else ():
            if isinstance(arg, Tensor):
                if is_recording and arg.requires_grad:
                    raise RuntimeError(f"{self.op.name}: `{name}`: {NO_AUTOGRAD}")
                if is_dual and forward_ad.unpack_dual(arg).tangent is not None:
                    raise RuntimeError(f"{self.op.name}: `{name}`: its tangent would be lost")
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*args)


def traceable(op: Op) -> Callable[..., Any]:
    """What stands in for the native `run`. Outside a trace it calls that, which costs less."""
    native, count = op.native.run, len(op.outputs)
    new, empty, into = (getattr(torch.ops.lanefuse, op.name + it) for it in ["", "_empty", "_into"])
    defaults = tuple(it.default if op.has_input(it.name) else None for it in op.options)
    has_twin = tuple(op.has_option(it.name) for it in op.inputs)

    def run(inputs: Any, options: Any, outputs: Any, workspace: Any, variant: str | None) -> Any:
        if not (is_traced() and isinstance(inputs[0], Tensor)):
            return native(inputs, options, outputs, workspace, variant)
        shared = [
            None if twin and not isinstance(it, Tensor) else it
            for it, twin in zip(inputs, has_twin, strict=True)
        ]
        shared += [
            default if default is not None and isinstance(it, Tensor) else it
            for it, default in zip(options, defaults, strict=True)
        ]
        is_given = [not isinstance(it, bool) for it in outputs]
        wanted = [isinstance(it, bool) and it for it in outputs]
        is_functional = workspace is None and not any(is_given)
        made = (new if is_functional else empty)(*shared, wanted, variant)
        made = made if count > 1 else (made,)
        if is_functional:
            return made
        written = [outputs[at] if is_given[at] else made[at] for at in range(count)]
        into(*shared, *written, workspace, variant)
        return written

    return run
