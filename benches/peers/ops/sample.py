"""The peers of sample: PyTorch, which selects the top k or sorts the row, and then races clocks."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from harness import Call, Peer, Problem, Setup, Tensors, compiled

TOP_K, TOP_P = 50, 0.9
VOCABULARIES = [50257, 151936]
ROWS = {"cuda": [1, 64, 4096], "cpu": [1, 64]}
CHECKED_ROWS = 64


def race(probs: Tensor, through: Tensor, tokens: Tensor) -> Tensors:
    kept = probs.masked_fill(through - probs >= TOP_P, 0)
    # Unlike torch.multinomial, this does not wait for the device.
    place = (kept / torch.empty_like(kept).exponential_()).argmax(-1, keepdim=True)
    return [tokens.gather(-1, place)]


def draw(best_first: Tensor, tokens: Tensor) -> Tensors:
    probs = best_first.softmax(-1)
    return race(probs, probs.cumsum(-1), tokens)


def sorted_probs(logits: Tensor) -> Tensors:
    best_first, tokens = logits.sort(descending=True)
    return best_first.softmax(-1), tokens


def compiled_around_cumsum() -> Call:
    """PyTorch 2.11 fails to compile the whole when a few long rows make it split the sum."""
    before, after = compiled(sorted_probs), compiled(race)

    def call(logits: Tensor) -> Tensors:
        probs, tokens = before(logits)
        return after(probs, probs.cumsum(-1), tokens)

    return call


def with_top_k(logits: Tensor) -> Tensors:
    return draw(*logits.topk(TOP_K))


def without_top_k(logits: Tensor) -> Tensors:
    return draw(*logits.sort(descending=True))


def check(top_k: int, inputs: Tensors, outputs: Tensors) -> None:
    step = max(1, len(inputs[0]) // CHECKED_ROWS)
    logits, tokens = inputs[0][::step].double(), outputs[0][::step]
    candidates = logits.topk(top_k).values if top_k else logits
    before = (candidates.softmax(-1) * (candidates > logits.gather(-1, tokens))).sum(-1)
    if (before > TOP_P + 1e-3).any():
        raise AssertionError("a token is outside the nucleus")


def problem(setup: Setup, top_k: int, rows: int, vocabulary: int) -> Problem:
    sample: Call = with_top_k if top_k else without_top_k
    peers = [Peer("torch", lambda: sample)]
    if setup.compile:
        peers.append(Peer("torch.compile", lambda: compiled(sample), is_rehearsed=True))
    if setup.compile and not top_k:
        peers.append(Peer("torch.compile but cumsum", compiled_around_cumsum, is_rehearsed=True))

    def make_inputs() -> Tensors:
        return [torch.randn(rows, vocabulary, device=setup.device).mul_(3)]

    filters = f"top_k={top_k} top_p={TOP_P}" if top_k else f"top_p={TOP_P}"
    return Problem(f"f32 {rows}x{vocabulary} {filters}", make_inputs, partial(check, top_k), peers)


def problems(setup: Setup) -> Iterator[Problem]:
    for top_k in [TOP_K, 0]:
        for vocabulary in VOCABULARIES:
            yield from (problem(setup, top_k, rows, vocabulary) for rows in ROWS[setup.device])
