from collections.abc import Sequence
from typing import Any, TypeAlias, final

_Form: TypeAlias = tuple[str, Sequence[int]]
_Values: TypeAlias = tuple[object, ...]

__version__: str
NO_AUTOGRAD: str
OPS: list[Op]

@final
class Array:
    """A finished result, which any framework takes through its `from_dlpack`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

@final
class Op:
    def describe(self) -> dict[str, Any]: ...
    def run(
        self,
        inputs: _Values,
        options: _Values,
        outputs: _Values,
        workspace: object,
        variant: str | None,
    ) -> tuple[Any, ...]: ...
    def plan(
        self, inputs: _Values, options: _Values, variant: str | None
    ) -> tuple[str, str, int, list[_Form | None]]: ...
    def forms(self, inputs: Sequence[_Form | None], options: _Values) -> list[_Form | None]: ...
