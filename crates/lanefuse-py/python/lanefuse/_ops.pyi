# Made from the ops' declarations. To renew it: cargo xtask check wheel --update
from collections.abc import Iterator
from typing import Generic, Literal, TypeVar

from lanefuse._results import Outputs, Result, Tensor

_T = TypeVar("_T", bound=Tensor)

__all__ = [
    "AdamwResult",
    "AttentionBackwardResult",
    "AttentionResult",
    "CacheWriteResult",
    "CrossEntropyResult",
    "EmbeddingBackwardResult",
    "GatedRmsnormQuantResult",
    "GeluBackwardResult",
    "GradNormResult",
    "LayerNormBackwardResult",
    "LayerNormResult",
    "MatmulBackwardResult",
    "MingruBackwardResult",
    "MingruResult",
    "MoeGateResult",
    "RmsNormBackwardResult",
    "RmsNormResult",
    "SampleResult",
    "SoftmaxTopkResult",
    "TopkPerRowResult",
    "adamw",
    "add",
    "attention",
    "attention_backward",
    "attention_decode",
    "cache_write",
    "copy",
    "cross_entropy",
    "embedding",
    "embedding_backward",
    "fill",
    "gated_rmsnorm_quant",
    "gelu",
    "gelu_backward",
    "gemv",
    "glu",
    "grad_norm",
    "layer_norm",
    "layer_norm_backward",
    "matmul",
    "matmul_backward",
    "mingru",
    "mingru_backward",
    "moe_gate",
    "rms_norm",
    "rms_norm_backward",
    "rope",
    "sample",
    "scale",
    "softmax_topk",
    "sum",
    "topk_per_row",
]

class AdamwResult(Result, Generic[_T]):
    """What `adamw` gives. It unpacks to new_params, new_m, new_v, new_step."""

    new_params: _T
    new_m: _T
    new_v: _T
    new_step: _T
    new_working: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def adamw(
    params: _T,
    grads: Tensor,
    m: Tensor,
    v: Tensor,
    step: Tensor,
    *,
    working: Tensor | None = None,
    segment_ends: Tensor | None = None,
    segment_decays: Tensor | None = None,
    grad_scale: Tensor | None = None,
    grad_norm: Tensor | None = None,
    lr: float | Tensor = 0.001,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-08,
    weight_decay: float = 0.01,
    rounding: Literal["nearest", "stochastic"] | None = None,
    seed: int = 0,
    offset: int = 0,
    new_working: bool = True,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> AdamwResult[_T]:
    """One step of AdamW over a flat buffer, with an optional 16-bit working copy.

    Args:
        params: f32 [N]. The master weights.
        grads: f32 or f16 or bf16 [N]. Their gradients.
        m: f32 [N]. The running mean of the gradients.
        v: f32 [N]. That of their squares.
        step: i32 or u32 or i64 []. How many steps have been taken.
        working: f16 or bf16 [N]. The weights in 16 bits.
        segment_ends: i32 or u32 or i64 [S]. Ascending.
        segment_decays: f32 [S]. Each one's decay.
        grad_scale: f32 []. Multiplies the gradients.
        grad_norm: f32 []. Skips the step unless finite.
        lr: The learning rate. Or f32 [].
        beta1: How much of m a step keeps.
        beta2: How much of v a step keeps.
        eps: What is added to the root of v.
        weight_decay: The decay of elements that are in no segment.
        rounding: Of the working copy [default: stochastic for bf16, nearest for f16].
        seed: The key of stochastic rounding.
        offset: The index of the first element, where this is a shard of a larger buffer.
        new_working: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        new_params: f32 [N]. After the step. It may be written over `params`.
        new_m: f32 [N]. After the step. It may be written over `m`.
        new_v: f32 [N]. After the step. It may be written over `v`.
        new_step: i32 or u32 or i64 []. One more, unless it was skipped. It may be written
            over `step`.
        new_working (optional): f16 or bf16 [N]. The new weights, rounded. It may be written
            over `working`.
    """

def add(
    a: _T,
    b: Tensor,
    *,
    alpha: float = 1.0,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """The elementwise sum a + alpha * b, with broadcasting.

    Args:
        a: f32 or f16 or bf16 [...]. The first term.
        b: f32 or f16 or bf16 [...]. The second term, of the same type.
        alpha: What b is multiplied by.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        out: f32 or f16 or bf16 [...]. The sum. It may be written over `a` or `b`.
    """

class AttentionResult(Result, Generic[_T]):
    """What `attention` gives. It unpacks to out."""

    out: _T
    lse: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def attention(
    q: _T,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    causal: bool = False,
    lse: bool = False,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> AttentionResult[_T]:
    """Scaled dot-product attention with grouped heads, which never stores its scores.

    Args:
        q: f32 or f16 or bf16 [B, Tq, H, D]. The queries.
        k: f32 or f16 or bf16 [B, Tk, Hkv, D]. The keys; Hkv divides H.
        v: f32 or f16 or bf16 [B, Tk, Hkv, D]. The values.
        scale: What the scores are multiplied by; by default 1 / sqrt(D).
        causal: No query sees later keys; the last query is at the last key.
        lse: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        out: f32 or f16 or bf16 [B, Tq, H, D]. The weighted values.
        lse (optional): f32 [B, H, Tq]. The scores' log-sum-exp.
    """

class AttentionBackwardResult(Result, Generic[_T]):
    """What `attention_backward` gives. It unpacks to nothing."""

    grad_q: _T | None
    grad_k: _T | None
    grad_v: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def attention_backward(
    q: _T,
    k: Tensor,
    v: Tensor,
    forward_out: Tensor,
    lse: Tensor,
    grad_out: Tensor,
    *,
    scale: float | None = None,
    causal: bool = False,
    grad_q: bool = True,
    grad_k: bool = True,
    grad_v: bool = True,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> AttentionBackwardResult[_T]:
    """The gradients of attention, which recompute its scores a tile at a time.

    Args:
        q: f32 or f16 or bf16 [B, Tq, H, D]. The queries.
        k: f32 or f16 or bf16 [B, Tk, Hkv, D]. The keys; Hkv divides H.
        v: f32 or f16 or bf16 [B, Tk, Hkv, D]. The values.
        forward_out: f32 or f16 or bf16 [B, Tq, H, D]. As attention gave it.
        lse: f32 [B, H, Tq]. As attention gave it.
        grad_out: f32 or f16 or bf16 [B, Tq, H, D]. The gradient of out.
        scale: What the scores are multiplied by; by default 1 / sqrt(D).
        causal: No query sees later keys; the last query is at the last key.
        grad_q: Whether to give that output, where the other arguments allow.
        grad_k: Whether to give that output, where the other arguments allow.
        grad_v: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        grad_q (optional): f32 or f16 or bf16 [B, Tq, H, D]. Of q.
        grad_k (optional): f32 or f16 or bf16 [B, Tk, Hkv, D]. Of k.
        grad_v (optional): f32 or f16 or bf16 [B, Tk, Hkv, D]. Of v.
    """

def attention_decode(
    q: _T,
    k_cache: Tensor,
    v_cache: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """Attention of one query a sequence over a cache, whose lengths are on the device.

    Args:
        q: f32 or f16 or bf16 [B, H, D]. The queries.
        k_cache: f32 or f16 or bf16 [B, S, Hkv, D]. The keys; Hkv divides H.
        v_cache: f32 or f16 or bf16 [B, S, Hkv, D]. The values.
        lengths: i32 or u32 or i64 [B]. How many keys each sequence has.
        scale: What the scores are multiplied by; by default 1 / sqrt(D).
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        out: f32 or f16 or bf16 [B, H, D]. The weighted values.
    """

class CacheWriteResult(Result, Generic[_T]):
    """What `cache_write` gives. It unpacks to new_k_cache, new_v_cache."""

    new_k_cache: _T
    new_v_cache: _T
    new_q: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def cache_write(
    k: _T,
    v: Tensor,
    positions: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    q: Tensor | None = None,
    inv_freq: Tensor | None = None,
    pairing: Literal["halves", "adjacent"] = "halves",
    scale: float = 1.0,
    new_q: bool = True,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> CacheWriteResult[_T]:
    """Puts new keys and values in their caches, and can rotate keys and queries meanwhile.

    Args:
        k: f32 or f16 or bf16 [B, T, Hkv, D]. The new keys.
        v: f32 or f16 or bf16 [B, T, Hkv, D]. The new values.
        positions: i32 or u32 or i64 [B]. Of each first new token.
        k_cache: f32 or f16 or bf16 [B, S, Hkv, D]. The keys so far.
        v_cache: f32 or f16 or bf16 [B, S, Hkv, D]. The values so far.
        q: f32 or f16 or bf16 [B, T, H, D]. Queries to rotate.
        inv_freq: f32 [rot/2]. As for rope.
        pairing: Whether element i turns with i + rot/2, or 2i with 2i + 1.
        scale: What the cosines and sines are multiplied by.
        new_q: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        new_k_cache: f32 or f16 or bf16 [B, S, Hkv, D]. With the new keys. It may be written
            over `k_cache`.
        new_v_cache: f32 or f16 or bf16 [B, S, Hkv, D]. With the new values. It may be
            written over `v_cache`.
        new_q (optional): f32 or f16 or bf16 [B, T, H, D]. The rotated queries. It may be
            written over `q`.
    """

def copy(
    x: _T,
    *,
    out_type: Literal["f32", "f16", "bf16"] | None = None,
    rounding: Literal["nearest", "stochastic"] = "nearest",
    seed: int = 0,
    step: int | Tensor = 0,
    offset: int = 0,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """Copies a tensor, and converts between float types.

    Args:
        x: f32 or f16 or bf16 or i32 or u32 or i64 or u64 or u8 or e4m3fn or e4m3fnuz [...].
            The source.
        out_type: The type of y, if x has floats [default: that of x].
        rounding: How a value that the new type cannot hold is rounded.
        seed: The key of stochastic rounding.
        step: The counter of stochastic rounding. Or i32 or u32 or i64 [].
        offset: The index of the first element, where this is a shard of a larger buffer.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 or i32 or u32 or i64 or u64 or u8 or e4m3fn or e4m3fnuz [...].
            The copy.
    """

class CrossEntropyResult(Result, Generic[_T]):
    """What `cross_entropy` gives. It unpacks to loss."""

    loss: _T
    grad_logits: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def cross_entropy(
    logits: _T,
    targets: Tensor,
    *,
    classes: int | None = None,
    ignore_index: int = -100,
    grad_scale: float | Tensor = 1.0,
    grad_logits: bool = False,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> CrossEntropyResult[_T]:
    """Each row's loss against its target class, and the gradient of its logits.

    Args:
        logits: f32 or f16 or bf16 [..., V]. The rows.
        targets: i32 or u32 or i64 [...]. Each row's class.
        classes: The columns from here on are padding. By default there is none.
        ignore_index: A row with this target has no loss and no gradient.
        grad_scale: What the gradient is multiplied by. Or f32 [...].
        grad_logits: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        loss: f32 [...]. logsumexp, less the target's logit.
        grad_logits (optional): f32 or f16 or bf16 [..., V]. (softmax - onehot) *
            grad_scale. It may be written over `logits`.
    """

def embedding(
    ids: _T,
    weight: Tensor,
    *,
    position_weight: Tensor | None = None,
    positions: Tensor | None = None,
    weight_format: Literal[
        "f32",
        "f16",
        "bf16",
        "q4_0",
        "q4_1",
        "q5_0",
        "q5_1",
        "q8_0",
        "mxfp4",
        "q4_k",
        "q5_k",
        "q6_k",
    ]
    | None = None,
    scale: float = 1.0,
    out_type: Literal["f32", "f16", "bf16"] | None = None,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """Each token's row of a matrix of floats or GGUF blocks, plus its position's.

    Args:
        ids: i32 or u32 or i64 [...]. The tokens.
        weight: f32 or f16 or bf16 or u8 [V, K]. A row for each token.
        position_weight: f32 or f16 or bf16 [P, K]. A row for each position.
        positions: i32 or u32 or i64 [...]. By default, the places on the last axis of ids.
        weight_format: The format of weights that are given as bytes.
        scale: What the token's row is multiplied by.
        out_type: The type of y: by default the weights', or f32 for blocks.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 [..., K]. The rows.
    """

class EmbeddingBackwardResult(Result, Generic[_T]):
    """What `embedding_backward` gives. It unpacks to nothing."""

    grad_weight: _T | None
    grad_position_weight: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def embedding_backward(
    ids: _T,
    grad_y: Tensor,
    *,
    positions: Tensor | None = None,
    prior_grad_weight: Tensor | None = None,
    prior_grad_position_weight: Tensor | None = None,
    vocabulary: int,
    position_count: int | None = None,
    scale: float = 1.0,
    grad_type: Literal["f32", "f16", "bf16"] | None = None,
    grad_weight: bool = True,
    grad_position_weight: bool = True,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> EmbeddingBackwardResult[_T]:
    """The gradients of embedding's tables, summed in a fixed order.

    Args:
        ids: i32 or u32 or i64 [...]. The tokens.
        grad_y: f32 or f16 or bf16 [..., K]. The gradient of their rows.
        positions: i32 or u32 or i64 [...]. As for embedding.
        prior_grad_weight: f32 or f16 or bf16 [V, K]. Added to grad_weight.
        prior_grad_position_weight: f32 or f16 or bf16 [P, K]. Added to
            grad_position_weight.
        vocabulary: V, the rows of the tokens' table.
        position_count: P, the rows of the positions' table, if there is one.
        scale: As for embedding.
        grad_type: Of both gradients: by default the priors', or else grad_y's.
        grad_weight: Whether to give that output, where the other arguments allow.
        grad_position_weight: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        grad_weight (optional): f32 or f16 or bf16 [V, K]. Of the tokens' table. It may be
            written over `prior_grad_weight`.
        grad_position_weight (optional): f32 or f16 or bf16 [P, K]. Of the positions' table.
            It may be written over `prior_grad_position_weight`.
    """

def fill(
    x: _T,
    *,
    value: float | None = None,
    integer: int | None = None,
    non_finite: Literal["inf", "neg_inf", "nan"] | None = None,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """Gives every element one value.

    Args:
        x: f32 or f16 or bf16 or i32 or u32 or i64 or u64 or u8 [...]. Only its type and
            shape count.
        value: The value, as an f32 [default: 0].
        integer: The value, as an i64.
        non_finite: The value, where it is not finite.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 or i32 or u32 or i64 or u64 or u8 [...]. Like x, and filled.
            It may be written over `x`.
    """

class GatedRmsnormQuantResult(Result, Generic[_T]):
    """What `gated_rmsnorm_quant` gives. It unpacks to q, scales."""

    q: _T
    scales: _T
    def __iter__(self) -> Iterator[_T]: ...

def gated_rmsnorm_quant(
    x: _T,
    z: Tensor,
    weight: Tensor,
    *,
    eps: float = 1e-06,
    group: int = 128,
    format: Literal["e4m3fn", "e4m3fnuz"] = "e4m3fn",
    max: float | None = None,
    transpose_scales: bool = False,
    scale_rounding: Literal["none", "pow2"] = "none",
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> GatedRmsnormQuantResult[_T]:
    """An RMS norm over each head, gated by SiLU, and quantised to FP8 in groups.

    Args:
        x: f32 or f16 or bf16 [..., H, D]. What is normalised.
        z: f32 or f16 or bf16 [..., H, D]. The gate, of the same type.
        weight: f32 or f16 or bf16 [D]. Of the same type, or f32.
        eps: Added to the mean square.
        group: The elements that share a scale; it must divide D.
        format: The type of the codes.
        max: What a group's largest magnitude becomes; by default the format's largest.
        transpose_scales: Give the scales as [H*D/group, ...].
        scale_rounding: Whether scales are rounded up to a power of two before quantising.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        q: e4m3fn or e4m3fnuz [..., H*D]. The codes.
        scales: f32 [..., H*D/group]. What a code of 1 is.
    """

def gelu(
    x: _T,
    *,
    kind: Literal["exact", "tanh"] = "exact",
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """The Gaussian error linear unit, exact or by tanh.

    Args:
        x: f32 or f16 or bf16 [...]. The input.
        kind: The formula.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 [...]. Its GELU. It may be written over `x`.
    """

class GeluBackwardResult(Result, Generic[_T]):
    """What `gelu_backward` gives. It unpacks to grad_x."""

    grad_x: _T
    column_sums: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def gelu_backward(
    x: _T,
    grad_y: Tensor,
    *,
    prior_column_sums: Tensor | None = None,
    kind: Literal["exact", "tanh"] = "exact",
    grad_type: Literal["f32", "f16", "bf16"] | None = None,
    column_sums: bool = False,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> GeluBackwardResult[_T]:
    """The gradient of gelu, and optionally its sums over the rows.

    Args:
        x: f32 or f16 or bf16 [..., D]. The forward op's input.
        grad_y: f32 or f16 or bf16 [..., D]. The gradient of its output.
        prior_column_sums: f32 or f16 or bf16 [D]. Added to column_sums.
        kind: The formula.
        grad_type: Of column_sums: by default the prior's, or else that of x.
        column_sums: Give those sums: the gradient of a bias that was added to x.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        grad_x: f32 or f16 or bf16 [..., D]. The gradient of x. It may be written over
            `grad_y` or `x`.
        column_sums (optional): f32 or f16 or bf16 [D]. grad_x summed over its rows. It may
            be written over `prior_column_sums`.
    """

def gemv(
    x: _T,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    gate_bias: Tensor | None = None,
    residual: Tensor | None = None,
    ids: Tensor | None = None,
    expert_weights: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    weight_format: Literal[
        "f32",
        "f16",
        "bf16",
        "q4_0",
        "q4_1",
        "q5_0",
        "q5_1",
        "q8_0",
        "mxfp4",
        "q4_k",
        "q5_k",
        "q6_k",
    ]
    | None = None,
    glu: Literal["swiglu", "geglu", "swiglu-oai"] = "swiglu",
    alpha: float = 1.702,
    limit: float = 7.0,
    gelu: Literal["exact", "tanh"] | None = None,
    scale: float = 1.0,
    out_type: Literal["f32", "f16", "bf16"] | None = None,
    norm: Literal["rms", "layer"] = "rms",
    eps: float = 1e-06,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """Tokens times a matrix of floats or GGUF blocks, with a norm, GLU, residual and experts.

    Args:
        x: f32 or f16 or bf16 [M, K]. The tokens; with ids, also [M, k, K].
        weight: f32 or f16 or bf16 or u8 [N, K]. The matrix; with ids, [E, N, K].
        bias: f32 or f16 or bf16 [N]. Added to the product; with ids, [E, N].
        gate: f32 or f16 or bf16 or u8 [N, K]. A second matrix, for the GLU.
        gate_bias: f32 or f16 or bf16 [N]. Added to the gate's product.
        residual: f32 or f16 or bf16 [M, N]. Added last; of y's shape.
        ids: i32 or u32 or i64 [M, k]. Each token's experts.
        expert_weights: f32 [M, k]. Weighs and sums the experts.
        norm_weight: f32 or f16 or bf16 [K]. Normalises x first.
        norm_bias: f32 or f16 or bf16 [K]. Added to the normalised x.
        weight_format: The format of weights that are given as bytes.
        glu: How the gate's product joins the other.
        alpha: The slope of swiglu-oai's sigmoid.
        limit: Where swiglu-oai clamps.
        gelu: Applies this GELU, where there is no gate.
        scale: What the result is multiplied by, before the residual.
        out_type: The type of y: that of x, or f32.
        norm: The norm that norm_weight belongs to.
        eps: What that norm adds to the mean square.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 [M, N]. The result; with unsummed ids, [M, k, N]. It may be
            written over `residual`.
    """

def glu(
    gate: _T,
    up: Tensor,
    *,
    kind: Literal["swiglu", "geglu", "swiglu-oai"] = "swiglu",
    alpha: float = 1.702,
    limit: float = 7.0,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """A gated linear unit: SwiGLU, GeGLU, or gpt-oss's SwiGLU.

    Args:
        gate: f32 or f16 or bf16 [...]. What the activation is applied to.
        up: f32 or f16 or bf16 [...]. What that multiplies; like gate.
        kind: The formula.
        alpha: For swiglu-oai: the slope within the sigmoid.
        limit: For swiglu-oai: what gate and up are clamped to.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 [...]. The product. It may be written over `gate` or `up`.
    """

class GradNormResult(Result, Generic[_T]):
    """What `grad_norm` gives. It unpacks to norm, factor."""

    norm: _T
    factor: _T
    sum_squares: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def grad_norm(
    grads: _T,
    *,
    prior_sum_squares: Tensor | None = None,
    max_norm: float | None = None,
    inv_scale: float | Tensor = 1.0,
    sum_squares: bool = False,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> GradNormResult[_T]:
    """The global norm of the gradients, and the factor that clips them.

    Args:
        grads: f32 or f16 or bf16 [...]. The gradients.
        prior_sum_squares: f32 [3]. Of other gradients.
        max_norm: The norm to clip to [default: no clipping].
        inv_scale: What the gradients are multiplied by first: one over the loss scale. Or
            f32 [].
        sum_squares: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        norm: f32 []. Of the gradients times inv_scale.
        factor: f32 []. What unscales and clips the gradients.
        sum_squares (optional): f32 [3]. norm^2 times 1, 2^-180 and 2^180. It may be written
            over `prior_sum_squares`.
    """

class LayerNormResult(Result, Generic[_T]):
    """What `layer_norm` gives. It unpacks to y."""

    y: _T
    sum: _T | None
    rstd: _T | None
    mean: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def layer_norm(
    x: _T,
    weight: Tensor,
    *,
    residual: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
    sum: bool = True,
    rstd: bool = False,
    mean: bool = False,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> LayerNormResult[_T]:
    """Each row brought to mean 0 and variance 1, after an optional residual is added.

    Args:
        x: f32 or f16 or bf16 [..., D]. The rows.
        weight: f32 or f16 or bf16 [D]. Of the same type, or f32.
        residual: f32 or f16 or bf16 [..., D]. Added to x first.
        bias: f32 or f16 or bf16 [D]. Of the type of x, or f32.
        eps: Added under the square root.
        sum: Whether to give that output, where the other arguments allow.
        rstd: Whether to give that output, where the other arguments allow.
        mean: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 [..., D]. The normalised rows. It may be written over `x`.
        sum (optional): f32 or f16 or bf16 [..., D]. x + residual, if there is one. It may
            be written over `x` or `residual`.
        rstd (optional): f32 [...]. What each row is scaled by.
        mean (optional): f32 [...]. Each row's mean.
    """

class LayerNormBackwardResult(Result, Generic[_T]):
    """What `layer_norm_backward` gives. It unpacks to nothing."""

    grad_x: _T | None
    grad_weight: _T | None
    column_sums: _T | None
    grad_bias: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def layer_norm_backward(
    x: _T,
    weight: Tensor,
    rstd: Tensor,
    grad_y: Tensor,
    mean: Tensor,
    *,
    grad_sum: Tensor | None = None,
    prior_grad_weight: Tensor | None = None,
    prior_column_sums: Tensor | None = None,
    prior_grad_bias: Tensor | None = None,
    grad_type: Literal["f32", "f16", "bf16"] | None = None,
    column_sums: bool = False,
    grad_x: bool = True,
    grad_weight: bool = True,
    grad_bias: bool = True,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> LayerNormBackwardResult[_T]:
    """The gradients of layer_norm.

    Args:
        x: f32 or f16 or bf16 [..., D]. What was normalised: x, or the sum.
        weight: f32 or f16 or bf16 [D]. Of the same type, or f32.
        rstd: f32 [...]. From the forward op.
        grad_y: f32 or f16 or bf16 [..., D]. The gradient of y.
        mean: f32 [...]. From the forward op.
        grad_sum: f32 or f16 or bf16 [..., D]. The gradient of the sum.
        prior_grad_weight: f32 or f16 or bf16 [D]. Added to grad_weight.
        prior_column_sums: f32 or f16 or bf16 [D]. Added to column_sums.
        prior_grad_bias: f32 or f16 or bf16 [D]. Added to grad_bias.
        grad_type: Of the outputs [D]: by default the priors', or else the weight's.
        column_sums: Give those sums: the gradient of a bias that was added to x.
        grad_x: Whether to give that output, where the other arguments allow.
        grad_weight: Whether to give that output, where the other arguments allow.
        grad_bias: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        grad_x (optional): f32 or f16 or bf16 [..., D]. The gradient of x, and of the
            residual. It may be written over `grad_sum` or `grad_y`.
        grad_weight (optional): f32 or f16 or bf16 [D]. The gradient of the weight. It may
            be written over `prior_grad_weight`.
        column_sums (optional): f32 or f16 or bf16 [D]. grad_x summed over its rows. It may
            be written over `prior_column_sums`.
        grad_bias (optional): f32 or f16 or bf16 [D]. The gradient of the bias. It may be
            written over `prior_grad_bias`.
    """

def matmul(
    a: _T,
    b: Tensor,
    *,
    bias: Tensor | None = None,
    prior_out: Tensor | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_type: Literal["f32", "f16", "bf16"] | None = None,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """A matrix product, with either factor transposed, a bias, and what to add it to.

    Args:
        a: f32 or f16 or bf16 [..., K]. The left factor; [K, M] if transposed.
        b: f32 or f16 or bf16 [K, N]. The right factor; [N, K] if transposed.
        bias: f32 or f16 or bf16 [N]. Added to each row.
        prior_out: f32 or f16 or bf16 [..., N]. Added too.
        transpose_a: Take a as [K, M].
        transpose_b: Take b as [N, K], as a linear layer has its weight.
        out_type: The type of out: that of a, or f32.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        out: f32 or f16 or bf16 [..., N]. The product. It may be written over `prior_out`.
    """

class MatmulBackwardResult(Result, Generic[_T]):
    """What `matmul_backward` gives. It unpacks to nothing."""

    grad_a: _T | None
    grad_b: _T | None
    grad_bias: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def matmul_backward(
    a: _T,
    b: Tensor,
    grad_out: Tensor,
    *,
    prior_grad_b: Tensor | None = None,
    prior_grad_bias: Tensor | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    grad_type: Literal["f32", "f16", "bf16"] | None = None,
    grad_a: bool = True,
    grad_b: bool = True,
    grad_bias: bool = True,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> MatmulBackwardResult[_T]:
    """The gradients of a matrix product's input, weight and bias.

    Args:
        a: f32 or f16 or bf16 [..., K]. The left factor; [K, M] if transposed.
        b: f32 or f16 or bf16 [K, N]. The right factor; [N, K] if transposed.
        grad_out: f32 or f16 or bf16 [..., N]. The product's gradient.
        prior_grad_b: f32 or f16 or bf16 [K, N]. Added to grad_b.
        prior_grad_bias: f32 or f16 or bf16 [N]. Added to grad_bias.
        transpose_a: Take a as [K, M].
        transpose_b: Take b as [N, K], as a linear layer has its weight.
        grad_type: The type of grad_b and grad_bias: that of a, or f32.
        grad_a: Whether to give that output, where the other arguments allow.
        grad_b: Whether to give that output, where the other arguments allow.
        grad_bias: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        grad_a (optional): f32 or f16 or bf16 [..., K]. Shaped as a.
        grad_b (optional): f32 or f16 or bf16 [K, N]. Shaped as b. It may be written over
            `prior_grad_b`.
        grad_bias (optional): f32 or f16 or bf16 [N]. The sum of grad_out's rows. It may be
            written over `prior_grad_bias`.
    """

class MingruResult(Result, Generic[_T]):
    """What `mingru` gives. It unpacks to y, final_state."""

    y: _T
    final_state: _T
    checkpoints: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def mingru(
    combined: _T,
    *,
    x: Tensor | None = None,
    state: Tensor | None = None,
    resets: Tensor | None = None,
    checkpoint_interval: int | None = None,
    checkpoints: bool = False,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> MingruResult[_T]:
    """A MinGRU layer's recurrence, over whole sequences or one step of a rollout.

    Args:
        combined: f32 or f16 or bf16 [B, T, 3H]. a, b and p; without x, a and b.
        x: f32 or f16 or bf16 [B, T, H]. What y mixes with h.
        state: f32 [B, H]. h before the first step.
        resets: u8 [B, T]. Non-zero clears h first.
        checkpoint_interval: The steps from one checkpoint to the next; by default 16.
        checkpoints: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 [B, T, H]. The layer's output.
        final_state: f32 [B, H]. h after the last step. It may be written over `state`.
        checkpoints (optional): f32 [B, T/n, H]. h before each nth step.
    """

class MingruBackwardResult(Result, Generic[_T]):
    """What `mingru_backward` gives. It unpacks to nothing."""

    grad_combined: _T | None
    grad_x: _T | None
    grad_state: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def mingru_backward(
    combined: _T,
    grad_y: Tensor,
    *,
    x: Tensor | None = None,
    state: Tensor | None = None,
    resets: Tensor | None = None,
    grad_final_state: Tensor | None = None,
    checkpoints: Tensor | None = None,
    checkpoint_interval: int | None = None,
    grad_combined: bool = True,
    grad_x: bool = True,
    grad_state: bool = True,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> MingruBackwardResult[_T]:
    """The gradients of mingru, recomputing h between checkpoints.

    Args:
        combined: f32 or f16 or bf16 [B, T, 3H]. a, b and p; without x, a and b.
        grad_y: f32 or f16 or bf16 [B, T, H]. Of y.
        x: f32 or f16 or bf16 [B, T, H]. What y mixes with h.
        state: f32 [B, H]. h before the first step.
        resets: u8 [B, T]. Non-zero clears h first.
        grad_final_state: f32 [B, H]. Of final_state.
        checkpoints: f32 [B, T/n, H]. From mingru.
        checkpoint_interval: The steps from one checkpoint to the next; by default 16.
        grad_combined: Whether to give that output, where the other arguments allow.
        grad_x: Whether to give that output, where the other arguments allow.
        grad_state: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        grad_combined (optional): f32 or f16 or bf16 [B, T, 3H]. Of combined.
        grad_x (optional): f32 or f16 or bf16 [B, T, H]. Of x.
        grad_state (optional): f32 [B, H]. Of state.
    """

class MoeGateResult(Result, Generic[_T]):
    """What `moe_gate` gives. It unpacks to weights, ids."""

    weights: _T
    ids: _T
    def __iter__(self) -> Iterator[_T]: ...

def moe_gate(
    logits: _T,
    *,
    bias: Tensor | None = None,
    live_rows: Tensor | None = None,
    k: int,
    scoring: Literal["softmax", "sigmoid"] = "softmax",
    renormalize: bool = False,
    scale: float = 1.0,
    groups: int = 1,
    topk_groups: int | None = None,
    shared_experts: int = 0,
    index_type: Literal["i32", "u32", "i64"] = "i32",
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> MoeGateResult[_T]:
    """The k best experts for each token, and their weights.

    Args:
        logits: f32 or f16 or bf16 [..., E]. The router's output.
        bias: f32 [E]. Added to the scores, only to rank them.
        live_rows: i32 or u32 or i64 []. The rows before the padding.
        k: How many experts to choose.
        scoring: How logits become scores.
        renormalize: Divide the chosen scores by their sum.
        scale: What the weights are then multiplied by.
        groups: How many equal runs the experts form.
        topk_groups: How many of the best groups to choose from; by default all.
        shared_experts: More columns, with ids from E and a weight of 1.
        index_type: The type of the indices.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        weights: f32 [..., k]. Best first.
        ids: i32 or u32 or i64 [..., k]. The experts.
    """

class RmsNormResult(Result, Generic[_T]):
    """What `rms_norm` gives. It unpacks to y."""

    y: _T
    sum: _T | None
    rstd: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def rms_norm(
    x: _T,
    weight: Tensor,
    *,
    residual: Tensor | None = None,
    eps: float = 1e-05,
    sum: bool = True,
    rstd: bool = False,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> RmsNormResult[_T]:
    """Each row over its root mean square, after an optional residual is added.

    Args:
        x: f32 or f16 or bf16 [..., D]. The rows.
        weight: f32 or f16 or bf16 [D]. Of the same type, or f32.
        residual: f32 or f16 or bf16 [..., D]. Added to x first.
        eps: Added under the square root.
        sum: Whether to give that output, where the other arguments allow.
        rstd: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 [..., D]. The normalised rows. It may be written over `x`.
        sum (optional): f32 or f16 or bf16 [..., D]. x + residual, if there is one. It may
            be written over `x` or `residual`.
        rstd (optional): f32 [...]. What each row is scaled by.
    """

class RmsNormBackwardResult(Result, Generic[_T]):
    """What `rms_norm_backward` gives. It unpacks to nothing."""

    grad_x: _T | None
    grad_weight: _T | None
    column_sums: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def rms_norm_backward(
    x: _T,
    weight: Tensor,
    rstd: Tensor,
    grad_y: Tensor,
    *,
    grad_sum: Tensor | None = None,
    prior_grad_weight: Tensor | None = None,
    prior_column_sums: Tensor | None = None,
    grad_type: Literal["f32", "f16", "bf16"] | None = None,
    column_sums: bool = False,
    grad_x: bool = True,
    grad_weight: bool = True,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> RmsNormBackwardResult[_T]:
    """The gradients of rms_norm.

    Args:
        x: f32 or f16 or bf16 [..., D]. What was normalised: x, or the sum.
        weight: f32 or f16 or bf16 [D]. Of the same type, or f32.
        rstd: f32 [...]. From the forward op.
        grad_y: f32 or f16 or bf16 [..., D]. The gradient of y.
        grad_sum: f32 or f16 or bf16 [..., D]. The gradient of the sum.
        prior_grad_weight: f32 or f16 or bf16 [D]. Added to grad_weight.
        prior_column_sums: f32 or f16 or bf16 [D]. Added to column_sums.
        grad_type: Of the outputs [D]: by default the priors', or else the weight's.
        column_sums: Give those sums: the gradient of a bias that was added to x.
        grad_x: Whether to give that output, where the other arguments allow.
        grad_weight: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        grad_x (optional): f32 or f16 or bf16 [..., D]. The gradient of x, and of the
            residual. It may be written over `grad_sum` or `grad_y`.
        grad_weight (optional): f32 or f16 or bf16 [D]. The gradient of the weight. It may
            be written over `prior_grad_weight`.
        column_sums (optional): f32 or f16 or bf16 [D]. grad_x summed over its rows. It may
            be written over `prior_column_sums`.
    """

def rope(
    x: _T,
    positions: Tensor,
    inv_freq: Tensor,
    *,
    pairing: Literal["halves", "adjacent"] = "halves",
    scale: float = 1.0,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """Rotary position embedding: turns pairs of each head's elements by its position.

    Args:
        x: f32 or f16 or bf16 [B, T, H, D]. The heads; B may be left out.
        positions: i32 or u32 or i64 [B, T]. Or [T], for all sequences.
        inv_freq: f32 [rot/2]. Each pair's radians a step.
        pairing: Whether element i turns with i + rot/2, or 2i with 2i + 1.
        scale: What the cosines and sines are multiplied by.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 [B, T, H, D]. The turned heads. It may be written over `x`.
    """

class SampleResult(Result, Generic[_T]):
    """What `sample` gives. It unpacks to tokens, valid."""

    tokens: _T
    valid: _T
    logprob: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def sample(
    logits: _T,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    seed: int | Tensor = 0,
    offset: int | Tensor = 0,
    index_type: Literal["i32", "u32", "i64"] = "i32",
    logprob: bool = False,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> SampleResult[_T]:
    """A random token from each row, after temperature, top-k, top-p and min-p.

    Args:
        logits: f32 or f16 or bf16 [..., V]. -inf masks a token.
        temperature: Divides the logits; 0 is greedy. Or f32 [...].
        top_k: Keep this many tokens; 0 or less keeps all. Or i32 or u32 or i64 [...].
        top_p: Then keep the fewest with this mass. Or f32 [...].
        min_p: Then keep those with this share of the largest probability. Or f32 [...].
        seed: 64 bits that select the random numbers. Or u64 or i64 or u32 or i32 [...].
        offset: 64 more, such as the step's number. Or u64 or i64 or u32 or i32 [...].
        index_type: The type of the indices.
        logprob: Whether to give that output, where the other arguments allow.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        tokens: i32 or u32 or i64 [...]. What was drawn.
        valid: u8 [...]. 0 if there was nothing to draw from.
        logprob (optional): f32 [...]. At temperature 1, unfiltered.
    """

def scale(
    x: _T,
    *,
    factor: float | Tensor = 1.0,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """Multiplies every element by one factor.

    Args:
        x: f32 or f16 or bf16 [...]. The values.
        factor: What x is multiplied by. Or f32 [].
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        y: f32 or f16 or bf16 [...]. The products. It may be written over `x`.
    """

class SoftmaxTopkResult(Result, Generic[_T]):
    """What `softmax_topk` gives. It unpacks to probs, indices."""

    probs: _T
    indices: _T
    def __iter__(self) -> Iterator[_T]: ...

def softmax_topk(
    logits: _T,
    *,
    k: int,
    temperature: float = 1.0,
    output: Literal["probs", "logprobs", "renormalized"] = "probs",
    index_type: Literal["i32", "u32", "i64"] = "i32",
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> SoftmaxTopkResult[_T]:
    """The k most likely columns of each row of logits, with their probabilities.

    Args:
        logits: f32 or f16 or bf16 [..., V]. Scores; -inf masks a column.
        k: How many columns to keep, from 1 to V.
        temperature: What the logits are divided by; above 0.
        output: Probabilities over all V, their logarithms, or probabilities over the k.
        index_type: The type of the indices.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        probs: f32 [..., k]. Probabilities, best first.
        indices: i32 or u32 or i64 [..., k]. Their columns.
    """

def sum(
    x: _T,
    *,
    prior_out: Tensor | None = None,
    start_axis: int = 0,
    end_axis: int | None = None,
    scale: float | Tensor = 1.0,
    out_type: Literal["f32", "f16", "bf16"] | None = None,
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> _T:
    """The sum over a run of adjacent axes, or over all, in a fixed order.

    Args:
        x: f32 or f16 or bf16 [...]. The terms.
        prior_out: f32 or f16 or bf16 [...]. What to add to.
        start_axis: The first axis that is summed over; -1 is the last.
        end_axis: The first axis after those; -1 keeps only the last [default: none].
        scale: What the sums are multiplied by. Or f32 [].
        out_type: The type of the sums [default: that of prior_out, or else of x].
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        out: f32 or f16 or bf16 [...]. The sums, without those axes. It may be written over
            `prior_out`.
    """

class TopkPerRowResult(Result, Generic[_T]):
    """What `topk_per_row` gives. It unpacks to indices."""

    indices: _T
    values: _T | None
    def __iter__(self) -> Iterator[_T]: ...

def topk_per_row(
    scores: _T,
    *,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    seq_lens: Tensor | None = None,
    k: int,
    relative: bool = False,
    order: Literal["index", "value", "any"] = "index",
    values: bool = False,
    next_n: int = 1,
    index_type: Literal["i32", "u32", "i64"] = "i32",
    out: Outputs | None = None,
    workspace: Tensor | None = None,
    variant: str | None = None,
) -> TopkPerRowResult[_T]:
    """The columns of the k largest scores in a window of each row.

    Args:
        scores: f32 or f16 or bf16 [..., L]. What is ranked.
        starts: i32 or u32 or i64 [...]. Each row's first column.
        ends: i32 or u32 or i64 [...]. One past each row's last.
        seq_lens: i32 or u32 or i64 [S]. Ends of runs of next_n rows.
        k: How many columns to give; it may exceed L.
        relative: Count columns from each row's start.
        order: By ascending column, best first, or whatever is fastest.
        values: Also give the scores.
        next_n: The rows for each of seq_lens; each ends one column after the one before.
        index_type: The type of the indices.
        out: Tensors to write: the first output, or several in a tuple, a dict or a result.
        workspace: A contiguous tensor for temporary use, of the size that `plan` tells.
        variant: Forces one of the op's variants.

    Returns:
        indices: i32 or u32 or i64 [..., k]. The columns, and then -1.
        values (optional): f32 [..., k]. Their scores, and then -inf.
    """
