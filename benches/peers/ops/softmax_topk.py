"""The peers of softmax_topk: PyTorch, and vLLM's top-k kernels with a compiled log-sum-exp."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from harness import DTYPES, Call, Peer, Problem, Setup, Tensors, compiled, load_vllm

K = 50
VOCABULARIES = [50257, 151936]
SHAPES = {
    "cuda": [
        *(("f32", rows, vocabulary) for vocabulary in VOCABULARIES for rows in [1, 64, 4096]),
        *(("bf16", 4096, vocabulary) for vocabulary in VOCABULARIES),
    ],
    "cpu": [("f32", rows, 50257) for rows in [1, 64, 512, 1000]],
}
CHECKED_ROWS = 64


def softmax_then_topk(logits: Tensor) -> Tensors:
    probs, indices = logits.softmax(-1, dtype=torch.float32).topk(K)
    return probs, indices


def probs_at(logits: Tensor, indices: Tensor) -> Tensor:
    # Spelled as the pattern that torch.compile turns into a one-pass softmax.
    wide = logits.float()
    peak = wide.amax(-1, keepdim=True)
    total = (wide - peak).exp().sum(-1, keepdim=True)
    return (wide.gather(-1, indices.long()) - peak).exp() / total


def topk_then_logsumexp(logits: Tensor) -> Tensors:
    indices = logits.topk(K).indices
    return probs_at(logits, indices), indices


def widen(logits: Tensor) -> Tensor:
    return logits.float()


def vllm(setup: Setup, kernel: str, rows: int, vocabulary: int) -> Call:
    """Its kernels read only f32, and leave the k winners unsorted: less work than the op does."""
    load_vllm(setup)
    starts = torch.zeros(rows, dtype=torch.int32, device=setup.device)
    ends = torch.full_like(starts, vocabulary)
    indices = starts.new_zeros(rows, K)
    windows = {"top_k_per_row_prefill": (starts, ends), "top_k_per_row_decode": (1, ends)}[kernel]
    select = getattr(torch.ops._C, kernel)
    compiled_widen, compiled_probs_at = compiled(widen), compiled(probs_at)

    def call(logits: Tensor) -> Tensors:
        scores = logits if logits.dtype == torch.float32 else compiled_widen(logits)
        select(scores, *windows, indices, rows, vocabulary, 1, K)
        return compiled_probs_at(logits, indices), indices

    return call


def check(inputs: Tensors, outputs: Tensors) -> None:
    """Allow any order, and any choice among equal logits."""
    step = max(1, len(inputs[0]) // CHECKED_ROWS)
    logits, probs, indices = (tensor[::step] for tensor in [*inputs, *outputs])
    exact = logits.double().softmax(-1)
    chosen = exact.gather(-1, indices.long())
    assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=0)
    assert_close(probs.double(), chosen)
    assert_close(chosen.sort(descending=True).values, exact.topk(K).values)
    if (indices.sort().values.diff() == 0).any():
        raise AssertionError("an index was selected twice")


def problem(setup: Setup, dtype: str, rows: int, vocabulary: int) -> Problem:
    peers = [
        Peer("torch softmax, topk", lambda: softmax_then_topk),
        Peer("torch topk, log-sum-exp", lambda: topk_then_logsumexp),
    ]
    if setup.compile:
        peers.append(
            Peer("torch.compile", lambda: compiled(topk_then_logsumexp), is_rehearsed=True)
        )
    if setup.vllm_libraries:
        peers += [
            Peer(
                f"vLLM {kernel}", partial(vllm, setup, kernel, rows, vocabulary), is_rehearsed=True
            )
            for kernel in ["top_k_per_row_prefill", "top_k_per_row_decode"]
        ]

    def make_inputs() -> Tensors:
        return [torch.randn(rows, vocabulary, device=setup.device).mul_(3).to(DTYPES[dtype])]

    return Problem(f"{dtype} {rows}x{vocabulary} k={K}", make_inputs, check, peers)


def problems(setup: Setup) -> Iterator[Problem]:
    return (problem(setup, *shape) for shape in SHAPES[setup.device])
