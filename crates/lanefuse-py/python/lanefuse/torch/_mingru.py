"""The MinGRU recurrence with autograd, and a stack of such layers."""

from typing import Any

import torch
from torch import Tensor, nn

import lanefuse
from lanefuse.torch._library import with_autograd
from lanefuse.torch._rows import with_contiguous_rows


def rows_of(tensor: Tensor | None, dtype: torch.dtype | None = None) -> Tensor | None:
    return None if tensor is None else with_contiguous_rows(tensor.to(dtype or tensor.dtype))


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, combined: Tensor, x: Tensor | None, state: Tensor | None, resets: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        result = lanefuse.mingru(combined, x=x, state=state, resets=resets, checkpoints=True)
        ctx.save_for_backward(combined, x, resets, result.checkpoints)
        return result.y, result.final_state

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor, grad_final_state: Tensor) -> tuple[Tensor | None, ...]:
        combined, x, resets, checkpoints = ctx.saved_tensors
        grads = lanefuse.mingru_backward(
            combined,
            with_contiguous_rows(grad_y),
            x=x,
            resets=resets,
            checkpoints=checkpoints,
            grad_final_state=with_contiguous_rows(grad_final_state),
            grad_combined=ctx.needs_input_grad[0],
            grad_x=x is not None and ctx.needs_input_grad[1],
            grad_state=ctx.needs_input_grad[2],
        )
        return grads.grad_combined, grads.grad_x, grads.grad_state, None


def recur(*tensors: Any) -> Any:
    if torch.is_grad_enabled() and any(it is not None and it.requires_grad for it in tensors):
        return Recurrence.apply(*tensors)
    combined, x, state, resets = tensors
    return tuple(lanefuse.mingru(combined, x=x, state=state, resets=resets))


RECUR = with_autograd(
    "recur(Tensor combined, Tensor? x, Tensor? state, Tensor? resets) -> (Tensor, Tensor)", recur
)


def mingru(
    combined: Tensor,
    *,
    x: Tensor | None = None,
    state: Tensor | None = None,
    resets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`lanefuse.mingru` with autograd. Gives `y`, and the final state in f32.

    `x` is converted to the type of `combined`, from which it differs under autocast.
    """
    y, final_state = RECUR(
        with_contiguous_rows(combined),
        rows_of(x, combined.dtype),
        rows_of(state, torch.float32),
        rows_of(resets),
    )
    return y, final_state


class MinGRU(nn.Module):
    """Layers of MinGRU with highway connections. The interface and the parameters' names are those
    of PufferLib 4's, whose policies pass it keywords that it has no use for."""

    def __init__(self, hidden_size: int, num_layers: int = 1, **_: object) -> None:
        super().__init__()
        self.hidden_size, self.num_layers = hidden_size, num_layers
        linears = (nn.Linear(hidden_size, 3 * hidden_size, bias=False) for _ in range(num_layers))
        self.layers = nn.ModuleList(linears)

    def initial_state(
        self, batch_size: int, device: torch.device | str | None = None
    ) -> tuple[Tensor]:
        """Zeros, f32 [layers, B, H]. By default they are on the parameters' device."""
        device = self.layers[0].weight.device if device is None else device
        shape = (self.num_layers, batch_size, self.hidden_size)
        return (torch.zeros(shape, dtype=torch.float32, device=device),)

    def forward_eval(self, h: Tensor, state: tuple[Tensor]) -> tuple[Tensor, tuple[Tensor]]:
        """One step of `h` [B, H]. Gives the output and the next state, and leaves `state` alone."""
        h, finals = h.unsqueeze(1), []
        for layer, before in zip(self.layers, state[0].unbind(0), strict=True):
            h, final = mingru(layer(h), x=h, state=before)
            finals.append(final)
        return h.squeeze(1), (torch.stack(finals),)

    def forward_train(self, h: Tensor, resets: Tensor | None = None) -> Tensor:
        """Whole sequences `h` [B, T, H], from a state of zeros.

        Where `resets` [B, T] is true, the state is cleared before that step.
        """
        for layer in self.layers:
            h, _ = mingru(layer(h), x=h, resets=resets)
        return h

    forward = forward_train
