"""The peers of gated_rmsnorm_quant: PyTorch, alone and with vLLM's quantiser."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from harness import Call, Peer, Problem, Setup, Tensors, compiled, load_vllm

HEADS, HEAD_LEN = 32, 128
TOKENS = {"cuda": [1, 128, 16384], "cpu": [1, 128, 2048]}
EPS, LEAST_PEAK, FP8_MAX = 1e-6, 1e-10, 448.0
CHECKED_TOKENS = 64


def gated_norm(x: Tensor, z: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    norm = (wide.square().mean(-1, keepdim=True) + EPS).rsqrt()
    return wide * norm * weight.float() * torch.nn.functional.silu(z.float())


def whole_op(x: Tensor, z: Tensor, weight: Tensor) -> Tensors:
    y = gated_norm(x, z, weight)
    scales = y.abs().amax(-1, keepdim=True).clamp(min=LEAST_PEAK) / FP8_MAX
    return (y / scales).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn), scales


def narrow_gated_norm(x: Tensor, z: Tensor, weight: Tensor) -> Tensor:
    return gated_norm(x, z, weight).to(x.dtype).flatten(1)


def vllm(setup: Setup, tokens: int) -> Call:
    load_vllm(setup)
    q = torch.empty(tokens, HEADS * HEAD_LEN, dtype=torch.float8_e4m3fn, device=setup.device)
    scales = torch.empty(tokens, HEADS, device=setup.device)
    norm, quantize = compiled(narrow_gated_norm), torch.ops._C.per_token_group_fp8_quant

    def call(x: Tensor, z: Tensor, weight: Tensor) -> Tensors:
        y = norm(x, z, weight)
        quantize(y, q, scales, HEAD_LEN, LEAST_PEAK, -FP8_MAX, FP8_MAX, False, False, False)
        return q, scales

    return call


def check(inputs: Tensors, outputs: Tensors) -> None:
    x, z, q, scales = (tensor[:CHECKED_TOKENS] for tensor in [*inputs[:2], *outputs])
    y = gated_norm(x, z, inputs[2])
    restored = q.float().view_as(y) * scales.view(-1, HEADS, 1)
    torch.testing.assert_close(restored, y, rtol=0.07, atol=1e-3)


def problem(setup: Setup, tokens: int) -> Problem:
    peers = [Peer("torch", lambda: whole_op)]
    if setup.compile:
        peers.append(Peer("torch.compile", lambda: compiled(whole_op), is_rehearsed=True))
    if setup.vllm_libraries:
        name = "vLLM per_token_group_fp8_quant"
        peers.append(Peer(name, partial(vllm, setup, tokens), is_rehearsed=True))

    def make_inputs() -> Tensors:
        random = partial(torch.randn, dtype=torch.bfloat16, device=setup.device)
        x, z = (random(tokens, HEADS, HEAD_LEN).mul_(3) for _ in range(2))
        return x, z, random(HEAD_LEN)

    label = f"bf16 {tokens}x{HEADS}x{HEAD_LEN} group={HEAD_LEN}"
    return Problem(label, make_inputs, check, peers)


def problems(setup: Setup) -> Iterator[Problem]:
    return (problem(setup, tokens) for tokens in TOKENS[setup.device])
