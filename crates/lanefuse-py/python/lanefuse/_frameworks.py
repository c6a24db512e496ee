"""What the native part asks about tensors that are not PyTorch's."""

import sys
from typing import Any

from lanefuse._native import Array


def is_of(module: str, tensor: object) -> bool:
    return isinstance(tensor, getattr(sys.modules.get(module), "ndarray", ()))


def is_masked(tensor: object) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))


def is_mutable(tensor: object) -> bool:
    """For a tensor whose capsule does not tell. NumPy shares no read-only array in such a one."""
    return is_of("numpy", tensor) or is_of("cupy", tensor)


def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """A new tensor beside `like`, if its framework is known to let that be written."""
    if not is_mutable(like):
        return None
    if dtype == "bfloat16":
        raise TypeError("arrays of this kind share no bfloat16")
    dtype = "uint8" if dtype.startswith("float8") else dtype
    if is_of("numpy", like):
        return sys.modules["numpy"].empty(shape, dtype)
    with like.device:
        return sys.modules["cupy"].empty(shape, dtype)


def adopt(like: Any, array: Array) -> object:
    """The array as a tensor of `like`'s kind, if its framework has the usual function for that."""
    if hasattr(like, "__array_namespace__"):
        framework = like.__array_namespace__()
    else:
        framework = sys.modules.get(type(like).__module__.partition(".")[0])
    return framework.from_dlpack(array) if hasattr(framework, "from_dlpack") else array
