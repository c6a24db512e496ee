"""The peer of the attention ops: PyTorch's scaled_dot_product_attention.

For a decode step it is given just the keys that count, so it knows the length beforehand.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness import DTYPES, Call, Peer, Problem, Setup, Tensors

# The type, the heads of the queries and of the keys, and their size.
type Model = tuple[str, int, int, int]
GPT2: Model = ("bf16", 12, 12, 64)
SMOL: Model = ("f32", 9, 3, 64)
LLAMA: Model = ("bf16", 32, 8, 128)
LLAMA_70B: Model = ("bf16", 64, 8, 128)
NARROW_LLAMA: Model = ("bf16", 8, 2, 128)


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensors:
    out = torch.nn.functional.scaled_dot_product_attention(
        *(it.transpose(1, 2) for it in [q, k, v]),
        is_causal=q.shape[1] > 1,
        enable_gqa=q.shape[2] != k.shape[2],
    )
    return [out.transpose(1, 2)]


def check(inputs: Tensors, outputs: Tensors) -> None:
    """The last query of the first head, which sees every key."""
    q, k, v = (it[0, :, 0].double() for it in inputs[:3])
    expected = (k @ q[-1] / q.shape[-1] ** 0.5).softmax(0) @ v
    torch.testing.assert_close(outputs[0][0, -1, 0].double(), expected, rtol=0.02, atol=0.01)


def problem(setup: Setup, model: Model, batch: int, queries: int, keys: int, form: str) -> Problem:
    dtype, heads, kv_heads, head_len = model

    def make_inputs() -> Tensors:
        random = partial(torch.randn, device=setup.device, dtype=DTYPES[dtype])
        k, v = (random(batch, keys, kv_heads, head_len) for _ in range(2))
        return random(batch, queries, heads, head_len), k, v

    label = f"{dtype} B={batch} " + form.format(f"H={heads}/{kv_heads} D={head_len}")
    return Problem(label, make_inputs, check, [Peer("torch SDPA", lambda: attend)])


def differentiate(q: Tensor, k: Tensor, v: Tensor, grad_out: Tensor) -> Tensors:
    leaves = [it.detach().requires_grad_() for it in [q, k, v]]
    out = attend(*leaves)[0]
    return [out.detach(), *torch.autograd.grad(out, leaves, grad_out)]


def kernels(setup: Setup, model: Model, call: Call) -> list[Peer]:
    """Each of SDPA's fast kernels, where it has several."""

    def using(backend: SDPBackend, *inputs: Tensor) -> Tensors:
        with sdpa_kernel(backend):
            return call(*inputs)

    if setup.device == "cpu" or model[0] == "f32":
        return [Peer("torch SDPA", lambda: call)]
    return [
        Peer("torch SDPA, cuDNN", lambda: partial(using, SDPBackend.CUDNN_ATTENTION)),
        Peer("torch SDPA, flash", lambda: partial(using, SDPBackend.FLASH_ATTENTION)),
    ]


def prompt(setup: Setup, model: Model, batch: int, tokens: int) -> Problem:
    plain = problem(setup, model, batch, tokens, tokens, f"T={tokens}/{tokens} {{}} causal")
    return replace(plain, peers=kernels(setup, model, attend))


def attention_problems(setup: Setup) -> Iterator[Problem]:
    many = 1 if setup.device == "cpu" else 16
    shapes = [(SMOL, 1, 512), (LLAMA, 1, 512), (GPT2, many, 1024), (NARROW_LLAMA, many, 1024)]
    return (prompt(setup, *shape) for shape in shapes)


def training(setup: Setup, model: Model, batch: int) -> Problem:
    forward = prompt(setup, model, batch, 1024)

    def make_inputs() -> Tensors:
        q, k, v = forward.make_inputs()
        return q, k, v, torch.randn_like(q)

    return replace(forward, make_inputs=make_inputs, peers=kernels(setup, model, differentiate))


def training_problems(setup: Setup) -> Iterator[Problem]:
    shapes = [(GPT2, 1)] if setup.device == "cpu" else [(GPT2, 16), (NARROW_LLAMA, 16)]
    return (training(setup, *shape) for shape in shapes)


def decode_problems(setup: Setup) -> Iterator[Problem]:
    many = 4 if setup.device == "cpu" else 64
    steps = [
        *((GPT2, 1, 1024, length) for length in [128, 256, 1024]),
        (SMOL, 1, 2048, 256),
        *((LLAMA, 1, 2048, length) for length in [128, 256, 1024]),
        (LLAMA, 1, 32768, 32768),
        (LLAMA, many, 256, 256),
        (LLAMA, many, 2048, 2048),
        (LLAMA_70B, 1, 32768, 32768),
        (LLAMA_70B, many, 2048, 2048),
    ]
    for model, batch, capacity, length in steps:
        yield problem(setup, model, batch, 1, length, f"S={capacity} {{}} length={length}")
