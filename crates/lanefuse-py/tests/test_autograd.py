"""`lanefuse.torch` against PyTorch's autograd."""

import copy

import pytest
import torch
from torch.nn import functional as F

from lanefuse.torch import MinGRU, cross_entropy, mingru


def plain_mingru(combined, x, state, resets=None, rounded=None):
    a, b, p = combined.chunk(3, -1)
    # The slope jumps at 0, so gradients compare only if both runs take the same side.
    is_linear = (a if rounded is None else rounded.chunk(3, -1)[0]) >= 0
    candidates, gates, states = torch.where(is_linear, a + 0.5, a.sigmoid()), b.sigmoid(), []
    for step in range(x.shape[1]):
        state = state if resets is None else state * ~resets[:, step, None]
        state = state + gates[:, step] * (candidates[:, step] - state)
        states.append(state)
    return x + p.sigmoid() * (torch.stack(states, 1) - x), state


def plain_model(model, h, projections):
    for layer, rounded in zip(model.layers, projections, strict=True):
        h, _ = plain_mingru(layer(h), h, torch.zeros_like(h[:, 0]), rounded=rounded)
    return h


def projections_of(model, h):
    seen = []
    hooks = [it.register_forward_hook(lambda *call: seen.append(call[2])) for it in model.layers]
    model(h)
    for hook in hooks:
        hook.remove()
    return seen


def assert_near(got, exact, within):
    for ours, theirs in zip(got, exact, strict=True):
        assert (ours.double() - theirs).norm() <= within * theirs.norm()


# Each hands backward a gradient with other strides.
LOSSES = {
    "repeated": lambda it: it.sum(),
    "transposed": lambda it: it.transpose(0, -1).contiguous().flatten().cumsum(0).sum(),
    "contiguous": lambda it: it.square().sum(),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_mingru_gradients(device, loss):
    shapes = [(3, 37, 24), (3, 37, 8), (3, 8)]
    tensors = [torch.randn(it, device=device, requires_grad=True) for it in shapes]
    resets = (torch.rand(37, 3, device=device) < 0.1).T
    got = mingru(tensors[0], x=tensors[1], state=tensors[2], resets=resets)
    exact = plain_mingru(*(it.double() for it in tensors), resets)
    assert_near(got, exact, 1e-5)
    for used in [slice(0, 1), slice(1, 2), slice(0, 2)]:
        ours, theirs = (
            torch.autograd.grad(
                sum(map(loss, it[used])), tensors, retain_graph=True, materialize_grads=True
            )
            for it in (got, exact)
        )
        assert_near(ours, theirs, 1e-5)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_module_trains_under_autocast(device, dtype, is_compiled):
    model, h = MinGRU(16, 2).to(device), torch.randn(4, 20, 16, device=device)
    exact_model = copy.deepcopy(model).double()
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if is_compiled else model
    with torch.autocast(device, dtype, enabled=dtype is not None):
        projections, y = projections_of(model, h), run(h)
    exact = plain_model(exact_model, h.double(), projections)
    assert y.dtype == (dtype or torch.float32)
    y.float().square().sum().backward()
    exact.square().sum().backward()
    ours, theirs = ([it.grad for it in of.parameters()] for of in (model, exact_model))
    assert_near([y, *ours], [exact, *theirs], 2 * torch.finfo(dtype).eps if dtype else 1e-5)


def test_rollout_steps_equal_the_scan(device):
    model, h = MinGRU(16, num_layers=3, unused=1).to(device), torch.randn(4, 9, 16, device=device)
    assert list(model.state_dict()) == [f"layers.{at}.weight" for at in range(3)]
    state, outputs = model.initial_state(4, device), []
    first = state[0]
    with torch.no_grad():
        for step in h.unbind(1):
            y, state = model.forward_eval(step, state)
            outputs.append(y)
    torch.testing.assert_close(torch.stack(outputs, 1), model.forward_train(h))
    assert state[0].shape == (3, 4, 16)
    assert not first.any()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_cross_entropy_gradients(device, reduction, loss):
    logits = torch.randn(3, 70, 5, device=device, requires_grad=True)
    targets = torch.randint(67, (5, 3), device=device).T
    targets[0, :2] = -100
    got = cross_entropy(logits.transpose(1, 2), targets, reduction=reduction, classes=67)
    exact = F.cross_entropy(logits[:, :67].double(), targets, reduction=reduction)
    ours, theirs = (torch.autograd.grad(loss(it), logits) for it in (got, exact))
    assert_near([got, *ours], [exact, *theirs], 1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_cross_entropy_under_autocast_with_a_scaled_loss(device, dtype, is_compiled):
    head, x = torch.nn.Linear(16, 999).to(device), torch.randn(64, 16, device=device)
    targets = torch.randint(999, (64,), device=device)
    ours = (
        torch.compile(cross_entropy, backend="aot_eager", fullgraph=True)
        if is_compiled
        else cross_entropy
    )
    results = []
    for function in [ours, F.cross_entropy]:
        with torch.autocast(device, dtype):
            loss = function(head(x), targets)
        assert loss.dtype == torch.float32
        results.append([loss, *torch.autograd.grad(loss * 1024, head.weight)])
    assert_near(*results, torch.finfo(dtype).eps)


def test_a_second_derivative_is_an_error():
    logits = torch.randn(2, 5, requires_grad=True)
    with pytest.raises(RuntimeError, match="requires grad"):
        torch.autograd.grad(cross_entropy(logits, torch.tensor([1, 2])), logits, create_graph=True)
