"""The peers of adamw and grad_norm: PyTorch's own, eager, fused and compiled.

They get one flat tensor with one decay, and round the working copy to nearest, which is less work.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from harness import DTYPES, Call, Peer, Problem, Setup, Tensors, compiled

GPT2 = 124_475_904
LR, BETA1, BETA2, EPS, DECAY = 0.05, 0.9, 0.95, 1e-8, 0.1
TAKEN = 9
CHECKED = 4096


def builtin_step(
    is_fused: bool,
    params: Tensor,
    grads: Tensor,
    m: Tensor,
    v: Tensor,
    step: Tensor,
    *working: Tensor,
) -> Tensors:
    adamw(
        [params],
        [grads],
        [m],
        [v],
        [],
        [step],
        foreach=False,
        fused=is_fused,
        capturable=params.is_cuda,
        amsgrad=False,
        maximize=False,
        beta1=BETA1,
        beta2=BETA2,
        lr=LR,
        weight_decay=DECAY,
        eps=EPS,
    )
    return [params, *(it.copy_(params) for it in working)]


def written_step(
    params: Tensor, grads: Tensor, m: Tensor, v: Tensor, step: Tensor, *working: Tensor
) -> Tensors:
    step.add_(1)
    m.mul_(BETA1).add_(grads * (1 - BETA1))
    v.mul_(BETA2).add_(grads * grads * (1 - BETA2))
    root = v.sqrt() * (1 - BETA2**step).rsqrt() + EPS
    params.mul_(1 - LR * DECAY).sub_(LR / (1 - BETA1**step) * m / root)
    return [params, *(it.copy_(params) for it in working)]


def restarting(call: Call) -> Call:
    """Peers share their tensors, so each first puts back the elements that are checked."""
    is_first = True

    def run(start: Tensor, *state: Tensor) -> Tensors:
        nonlocal is_first
        if is_first:
            is_first = False
            for tensor, head in zip(state[:4], start, strict=True):
                tensor[:CHECKED] = head
            state[4].fill_(TAKEN)
        return call(*state)

    return run


def adamw_problem(setup: Setup, has_copy: bool) -> Problem:
    size = GPT2 if setup.device == "cuda" else GPT2 // 8

    def make_inputs() -> Tensors:
        params, grads, m, root = (torch.randn(size, device=setup.device) * 0.01 for _ in range(4))
        state = [params, grads, m, root.square_()]
        start, step = torch.stack([it[:CHECKED] for it in state]), params.new_zeros(())
        return [start, *state, step, *([params.bfloat16()] if has_copy else [])]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        params, grads, m, v = inputs[0].double()
        (expected,) = written_step(params, grads, m, v, params.new_full((), TAKEN))
        for output in outputs:
            torch.testing.assert_close(output[:CHECKED], expected.to(output.dtype))

    peers = [
        Peer("torch", lambda: restarting(partial(builtin_step, False))),
        Peer("torch fused", lambda: restarting(partial(builtin_step, True))),
    ]
    if setup.compile:
        peers.append(
            Peer("torch.compile", lambda: restarting(compiled(written_step)), is_rehearsed=True)
        )
    return Problem(f"f32 {size}{' copy=bf16' if has_copy else ''}", make_inputs, check, peers)


def adamw_problems(setup: Setup) -> Iterator[Problem]:
    return (adamw_problem(setup, has_copy) for has_copy in [False, True])


def norm_and_factor(grads: Tensor) -> Tensors:
    """What clip_grad_norm_ does before it scales the gradients."""
    norm = torch.linalg.vector_norm(grads, dtype=torch.float32)
    return [norm, (1 / (norm + 1e-6)).clamp(max=1)]


def grad_norm_problem(setup: Setup, dtype: str) -> Problem:
    size = GPT2 if setup.device == "cuda" else GPT2 // 4

    def make_inputs() -> Tensors:
        return [torch.randn(size, device=setup.device, dtype=DTYPES[dtype]) * 0.01]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        # On a CPU, PyTorch's long sums in f32 drift this far.
        expected = torch.linalg.vector_norm(inputs[0], dtype=torch.float64)
        torch.testing.assert_close(outputs[0].double(), expected, rtol=0.01, atol=0)

    peers = [Peer("torch", lambda: norm_and_factor)]
    if setup.compile:
        peers.append(Peer("torch.compile", lambda: compiled(norm_and_factor), is_rehearsed=True))
    return Problem(f"{dtype} {size}", make_inputs, check, peers)


def grad_norm_problems(setup: Setup) -> Iterator[Problem]:
    return (grad_norm_problem(setup, dtype) for dtype in ["f32", "bf16"])
