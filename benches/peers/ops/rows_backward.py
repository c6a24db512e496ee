"""The peers of cross_entropy, and of the backward ops of the norms, gelu and embedding.

They are the ops that PyTorch's autograd calls, eager and compiled.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from harness import DTYPES, Call, Peer, Problem, Setup, Tensors, compiled

EPS = 1e-5
CHECKED_ROWS = 64
GPT2_CLASSES, GPT2_COLUMNS, GPT2_WIDTH, GPT2_POSITIONS = 50_257, 50_304, 768, 1024

aten = torch.ops.aten


def peers(setup: Setup, call: Call, through: Callable[[Call], Call] = lambda it: it) -> list[Peer]:
    """`through` wraps what is eager or compiled."""
    eager = Peer("torch", lambda: through(call))
    fused = Peer("torch.compile", lambda: through(compiled(call)), is_rehearsed=True)
    return [eager, fused] if setup.compile else [eager]


def random(setup: Setup, dtype: str, *shape: int) -> Tensor:
    return torch.randn(shape, device=setup.device, dtype=DTYPES[dtype])


def assert_near(got: Tensor, expected: Tensor) -> None:
    error = (got.double() - expected).norm() / expected.norm()
    if not error < 0.02:
        raise ValueError(f"the relative error is {error:.3f}")


def with_gradients(leaves: int, forward: Call) -> Call:
    """The last input is the gradient of the output, and the first `leaves` inputs get theirs."""

    def call(*inputs: Tensor) -> Tensors:
        wanted = [it.detach().requires_grad_() for it in inputs[:leaves]]
        (output,) = forward(*wanted, *inputs[leaves:-1])
        return [*torch.autograd.grad(output, wanted, inputs[-1]), output.detach()]

    return call


def cross_entropy_problem(setup: Setup, dtype: str, rows: int, columns: int) -> Problem:
    classes = GPT2_CLASSES if columns == GPT2_COLUMNS else columns

    def losses(logits: Tensor, targets: Tensor) -> Tensors:
        return [functional.cross_entropy(logits[:, :classes], targets, reduction="none")]

    def make_inputs() -> Tensors:
        logits = random(setup, dtype, rows, columns)
        targets = torch.randint(classes, [rows], device=setup.device)
        return [logits, targets, logits.new_ones(rows)]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        logits, targets, ones = (it[:CHECKED_ROWS] for it in inputs)
        expected = with_gradients(1, losses)(logits.double(), targets, ones.double())
        for got, wanted in zip(outputs, expected, strict=True):
            assert_near(got[:CHECKED_ROWS], wanted)

    both = peers(setup, losses, partial(with_gradients, 1))
    return Problem(f"{dtype} {rows}x{columns}", make_inputs, check, both)


def cross_entropy_problems(setup: Setup) -> Iterator[Problem]:
    on_cpu = [("f32", 256), ("bf16", 256)]
    on_gpu = [("bf16", 16384), ("bf16", 4096), ("f32", 4096)]
    for dtype, rows in on_cpu if setup.device == "cpu" else on_gpu:
        yield cross_entropy_problem(setup, dtype, rows, GPT2_COLUMNS)
    if setup.device != "cpu":
        yield cross_entropy_problem(setup, "bf16", 4096, 128_256)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensors:
    return [functional.layer_norm(x, weight.shape, weight, bias, EPS)]


def rms_norm(x: Tensor, weight: Tensor, _: Tensor) -> Tensors:
    return [functional.rms_norm(x, weight.shape, weight, EPS)]


def layer_norm_backward(x: Tensor, weight: Tensor, grad_y: Tensor, *saved: Tensor) -> Tensors:
    wanted = [True] * 3
    return list(
        aten.native_layer_norm_backward(grad_y, x, weight.shape, *saved, weight, weight, wanted)
    )


def rms_norm_backward(x: Tensor, weight: Tensor, grad_y: Tensor, rstd: Tensor) -> Tensors:
    if x.is_cuda:
        return list(
            aten._fused_rms_norm_backward(grad_y, x, weight.shape, rstd, weight, [True] * 2)
        )
    normalized, weighted = x * rstd, grad_y * weight
    grad_x = (weighted - normalized * (weighted * normalized).mean(-1, keepdim=True)) * rstd
    return [grad_x.to(x.dtype), (grad_y * normalized).sum(0)]


def check_norm(forward: Call, x: Tensor, weight: Tensor, grad_y: Tensor, grad_x: Tensor) -> None:
    few = [it.double() for it in [x[:CHECKED_ROWS], weight, weight, grad_y[:CHECKED_ROWS]]]
    assert_near(grad_x[:CHECKED_ROWS], with_gradients(1, forward)(*few)[0])


def norm_shape(setup: Setup, is_centred: bool) -> tuple[int, int]:
    rows, columns = (16384, GPT2_WIDTH) if is_centred else (4096, 4096)
    return rows // 8 if setup.device == "cpu" else rows, columns


def norm_problem(setup: Setup, is_centred: bool, dtype: str, is_fused: bool) -> Problem:
    """A fused call adds the sum's gradient, sums the columns, and accumulates."""
    rows, columns = norm_shape(setup, is_centred)
    backward: Call = layer_norm_backward if is_centred else rms_norm_backward

    def fused(grad_sum: Tensor, priors: Tensor, *inputs: Tensor) -> Tensors:
        grad_x, *sums = backward(*inputs)
        grad_x = grad_x + grad_sum
        sums = [*sums, grad_x.sum(0, dtype=torch.float32)]
        return [grad_x, *(priors[at] + it for at, it in enumerate(sums))]

    def make_inputs() -> Tensors:
        x, grad_y = random(setup, dtype, rows, columns), random(setup, dtype, rows, columns)
        weight = random(setup, dtype, columns)
        saved = [(x.float().square().mean(-1, keepdim=True) + EPS).rsqrt()]
        if is_centred:
            saved = list(torch.native_layer_norm(x, [columns], weight, weight, EPS)[1:])
        extra = [torch.randn_like(x), random(setup, "f32", 3, columns)] if is_fused else []
        return [*extra, x, weight, grad_y, *saved]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        x, weight, grad_y, *_ = inputs[2 * is_fused :]
        grad_x = outputs[0].float() - inputs[0] if is_fused else outputs[0]
        check_norm(layer_norm if is_centred else rms_norm, x, weight, grad_y, grad_x)

    label = f"{dtype} {rows}x{columns}{' residual accumulating' if is_fused else ''}"
    return Problem(label, make_inputs, check, peers(setup, fused if is_fused else backward))


def norm_problems(setup: Setup, is_centred: bool) -> Iterator[Problem]:
    for dtype, is_fused in [("bf16", False), ("bf16", True), ("f32", False)]:
        yield norm_problem(setup, is_centred, dtype, is_fused)


def layer_norm_step_problem(setup: Setup, dtype: str) -> Problem:
    rows, columns = norm_shape(setup, is_centred=True)

    def make_inputs() -> Tensors:
        shapes = [[rows, columns], [columns], [columns], [rows, columns]]
        return [random(setup, dtype, *shape) for shape in shapes]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        check_norm(layer_norm, inputs[0], inputs[1], inputs[3], outputs[0])

    both = peers(setup, layer_norm, partial(with_gradients, 3))
    return Problem(f"{dtype} {rows}x{columns}", make_inputs, check, both)


def layer_norm_step_problems(setup: Setup) -> Iterator[Problem]:
    """Forward and then backward."""
    return (layer_norm_step_problem(setup, dtype) for dtype in ["bf16", "f32"])


def gelu_problem(setup: Setup, dtype: str, kind: str, is_summed: bool) -> Problem:
    rows, columns = 2048 if setup.device == "cpu" else 16384, 4 * GPT2_WIDTH

    def backward(x: Tensor, grad_y: Tensor, *prior: Tensor) -> Tensors:
        grad_x = aten.gelu_backward(grad_y, x, approximate="tanh" if kind == "tanh" else "none")
        return [grad_x, *(it + grad_x.sum(0, dtype=torch.float32) for it in prior)]

    def make_inputs() -> Tensors:
        prior = [random(setup, "f32", columns)] if is_summed else []
        return [random(setup, dtype, rows, columns), random(setup, dtype, rows, columns), *prior]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        expected = backward(*(it[:CHECKED_ROWS].double() for it in inputs[:2]))[0]
        assert_near(outputs[0][:CHECKED_ROWS], expected)

    label = f"{dtype} {rows}x{columns} {kind}{' accumulating' if is_summed else ''}"
    return Problem(label, make_inputs, check, peers(setup, backward))


def gelu_problems(setup: Setup) -> Iterator[Problem]:
    for dtype, kind in [("bf16", "tanh"), ("bf16", "exact"), ("f32", "tanh")]:
        yield gelu_problem(setup, dtype, kind, is_summed=False)
    yield gelu_problem(setup, "bf16", "tanh", is_summed=True)


def embedding_backward(
    ids: Tensor, grad_y: Tensor, of_tokens: Tensor, of_places: Tensor
) -> Tensors:
    """In place, which autograd cannot do. On a GPU it uses atomics, so its bits vary."""
    of_tokens.index_add_(0, ids.flatten(), grad_y.flatten(0, 1).float())
    return [of_tokens, of_places.add_(grad_y.sum(0, dtype=torch.float32))]


def embedding_problem(setup: Setup, law: str) -> Problem:
    dtype, batch = ("f32", 4) if setup.device == "cpu" else ("bf16", 16)

    def make_inputs() -> Tensors:
        share = torch.rand(batch, GPT2_POSITIONS, device=setup.device)
        ids = {
            "text": GPT2_COLUMNS**share - 1,
            "uniform": (GPT2_COLUMNS - 1) * share,
            "equal": torch.ones_like(share),
        }[law]
        sizes = [GPT2_COLUMNS, GPT2_POSITIONS]
        tables = [torch.zeros(rows, GPT2_WIDTH, device=setup.device) for rows in sizes]
        return [ids.long(), random(setup, dtype, *ids.shape, GPT2_WIDTH), *tables]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        expected = aten.embedding_dense_backward(
            inputs[1].double(), inputs[0], GPT2_COLUMNS, -1, False
        )
        # Every call so far has added the same to the table.
        calls = (outputs[0].norm() / expected.norm()).round().clamp(min=1)
        assert_near(outputs[0], calls * expected)

    label = f"{dtype} {batch}x{GPT2_POSITIONS} of {GPT2_COLUMNS}x{GPT2_WIDTH} {law} accumulating"
    return Problem(label, make_inputs, check, peers(setup, embedding_backward))


def embedding_problems(setup: Setup) -> Iterator[Problem]:
    return (embedding_problem(setup, law) for law in ["text", "uniform", "equal"])
