"""The peers of copy, fill and scale: PyTorch's one kernel for each."""

from collections.abc import Iterator

import torch
from torch import Tensor

from harness import DTYPES, Peer, Problem, Setup, Tensors

ROWS, COLUMNS = {"cuda": 162_078, "cpu": 162_078 // 4}, 768
CHECKED_ROWS = 64


def normal(setup: Setup, dtype: str) -> Tensor:
    return torch.randn(ROWS[setup.device], COLUMNS, device=setup.device, dtype=DTYPES[dtype])


def label(setup: Setup, dtype: str) -> str:
    return f"{dtype} {ROWS[setup.device]}x{COLUMNS}"


def copy_problem(setup: Setup, source: str, target: str) -> Problem:
    def check(inputs: Tensors, outputs: Tensors) -> None:
        expected = inputs[0][:CHECKED_ROWS].to(DTYPES[target])
        torch.testing.assert_close(outputs[0][:CHECKED_ROWS], expected, rtol=0, atol=0)

    return Problem(
        label(setup, source) + ("" if source == target else f" to {target} nearest"),
        lambda: [normal(setup, source), normal(setup, target)],
        check,
        [Peer("torch", lambda: lambda x, y: [y.copy_(x)])],
    )


def copy_problems(setup: Setup) -> Iterator[Problem]:
    pairs = [("f32", "f32"), ("f32", "bf16"), ("bf16", "f32")]
    return (copy_problem(setup, *pair) for pair in pairs)


def fill_problems(setup: Setup) -> Iterator[Problem]:
    def check(_: Tensors, outputs: Tensors) -> None:
        torch.testing.assert_close(outputs[0], torch.full_like(outputs[0], 0.3))

    peer = Peer("torch", lambda: lambda x: [x.fill_(0.3)])
    yield Problem(label(setup, "f32"), lambda: [normal(setup, "f32")], check, [peer])


def scale_problem(setup: Setup, dtype: str) -> Problem:
    def make_inputs() -> Tensors:
        x = normal(setup, dtype)
        return [x, x[:CHECKED_ROWS].clone()]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        torch.testing.assert_close(outputs[0][:CHECKED_ROWS], -inputs[1])

    peer = Peer("torch", lambda: lambda x, _: [x.mul_(-1.0)])
    return Problem(label(setup, dtype), make_inputs, check, [peer])


def scale_problems(setup: Setup) -> Iterator[Problem]:
    return (scale_problem(setup, dtype) for dtype in ["f32", "bf16"])
