"""The ops as the library declares them."""

from collections.abc import Sequence
from typing import NamedTuple

from lanefuse import _native


class TensorSpec(NamedTuple):
    name: str
    about: str
    axes: str
    types: Sequence[str]
    is_optional: bool
    is_on_request: bool
    replaces: Sequence[str]


class Option(NamedTuple):
    name: str
    about: str
    kind: str
    choices: Sequence[str]
    is_required: bool
    default: object


class Op:
    def __init__(self, native: _native.Op) -> None:
        fields = native.describe()
        self.native = native
        self.name: str = fields["name"]
        self.about: str = fields["about"]
        self.inputs = [TensorSpec(**it) for it in fields["inputs"]]
        self.outputs = [TensorSpec(**it) for it in fields["outputs"]]
        self.options = [Option(**it) for it in fields["options"]]

    def has_input(self, name: str) -> bool:
        return any(it.name == name for it in self.inputs)

    def has_option(self, name: str) -> bool:
        return any(it.name == name for it in self.options)

    def has_switch(self, output: TensorSpec) -> bool:
        """Whether a keyword of its own asks for it. An option of its name does that already."""
        return output.is_optional and not self.has_option(output.name)


OPS = {op.name: op for op in map(Op, _native.OPS)}
