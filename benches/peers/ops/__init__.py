"""The ops that have peers, by their names on the command line. A `+` joins ops that run in turn."""

from collections.abc import Callable, Iterator
from functools import partial

from harness import Problem, Setup
from ops import (
    activation,
    add,
    attention,
    gated_rmsnorm_quant,
    gemv,
    matmul,
    mingru,
    moe_gate,
    norm,
    rope,
    rows_backward,
    sample,
    softmax_topk,
    topk_per_row,
)

OPS: dict[str, Callable[[Setup], Iterator[Problem]]] = {
    "softmax-topk": softmax_topk.problems,
    "sample": sample.problems,
    "topk-per-row": topk_per_row.problems,
    "moe-gate": moe_gate.problems,
    "gated-rmsnorm-quant": gated_rmsnorm_quant.problems,
    "mingru": partial(mingru.problems, has_backward=False),
    "mingru+mingru-backward": partial(mingru.problems, has_backward=True),
    "add": add.problems,
    "gemv": gemv.gemv_problems,
    "embedding": gemv.embedding_problems,
    "rms-norm": partial(norm.problems, is_centred=False),
    "layer-norm": partial(norm.problems, is_centred=True),
    "gelu": activation.gelu_problems,
    "glu": activation.glu_problems,
    "cross-entropy": rows_backward.cross_entropy_problems,
    "rms-norm-backward": partial(rows_backward.norm_problems, is_centred=False),
    "layer-norm-backward": partial(rows_backward.norm_problems, is_centred=True),
    "layer-norm+layer-norm-backward": rows_backward.layer_norm_step_problems,
    "gelu-backward": rows_backward.gelu_problems,
    "embedding-backward": rows_backward.embedding_problems,
    "rope": rope.rope_problems,
    "cache-write": rope.write_problems,
    "attention": attention.attention_problems,
    "attention+attention-backward": attention.training_problems,
    "matmul": partial(matmul.problems, is_backward=False),
    "matmul-backward": partial(matmul.problems, is_backward=True),
    "attention-decode": attention.decode_problems,
}
