"""Fused kernels for language-model and RL work, on any tensor with DLPack.

    probs, ids = lanefuse.softmax_topk(logits, k=50)

An op runs where its tensors are, copies none of them, and returns tensors of its first one's kind.
Import `lanefuse.torch` for torch.compile and for autograd.
"""

from lanefuse import _ops
from lanefuse._native import Array, __version__
from lanefuse._ops import *  # noqa: F403
from lanefuse._plan import Plan, plan
from lanefuse._results import Result

__all__ = ["Array", "Plan", "Result", "__version__", "plan"]
__all__ += _ops.__all__
