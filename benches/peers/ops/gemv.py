"""The peers of gemv: ggml, and for bf16 also PyTorch. And that of embedding: PyTorch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ggml import Graph
from harness import Call, Peer, Problem, SelfTimedPeer, Setup, Tensors, compiled

EXPERTS, CHOSEN = 128, 8
# A block's weights and bytes, and its f16 scales by offset, sized for weights near 0.02.
BLOCKS = {
    "q8_0": (32, 34, {0: 3e-4}),
    "q4_0": (32, 18, {0: 4e-3}),
    "q4_k": (256, 144, {0: 8e-5, 2: 6e-4}),
    "q6_k": (256, 210, {208: 1.4e-5}),
}
# With AVX2, ggml has a layout of its own for these.
REPACKED_ON_THE_CPU = ["q4_0", "q4_k"]
CHECKED_ROWS = 64
# Enough calls in a GPU's graph to hide starting it and waiting for it.
FEW_TOKENS, CALLS_OF_FEW_TOKENS = 32, 100


@dataclass(frozen=True)
class Shape:
    """With a gate, or else the weighted sum of experts that each have an x of their own."""

    format: str
    tokens: int
    rows: int
    columns: int
    has_experts: bool = False
    has_gate: bool = True
    # Otherwise lanefuse has f32 on the CPU.
    has_bf16_x: bool = False

    @property
    def matrix(self) -> list[int]:
        return [EXPERTS] * self.has_experts + [self.rows, self.columns]

    def label(self, x_type: str) -> str:
        experts = f" {CHOSEN} of {EXPERTS}" if self.has_experts else ""
        fusion = "gate" if self.has_gate else "per-slot summed"
        sizes = f"M={self.tokens} N={self.rows} K={self.columns}"
        return f"{self.format} {x_type} {sizes}{experts} {fusion}"


def weights(shape: Shape, device: str) -> Tensor:
    if shape.format == "bf16":
        return 0.02 * torch.randn(shape.matrix, device=device, dtype=torch.bfloat16)
    count, size, scales = BLOCKS[shape.format]
    sizes = [*shape.matrix[:-1], shape.columns // count, size]
    blocks = torch.randint(256, sizes, device=device, dtype=torch.uint8)
    for offset, scale in scales.items():
        blocks[..., offset : offset + 2] = torch.tensor([scale]).half().view(torch.uint8).to(device)
    return blocks.flatten(-2)


def make_inputs(shape: Shape, device: str) -> Tensors:
    """x, the ids, their weights, and the matrices. Experts are used evenly, as in our cases."""
    slots = [1 if shape.has_gate else CHOSEN] * shape.has_experts
    x = torch.randn([shape.tokens, *slots, shape.columns], device=device).bfloat16()
    rounds = [torch.randperm(EXPERTS) for _ in range(math.ceil(shape.tokens * CHOSEN / EXPERTS))]
    ids = torch.cat(rounds)[: shape.tokens * CHOSEN].view(-1, CHOSEN).int()
    matrices = [weights(shape, device) for _ in range(1 + shape.has_gate)]
    return [x, ids, torch.rand(shape.tokens, CHOSEN, 1), *matrices]


def check(shape: Shape, inputs: Tensors, outputs: Tensors) -> None:
    """The start of the first row of y."""
    x, ids, shares, *matrices = inputs

    def product(matrix: Tensor, slot: int) -> Tensor:
        rows = (matrix[ids[0, slot]] if shape.has_experts else matrix)[:CHECKED_ROWS].cpu()
        if shape.format in BLOCKS:
            import gguf

            kind = gguf.GGMLQuantizationType[shape.format.upper()]
            rows = torch.from_numpy(gguf.dequantize(rows.numpy(), kind))
        return rows.float() @ x.view(-1, shape.columns)[slot].float().cpu()

    if shape.has_gate:
        wanted = product(matrices[0], 0) * F.silu(product(matrices[1], 0))
    else:
        wanted = sum(shares[0, slot] * product(matrices[0], slot) for slot in range(CHOSEN))
    got = outputs[0].flatten()[:CHECKED_ROWS].float().cpu()
    if not (got - wanted).norm() < 0.05 * wanted.norm():
        raise ValueError(f"y starts with {got[:3]}, not {wanted[:3]}")


def time_ggml(
    folder: Path, shape: Shape, repacks: bool, sets: Sequence[Tensors]
) -> tuple[Tensors, float]:
    """The ops are those that llama.cpp uses, so the backend may fuse them as it does there."""
    on_gpu = sets[0][0].is_cuda
    graph = Graph(folder, "cuda" if on_gpu else "cpu", repacks)

    def tensors(x: Tensor, ids: Tensor, shares: Tensor, *matrices: Tensor) -> list[int]:
        small = [("f32", x.float()), ("i32", ids), ("f32", shares)]
        large = [graph.tensor(shape.format, shape.matrix, it, is_weight=True) for it in matrices]
        return [graph.tensor(kind, data.shape, data) for kind, data in small] + large

    def call(x: int, ids: int, shares: int, *matrices: int) -> int:
        op, extra = ("mul_mat_id", [ids]) if shape.has_experts else ("mul_mat", [])
        up, *gate = (graph.op(op, matrix, x, *extra) for matrix in matrices)
        if gate:
            return graph.op("swiglu_split", gate[0], up)
        weighted, row = graph.op("mul", up, shares), 4 * shape.rows
        view = partial(graph.op, "view_2d", weighted, shape.rows, shape.tokens, CHOSEN * row)
        total, *others = (graph.schedule(view(slot * row)) for slot in range(CHOSEN))
        for other in others:
            total = graph.op("add", total, other)
        return total

    rounds = (
        math.ceil(CALLS_OF_FEW_TOKENS / len(sets)) if on_gpu and shape.tokens <= FEW_TOKENS else 1
    )
    on_device = [tensors(*inputs) for inputs in sets]
    y, time_us = graph.time([graph.schedule(call(*it)) for it in on_device * rounds])
    return [y], time_us


def swiglu(x: Tensor, _ids: Tensor, _shares: Tensor, up: Tensor, gate: Tensor) -> Tensors:
    return [F.silu(F.linear(x, gate)) * F.linear(x, up)]


def tuned() -> Call:
    """With this switch, a product with one token is a generated kernel, which can be fused."""
    return compiled(swiglu, coordinate_descent_tuning=True)


def shapes(is_cpu: bool) -> Iterator[tuple[Shape, list[bool]]]:
    """Each with whether lanefuse has it packed, raw or both."""
    for name in ["bf16", *BLOCKS]:
        yield Shape(name, 1, 14336, 4096), [True, False]
    for tokens in [4, 8, 64 if is_cpu else 512]:
        yield Shape("q4_k", tokens, 14336, 4096), [True]
    for name in ["bf16", "q8_0", "q4_0", "q6_k"] if is_cpu else []:
        yield Shape(name, 64, 14336, 4096), [True]
    if is_cpu:
        yield Shape("bf16", 64, 14336, 4096, has_bf16_x=True), [True]
    for tokens in [1, 32, 256 if is_cpu else 2048]:
        yield Shape("q4_k", tokens, 768, 2048, has_experts=True), [True, False]
        yield Shape("q4_k", tokens, 2048, 768, has_experts=True, has_gate=False), [True, False]


def gemv_problems(setup: Setup) -> Iterator[Problem]:
    is_cpu = setup.device == "cpu"
    for shape, packings in shapes(is_cpu):
        for is_packed in packings:
            peers: list[Peer | SelfTimedPeer] = []
            if setup.ggml:
                repacks = is_cpu and is_packed and shape.format in REPACKED_ON_THE_CPU
                peers.append(SelfTimedPeer("ggml", partial(time_ggml, setup.ggml, shape, repacks)))
            if shape.format == "bf16":
                peers.append(Peer("torch", lambda: swiglu))
                if setup.compile:
                    peers.append(Peer("torch.compile", tuned, is_rehearsed=True))
            x_type = "f32" if is_cpu and not shape.has_bf16_x else "bf16"
            label = shape.label(x_type) + " packed" * is_packed
            inputs = partial(make_inputs, shape, setup.device)
            yield Problem(label, inputs, partial(check, shape), peers)


def embedding_problems(setup: Setup) -> Iterator[Problem]:
    def inputs() -> Tensors:
        table = torch.randn(1024, 768, device=setup.device, dtype=torch.bfloat16)
        # lanefuse's case repeats so many ids too.
        ids = torch.randint(1024, [85], device=setup.device).repeat(193)[:16384]
        return [ids, table, table.new_empty(16384, 768)]

    def check_rows(inputs: Tensors, outputs: Tensors) -> None:
        torch.testing.assert_close(outputs[0], F.embedding(inputs[0], inputs[1]))

    def select(ids: Tensor, table: Tensor, out: Tensor) -> Tensors:
        return [torch.index_select(table, 0, ids, out=out)]

    label = "bf16 16384 of 1024x768 to bf16 packed"
    yield Problem(label, inputs, check_rows, [Peer("torch.index_select", lambda: select)])
