"""The peer of add: torch.add."""

from collections.abc import Iterator

import torch
from torch import Tensor

from harness import DTYPES, Peer, Problem, Setup, Tensors

# The type, a's shape and b's.
SHAPES = [
    ("bf16", [1, 4096], [1, 4096]),
    ("bf16", [16384, 768], [16384, 768]),
    ("bf16", [16384, 768], [768]),
    ("f32", [4096, 4096], [4096, 4096]),
]


def add_into(a: Tensor, b: Tensor, out: Tensor) -> Tensors:
    """The output is given, as lanefuse's is: a fresh one would add page faults to the time."""
    return [torch.add(a, b, out=out)]


def check(inputs: Tensors, outputs: Tensors) -> None:
    a, b, _ = inputs
    torch.testing.assert_close(outputs[0], (a.double() + b.double()).to(a.dtype))


def problem(setup: Setup, dtype: str, a: list[int], b: list[int]) -> Problem:
    def make_inputs() -> Tensors:
        return [torch.randn(shape, device=setup.device, dtype=DTYPES[dtype]) for shape in [a, b, a]]

    sizes = " + ".join("x".join(map(str, shape)) for shape in ([a] if a == b else [a, b]))
    return Problem(f"{dtype} {sizes}", make_inputs, check, [Peer("torch.add", lambda: add_into)])


def problems(setup: Setup) -> Iterator[Problem]:
    return (problem(setup, *shape) for shape in SHAPES)
