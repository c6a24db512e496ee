"""The peer of add: torch.add."""

from collections.abc import Iterator

import torch
from torch import Tensor

from harness import DTYPES, Peer, Problem, Setup, Tensors

SHAPES = {
    "cuda": [("f32", 1, 4096), ("f32", 16384, 768), ("bf16", 16384, 768)],
    "cpu": [("f32", 1, 4096), ("f32", 16384, 768), ("bf16", 16384, 768)],
}


def check(inputs: Tensors, outputs: Tensors) -> None:
    a, b, _ = inputs
    torch.testing.assert_close(outputs[0], (a.double() + b.double()).to(a.dtype))


def problem(setup: Setup, dtype: str, rows: int, columns: int) -> Problem:
    def random() -> Tensor:
        return torch.randn(rows, columns, device=setup.device, dtype=DTYPES[dtype])

    def add_into(a: Tensor, b: Tensor, out: Tensor) -> Tensors:
        return [torch.add(a, b, out=out)]

    # The output is given and rotates too: a fresh one would add page faults to the peer's time.
    return Problem(
        label=f"{dtype} {rows}x{columns}",
        make_inputs=lambda: [random(), random(), random()],
        check=check,
        peers=[Peer("torch.add", lambda: add_into)],
    )


def problems(setup: Setup) -> Iterator[Problem]:
    return (problem(setup, *shape) for shape in SHAPES[setup.device])
