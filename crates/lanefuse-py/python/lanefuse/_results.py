"""What ops give, and the ways to tell them where to put it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeAlias


class Tensor(Protocol):
    """Anything with DLPack."""

    def __dlpack__(self, *args: Any, **keywords: Any) -> Any: ...


class Result:
    """An op's outputs by name, with None for those that it did not give.

    It unpacks to the required ones, so that a later release can add optional ones.
    """

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(list(self.__iter__()))

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, at: int | slice) -> Any:
        return tuple(self.__iter__())[at]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._fields)
        return f"{type(self).__name__}({fields})"


Outputs: TypeAlias = Tensor | Sequence[Tensor | None] | Mapping[str, Tensor | None] | Result


def placed(op: str, names: Sequence[str], wanted: Sequence[bool], out: Any) -> tuple[object, ...]:
    """For each output, the tensor that `out` has for it, or else whether it is wanted."""
    if hasattr(out, "__dlpack__"):
        return (out, *wanted[1:])
    if isinstance(out, Result):
        out = {name: getattr(out, name) for name in out._fields}
    if isinstance(out, (tuple, list)):
        given = list(out)
    elif isinstance(out, Mapping):
        given = [out.get(name) for name in names]
        given += [name for name in out if name not in names]
    else:
        given = [out]
    if len(given) > len(names) or any(isinstance(it, bool) for it in given):
        raise ValueError(f"{op}: `out`: expected tensors for no more than {', '.join(names)}")
    given += [None] * (len(names) - len(given))
    return tuple([want if it is None else it for it, want in zip(given, wanted, strict=True)])
