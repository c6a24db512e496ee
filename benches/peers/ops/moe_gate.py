"""The peers of moe_gate: PyTorch, and vLLM's kernels."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from harness import Call, Peer, Problem, Setup, Tensors, compiled, load_vllm

K = 8
TOKENS = [1, 128, 16384]
# DeepSeek-V3's router.
EXPERTS, GROUPS, KEPT_GROUPS, SCALE = 256, 8, 4, 2.5
VLLM_SIGMOID = 1
# Keys that differ only by rounding may rank either way.
LEAST_SHARE_ALIKE = 0.999


def plain(logits: Tensor) -> Tensors:
    weights, ids = logits.softmax(-1).topk(K)
    return weights, ids


def grouped(logits: Tensor, bias: Tensor) -> Tensors:
    scores = logits.sigmoid()
    keys = (scores + bias).unflatten(-1, (GROUPS, -1))
    group_scores = keys.topk(2).values.sum(-1)
    kept = group_scores.topk(KEPT_GROUPS, sorted=False).indices
    is_dropped = torch.ones_like(group_scores, dtype=torch.bool).scatter(-1, kept, False)
    ids = keys.masked_fill(is_dropped[..., None], -math.inf).flatten(-2).topk(K).indices
    weights = scores.gather(-1, ids)
    return weights * (SCALE / weights.sum(-1, keepdim=True)), ids


def vllm_plain(setup: Setup, tokens: int) -> Call:
    load_vllm(setup)
    weights = torch.zeros(tokens, K, device=setup.device)
    ids, rows = (torch.zeros_like(weights, dtype=torch.int32) for _ in range(2))

    def call(logits: Tensor) -> Tensors:
        torch.ops._moe_C.topk_softmax(weights, ids, rows, logits, False, None, None)
        return weights, ids

    return call


def vllm_grouped(setup: Setup) -> Call:
    load_vllm(setup)

    def call(logits: Tensor, bias: Tensor) -> Tensors:
        route = torch.ops._moe_C.grouped_topk
        return list(route(logits, GROUPS, KEPT_GROUPS, K, True, SCALE, bias, VLLM_SIGMOID))

    return call


def check(route: Call, inputs: Tensors, outputs: Tensors) -> None:
    """Allow any order."""

    def by_expert(weights: Tensor, ids: Tensor) -> Tensor:
        return torch.zeros_like(inputs[0]).scatter(-1, ids.long(), weights.float())

    expected = by_expert(*route(*(tensor.double() for tensor in inputs)))
    is_alike = by_expert(*outputs).isclose(expected, rtol=1e-3).all(-1)
    if (share := float(is_alike.double().mean())) < LEAST_SHARE_ALIKE:
        raise AssertionError(f"only {share:.2%} of the tokens are routed rightly")


def problem(setup: Setup, tokens: int, experts: int) -> Problem:
    is_grouped = experts == EXPERTS
    route: Call = grouped if is_grouped else plain
    peers = [Peer("torch", lambda: route)]
    if setup.compile:
        peers.append(Peer("torch.compile", lambda: compiled(route), is_rehearsed=True))
    if setup.vllm_libraries and is_grouped:
        peers.append(Peer("vLLM grouped_topk", partial(vllm_grouped, setup), is_rehearsed=True))
    elif setup.vllm_libraries:
        peers.append(
            Peer("vLLM topk_softmax", partial(vllm_plain, setup, tokens), is_rehearsed=True)
        )

    def make_inputs() -> Tensors:
        logits = torch.randn(tokens, experts, device=setup.device).mul_(3)
        bias = torch.randn(experts, device=setup.device).mul_(0.1).add_(7)
        return [logits, bias] if is_grouped else [logits]

    scoring = f"sigmoid bias groups={KEPT_GROUPS}/{GROUPS}" if is_grouped else "softmax"
    label = f"f32 {tokens}x{experts} k={K} {scoring}"
    return Problem(label, make_inputs, partial(check, route), peers)


def problems(setup: Setup) -> Iterator[Problem]:
    return (problem(setup, tokens, experts) for experts in [48, 128, EXPERTS] for tokens in TOKENS)
