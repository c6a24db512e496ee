"""The peer of matmul and its gradients: PyTorch, which calls cuBLAS or its CPU's BLAS."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from harness import DTYPES, Peer, Problem, Setup, Tensors

# GPT-2's layers and its output layer: N, K, and whether the weight is [N, K].
LAYERS = [(2304, 768, False), (3072, 768, False), (768, 3072, False), (50304, 768, True)]


def forward(a: Tensor, b: Tensor, *bias: Tensor) -> Tensors:
    return [torch.addmm(bias[0], a, b) if bias else a @ b.T]


def backward(a: Tensor, b: Tensor, grad: Tensor, is_transposed: bool, has_bias: bool) -> Tensors:
    """As autograd does it. The weight's gradient stays in 16 bits, which is less to write."""
    products = [grad @ b, grad.T @ a] if is_transposed else [grad @ b.T, a.T @ grad]
    return [*products, grad.sum(0)] if has_bias else products


def check(inputs: Tensors, outputs: Tensors, is_transposed: bool, is_backward: bool) -> None:
    """The first row of the first output."""
    weight = inputs[1].double().T if is_transposed else inputs[1].double()
    if is_backward:
        expected = weight @ inputs[2][0].double()
    else:
        expected = inputs[0][0].double() @ weight + sum(it.double() for it in inputs[2:])
    torch.testing.assert_close(outputs[0][0].double(), expected, rtol=0.02, atol=1.0)


def problem(setup: Setup, layer: tuple[int, int, bool], is_backward: bool) -> Problem:
    columns, depth, is_transposed = layer
    dtype, rows = ("f32", 256) if setup.device == "cpu" else ("bf16", 16384)
    rows = min(rows, 4096) if is_transposed else rows
    has_bias = layer == LAYERS[0] if is_backward else not is_transposed

    def make_inputs() -> Tensors:
        random = partial(torch.randn, device=setup.device, dtype=DTYPES[dtype])
        factors = [
            random(rows, depth),
            random((columns, depth) if is_transposed else (depth, columns)),
        ]
        if is_backward:
            return [*factors, random(rows, columns)]
        return [*factors, random(columns)] if has_bias else factors

    label = f"{dtype} {rows}x{columns}x{depth} {'NT' if is_transposed else 'NN'}"
    label += " to f32" * (is_backward and dtype != "f32") + " bias" * has_bias
    gradients = partial(backward, is_transposed=is_transposed, has_bias=has_bias)
    peer = Peer("torch eager", lambda: gradients if is_backward else forward)
    judge = partial(check, is_transposed=is_transposed, is_backward=is_backward)
    return Problem(label, make_inputs, judge, [peer])


def problems(setup: Setup, is_backward: bool) -> Iterator[Problem]:
    return (problem(setup, layer, is_backward) for layer in LAYERS)
