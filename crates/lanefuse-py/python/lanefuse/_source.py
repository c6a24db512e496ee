"""Writes the ops' functions and result classes, or their stubs, from the declarations."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lanefuse._declarations import OPS, Op, Option, TensorSpec

HEADER = """\
# Made from the ops' declarations. To renew it: cargo xtask check wheel --update
from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, Literal, TypeVar

from lanefuse._results import Outputs, Result, Tensor

_T = TypeVar("_T", bound=Tensor)
"""
DOCSTRING_COLUMNS = 88


class Parameter(NamedTuple):
    name: str
    annotation: str
    # As source text. It is empty for one that is required.
    default: str
    about: str

    def __str__(self) -> str:
        return f"{self.name}: {self.annotation}" + (self.default and f" = {self.default}")


def module(is_stub: bool) -> str:
    names = [*OPS, *(result_name(op) for op in OPS.values() if len(op.outputs) > 1)]
    parts = [HEADER.replace("from __future__ import annotations\n\n", "") if is_stub else HEADER]
    parts.append(f"__all__ = {sorted(names)}\n")
    for op in OPS.values():
        if len(op.outputs) > 1:
            parts.append(result_class(op, is_stub))
        parts.append(function(op, is_stub))
    return "\n".join(parts)


def result_name(op: Op) -> str:
    return op.name.title().replace("_", "") + "Result"


def result_class(op: Op, is_stub: bool) -> str:
    names = [it.name for it in op.outputs]
    required = [it.name for it in op.outputs if not it.is_optional]
    lines = [f'"""What `{op.name}` gives. It unpacks to {", ".join(required) or "nothing"}."""', ""]
    if is_stub:
        lines += [f"{it.name}: _T" + " | None" * it.is_optional for it in op.outputs]
        lines.append("def __iter__(self) -> Iterator[_T]: ...")
    else:
        lines += [f"__slots__ = _fields = {tuple(names)}", f"def __init__(self, {listed(names)}):"]
        lines += [f"    self.{name} = {name}" for name in names]
        lines.append(
            f"def __iter__(self): return iter(({listed(f'self.{it}' for it in required)}))"
        )
    return f"class {result_name(op)}(Result, Generic[_T]):\n{indented(lines)}"


def function(op: Op, is_stub: bool) -> str:
    by_place, by_name = positional(op), list(keywords(op))
    result = f"{result_name(op)}[_T]" if len(op.outputs) > 1 else "_T"
    signature = ", ".join(map(str, [*by_place, "*", *by_name]))
    lines = [*docstring(op, by_place + by_name), *([] if is_stub else body(op))]
    return f"def {op.name}({signature}) -> {result}:\n{indented(lines)}"


def body(op: Op) -> Iterator[str]:
    """The locals start with an underscore, since the parameters may have any other name."""
    wanted = (f"True if {it.name} else False" if op.has_switch(it) else "True" for it in op.outputs)
    yield f"_outputs = ({listed(wanted)})"
    names = tuple(it.name for it in op.outputs)
    yield f"if out is not None: _outputs = _placed({op.name!r}, {names}, _outputs, out)"
    inputs, options = listed(it.name for it in op.inputs), listed(it.name for it in op.options)
    call = f"_run_{op.name}(({inputs}), ({options}), _outputs, workspace, variant)"
    yield f"return {result_name(op)}(*{call})" if len(op.outputs) > 1 else f"return {call}[0]"


def positional(op: Op) -> list[Parameter]:
    required = [it for it in op.inputs if not it.is_optional]
    return [
        Parameter(it.name, "Tensor" if place else "_T", "", about_tensor(it))
        for place, it in enumerate(required)
    ]


def keywords(op: Op) -> Iterator[Parameter]:
    tensors = {it.name: it for it in op.inputs if it.is_optional}
    for name, tensor in tensors.items():
        if not op.has_option(name):
            yield Parameter(name, "Tensor | None", "None", about_tensor(tensor))
    for option in op.options:
        yield of_option(option, tensors.get(option.name))
    for output in filter(op.has_switch, op.outputs):
        about = "Whether to give that output, where the other arguments allow."
        yield Parameter(output.name, "bool", str(not output.is_on_request), about)
    about = "Tensors to write: the first output, or several in a tuple, a dict or a result."
    yield Parameter("out", "Outputs | None", "None", about)
    about = "A contiguous tensor for temporary use, of the size that `plan` tells."
    yield Parameter("workspace", "Tensor | None", "None", about)
    yield Parameter("variant", "str | None", "None", "Forces one of the op's variants.")


def of_option(option: Option, twin: TensorSpec | None) -> Parameter:
    annotation = f"Literal{list(option.choices)}" if option.choices else option.kind
    about = f"{option.about}."
    if twin:
        annotation, about = (
            f"{annotation} | Tensor",
            f"{about} Or {' or '.join(twin.types)} {twin.axes}.",
        )
    if option.default is None and not option.is_required:
        annotation += " | None"
    return Parameter(
        option.name, annotation, "" if option.is_required else repr(option.default), about
    )


def about_tensor(tensor: TensorSpec) -> str:
    in_place = f" It may be written over `{'` or `'.join(tensor.replaces)}`." * bool(
        tensor.replaces
    )
    return f"{' or '.join(tensor.types)} {tensor.axes}. {tensor.about}.{in_place}"


def docstring(op: Op, parameters: Iterable[Parameter]) -> Iterator[str]:
    def entry(name: str, about: str) -> list[str]:
        text, indent = f"{name}: {about}", " " * 4
        return textwrap.wrap(
            text, DOCSTRING_COLUMNS, initial_indent=indent, subsequent_indent=2 * indent
        )

    yield from [f'"""{op.about}.', "", "Args:"]
    for parameter in parameters:
        yield from entry(parameter.name, parameter.about)
    yield from ["", "Returns:"]
    for output in op.outputs:
        yield from entry(output.name + " (optional)" * output.is_optional, about_tensor(output))
    yield '"""'


def listed(items: Iterable[str]) -> str:
    return "".join(f"{item}, " for item in items)


def indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), " " * 4) + "\n"
