"""The one demand that ops make of strides."""

from torch import Tensor


def with_contiguous_rows(tensor: Tensor) -> Tensor:
    """The tensor itself if its last axis is contiguous, and otherwise a copy."""
    return tensor if tensor.dim() == 0 or tensor.stride(-1) == 1 else tensor.contiguous()
