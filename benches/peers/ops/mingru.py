"""The peers of mingru: PyTorch, and the scans of fla and accelerated-scan around compiled gates."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from harness import DTYPES, Call, Peer, Problem, Setup, Tensors, compiled

TYPES = {"cuda": "bf16", "cpu": "f32"}
SHAPES = {
    "cuda": [(512, 64, 256), (4096, 64, 512), (64, 2048, 1024)],
    "cpu": [(128, 64, 128), (512, 64, 256), (4, 2048, 256)],
}
# A longer loop is thousands of launches, which no user would choose on a GPU.
MAX_LOOP_ON_GPU = 64
# Its backward reads beyond its tensors unless T is a multiple of this.
ACCELERATED_SCAN_BLOCK = 2048
CHECKED_SEQUENCES = 2
# The scans get their gates in the activations' type.
RELATIVE_ERROR = 0.03

# From a and b to h, all [B, T, H].
type Scan = Callable[[Tensor, Tensor], Tensor]
type Layer = Callable[[Tensor, Tensor | None], Tensor]


def candidate(a: Tensor) -> Tensor:
    return torch.where(a >= 0, a + 0.5, a.sigmoid())


def loop(a: Tensor, b: Tensor) -> Tensor:
    states = [torch.zeros_like(a[:, 0])]
    for g, z in zip(candidate(a).unbind(1), b.sigmoid().unbind(1), strict=True):
        states.append(torch.lerp(states[-1], g, z))
    return torch.stack(states[1:], 1)


def log_space(a: Tensor, b: Tensor) -> Tensor:
    """The paper's parallel form."""
    kept = logsigmoid(-b.float()).cumsum(1)
    added = logsigmoid(b.float()) + candidate(a.float()).log()
    return (kept + (added - kept).logcumsumexp(1)).exp().to(a.dtype)


def mix(p: Tensor, x: Tensor, h: Tensor) -> Tensor:
    return torch.lerp(x, h, p.sigmoid())


def eager(scan: Scan) -> Layer:
    def layer(combined: Tensor, x: Tensor | None) -> Tensor:
        a, b, *p = combined.chunk(2 if x is None else 3, -1)
        return scan(a, b) if x is None else mix(p[0], x, scan(a, b))

    return layer


def around(scan: Callable[[Tensor, Tensor], Tensor], is_fla: bool) -> Layer:
    """fla takes the logarithm of what a step keeps, and accelerated-scan takes time last."""

    def before(combined: Tensor, parts: int) -> Tensors:
        a, b, *p = combined.chunk(parts, -1)
        added = b.sigmoid() * candidate(a)
        if is_fla:
            return added, logsigmoid(-b), *p
        return (-b).sigmoid().mT.contiguous(), added.mT.contiguous(), *p

    def after(h: Tensor, x: Tensor, p: Tensor) -> Tensor:
        return mix(p, x, h)

    gates, finish = compiled(before), compiled(after)

    def layer(combined: Tensor, x: Tensor | None) -> Tensor:
        first, second, *p = gates(combined, 2 if x is None else 3)
        h = scan(first, second) if is_fla else scan(first, second).mT
        return h if x is None else finish(h, x, p[0])

    return layer


def fla(function: str) -> Layer:
    scan = getattr(importlib.import_module("fla.ops.hgrn"), function)
    return around(lambda added, log_kept: scan(added, log_kept)[0], is_fla=True)


def accelerated_scan() -> Layer:
    return around(importlib.import_module("accelerated_scan.scalar").scan, is_fla=False)


def call_of(layer: Layer, has_x: bool, has_backward: bool) -> Call:
    """The inputs are `combined`, then `x` if there is one, and the gradient of y for backward."""

    def call(*inputs: Tensor) -> Tensors:
        leaves = [it.detach().requires_grad_(has_backward) for it in inputs[: 1 + has_x]]
        y = layer(leaves[0], leaves[1] if has_x else None)
        return (y.detach(), *torch.autograd.grad(y, leaves, inputs[-1])) if has_backward else (y,)

    return call


def check(reference: Call, inputs: Tensors, outputs: Tensors) -> None:
    expected = reference(*(it[:CHECKED_SEQUENCES].float() for it in inputs))
    for got, wanted in zip(outputs, expected, strict=True):
        error = (got[:CHECKED_SEQUENCES] - wanted).norm() / wanted.norm()
        if not error <= RELATIVE_ERROR:
            raise AssertionError(f"a relative error of {error:.3f}")


def problem(setup: Setup, shape: tuple[int, int, int], has_x: bool, has_backward: bool) -> Problem:
    batch, steps, channels = shape

    def peer(name: str, build: Callable[[], Layer], is_rehearsed: bool = False) -> Peer:
        return Peer(name, lambda: call_of(build(), has_x, has_backward), is_rehearsed)

    peers = [peer("torch, log-space", partial(eager, log_space))]
    if setup.device == "cpu" or steps <= MAX_LOOP_ON_GPU:
        peers.append(peer("torch, loop", partial(eager, loop)))
    if setup.device == "cuda" and importlib.util.find_spec("fla"):
        for function in ["fused_recurrent_hgrn", "chunk_hgrn"]:
            peers.append(peer(f"fla {function}", partial(fla, function), is_rehearsed=True))
    is_whole = steps % ACCELERATED_SCAN_BLOCK == 0
    if setup.device == "cuda" and is_whole and importlib.util.find_spec("accelerated_scan"):
        peers.append(peer("accelerated-scan", accelerated_scan, is_rehearsed=True))

    def make_inputs() -> Tensors:
        dtype = DTYPES[TYPES[setup.device]]
        random = partial(torch.randn, batch, steps, dtype=dtype, device=setup.device)
        others = (random(channels) for _ in range(has_x + has_backward))
        return random((2 + has_x) * channels).mul_(2), *others

    label = f"{TYPES[setup.device]} {batch}x{steps}x{channels}{'' if has_x else ' no-x'}"
    reference = call_of(eager(loop), has_x, has_backward)
    return Problem(label, make_inputs, partial(check, reference), peers)


def problems(setup: Setup, has_backward: bool) -> Iterator[Problem]:
    for shape in SHAPES[setup.device]:
        yield from (problem(setup, shape, has_x, has_backward) for has_x in [True, False])
