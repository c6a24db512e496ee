"""Cross-entropy with autograd."""

from typing import Any, Literal

import torch
from torch import Tensor

import lanefuse
from lanefuse.torch._library import with_autograd
from lanefuse.torch._rows import with_contiguous_rows


class RowLosses(torch.autograd.Function):
    """Keeps only the logits. Backward reads them once more, which costs less than scaling a
    gradient that forward had written, and rounds only once."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, ignore_index: int, classes: int | None
    ) -> Tensor:
        ctx.save_for_backward(logits, targets)
        ctx.ignore_index, ctx.classes = ignore_index, classes
        return lanefuse.cross_entropy(
            logits, targets, ignore_index=ignore_index, classes=classes
        ).loss

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, None, None, None]:
        result = lanefuse.cross_entropy(
            *ctx.saved_tensors,
            grad_scale=with_contiguous_rows(grad_loss),
            ignore_index=ctx.ignore_index,
            classes=ctx.classes,
            grad_logits=True,
        )
        return result.grad_logits, None, None, None


ROW_LOSSES = with_autograd(
    "row_losses(Tensor logits, Tensor targets, int ignore_index, int? classes) -> Tensor",
    RowLosses.apply,
)


def cross_entropy(
    logits: Tensor,
    targets: Tensor,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    classes: int | None = None,
) -> Tensor:
    """As `torch.nn.functional.cross_entropy`, with the classes on the last axis.

    The loss is f32, and the gradient has the logits' type. No copy of the logits is made in f32.

    Args:
        logits: f32, f16 or bf16 [..., V].
        targets: [...]. Each row's class. One that is neither a class nor ignored gives NaN.
        ignore_index: A row with this target has no loss, and does not count in the mean.
        reduction: What to make of the rows' losses.
        classes: The columns from here on are padding.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(
            f"cross_entropy: `reduction`: expected mean, sum or none, got {reduction!r}"
        )
    logits, targets = with_contiguous_rows(logits), with_contiguous_rows(targets)
    losses: Tensor = ROW_LOSSES(logits, targets, ignore_index, classes)
    if reduction == "mean":
        return losses.sum() / (targets != ignore_index).sum()
    return losses.sum() if reduction == "sum" else losses
