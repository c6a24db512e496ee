"""The peers of topk_per_row: PyTorch, and vLLM's kernels. All leave the columns in any order."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from harness import Call, Peer, Problem, Setup, Tensors, load_vllm

K, COLUMNS = 2048, 60000
ROWS = {"cuda": [1, 16, 256], "cpu": [1, 16, 64]}
WORKSPACE_BYTES = 1 << 20
# The most rows that vLLM itself gives to its cooperative kernel.
COOPERATIVE_ROWS = 32


def topk(scores: Tensor) -> Tensors:
    return [scores.topk(K, sorted=False).indices]


def vllm(setup: Setup, kernel: str, rows: int) -> Call:
    load_vllm(setup)
    starts = torch.zeros(rows, dtype=torch.int32, device=setup.device)
    ends = torch.full_like(starts, COLUMNS)
    indices = starts.new_zeros(rows, K)
    workspace = starts.new_zeros(WORKSPACE_BYTES, dtype=torch.uint8)
    arguments = {
        "top_k_per_row_prefill": (starts, ends, indices, rows, COLUMNS, 1, K),
        "top_k_per_row_decode": (1, ends, indices, rows, COLUMNS, 1, K),
    }.get(kernel, (ends, indices, workspace, K, COLUMNS))
    select = getattr(torch.ops._C, kernel)

    def call(scores: Tensor) -> Tensors:
        select(scores, *arguments)
        return [indices]

    return call


def check(inputs: Tensors, outputs: Tensors) -> None:
    chosen = inputs[0].gather(-1, outputs[0].long()).sort(descending=True).values
    torch.testing.assert_close(chosen, inputs[0].topk(K).values, rtol=0, atol=0)


def problem(setup: Setup, rows: int) -> Problem:
    peers = [Peer("torch topk", lambda: topk)]
    if setup.vllm_libraries:
        kernels = ["top_k_per_row_prefill", "top_k_per_row_decode", "persistent_topk"]
        kernels += ["cooperative_topk"] if rows <= COOPERATIVE_ROWS else []
        peers += [
            Peer(f"vLLM {kernel}", partial(vllm, setup, kernel, rows), is_rehearsed=True)
            for kernel in kernels
        ]

    def make_inputs() -> Tensors:
        return [torch.randn(rows, COLUMNS, device=setup.device).mul_(3)]

    return Problem(f"f32 {rows}x{COLUMNS} k={K} order=any", make_inputs, check, peers)


def problems(setup: Setup) -> Iterator[Problem]:
    return (problem(setup, rows) for rows in ROWS[setup.device])
