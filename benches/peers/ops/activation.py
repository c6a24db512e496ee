"""The peers of gelu and glu: PyTorch's own."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from harness import Call, Peer, Problem, Setup, Tensors

MANY_ROWS = {"cuda": 16384, "cpu": 2048}
CHECKED_ROWS = 64


def gelu(kind: str, x: Tensor) -> Tensors:
    return [functional.gelu(x, approximate="tanh" if kind == "tanh" else "none")]


def swiglu(gate: Tensor, up: Tensor) -> Tensors:
    return [functional.silu(gate).mul_(up)]


def problem(setup: Setup, kind: str, call: Call, inputs: int, rows: int, columns: int) -> Problem:
    def make_inputs() -> Tensors:
        random = partial(torch.randn, device=setup.device, dtype=torch.bfloat16)
        return [random(rows, columns) for _ in range(inputs)]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        expected = call(*(it[:CHECKED_ROWS].double() for it in inputs))[0]
        got = outputs[0][:CHECKED_ROWS].double()
        torch.testing.assert_close(got, expected, rtol=0.02, atol=1e-4)

    label = f"bf16 {rows}x{columns} {kind}"
    return Problem(label, make_inputs, check, [Peer("torch", lambda: call)])


def gelu_problems(setup: Setup) -> Iterator[Problem]:
    many = MANY_ROWS[setup.device]
    for kind, rows in [("tanh", 1), ("tanh", many), ("exact", many)]:
        yield problem(setup, kind, partial(gelu, kind), 1, rows, 3072)


def glu_problems(setup: Setup) -> Iterator[Problem]:
    for rows in [1, 128, MANY_ROWS[setup.device] // 4]:
        yield problem(setup, "swiglu", swiglu, 2, rows, 14336)
