"""The peers of rms_norm and layer_norm: PyTorch's own, eager and compiled."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from harness import DTYPES, Peer, Problem, Setup, Tensors, compiled

EPS = 1e-5
MANY_ROWS = {"cuda": 16384, "cpu": 2048}
CHECKED_ROWS = 64


def norm(is_centred: bool, weight: Tensor, bias: Tensor, x: Tensor, *residual: Tensor) -> Tensors:
    sums = [x + it for it in residual]
    rows = sums[0] if sums else x
    if is_centred:
        return [torch.nn.functional.layer_norm(rows, weight.shape, weight, bias, EPS), *sums]
    return [torch.nn.functional.rms_norm(rows, weight.shape, weight, EPS), *sums]


def problem(setup: Setup, is_centred: bool, dtype: str, rows: int, has_residual: bool) -> Problem:
    columns, call = 768 if is_centred else 4096, partial(norm, is_centred)

    def make_inputs() -> Tensors:
        shapes = [[columns]] * 2 + [[rows, columns]] * (1 + has_residual)
        return [torch.randn(shape, device=setup.device, dtype=DTYPES[dtype]) for shape in shapes]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        few = [*inputs[:2], *(it[:CHECKED_ROWS] for it in inputs[2:])]
        expected = call(*(it.double() for it in few))[0]
        got = outputs[0][:CHECKED_ROWS].double()
        torch.testing.assert_close(got, expected, rtol=0.02, atol=0.05)

    peers = [Peer("torch", lambda: call)]
    if setup.compile:
        peers.append(Peer("torch.compile", lambda: compiled(call), is_rehearsed=True))
    label = f"{dtype} {rows}x{columns}{' residual' if has_residual else ''}"
    return Problem(label, make_inputs, check, peers)


def problems(setup: Setup, is_centred: bool) -> Iterator[Problem]:
    many = MANY_ROWS[setup.device]
    shapes = [("bf16", 1, False), ("bf16", 128, True), ("bf16", many, False), ("bf16", many, True)]
    return (problem(setup, is_centred, *shape) for shape in [*shapes, ("f32", many, False)])
