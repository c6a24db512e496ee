"""The peers of sum: torch.sum into f32, eager and compiled."""

from collections.abc import Iterator

import torch
from torch import Tensor

from harness import DTYPES, Peer, Problem, Setup, Tensors, compiled

TOKENS = {"cuda": 16_384, "cpu": 4096}


def problem(setup: Setup, dtype: str, shape: list[int], axes: range) -> Problem:
    dims = list(axes)

    def call(x: Tensor) -> Tensors:
        return [x.sum(dims, dtype=torch.float32)]

    def make_inputs() -> Tensors:
        return [torch.randn(shape, device=setup.device, dtype=DTYPES[dtype])]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        expected = inputs[0].sum(dims, dtype=torch.float64)
        terms = inputs[0].numel() / expected.numel()
        torch.testing.assert_close(outputs[0].double(), expected, rtol=0, atol=1e-6 * terms)

    peers = [Peer("torch", lambda: call)]
    if setup.compile:
        peers.append(Peer("torch.compile", lambda: compiled(call), is_rehearsed=True))
    label = f"{dtype} {'x'.join(map(str, shape))} axes={axes.start}..{axes.stop}"
    return Problem(label, make_inputs, check, peers)


def problems(setup: Setup) -> Iterator[Problem]:
    tokens = TOKENS[setup.device]
    yield problem(setup, "f32", [tokens], range(1))
    yield problem(setup, "f32", [tokens, 8192], range(2))
    yield problem(setup, "bf16", [8 * tokens, 768], range(1, 2))
    for dtype, columns in [("bf16", 768), ("bf16", 3072), ("f32", 8192)]:
        yield problem(setup, dtype, [tokens, columns], range(1))
