"""torch.compile, beyond one graph for each op, and the other tracers."""

import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import lanefuse
import lanefuse.torch


def compiled(function, **keywords):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True} | keywords)


def test_inductor_gives_the_same_around_ops_and_in_place(device):
    def step(stream, branch, weight):
        lanefuse.add(stream, branch * 2, out=stream)
        (y,) = lanefuse.rms_norm(stream, weight)
        probs, ids = lanefuse.softmax_topk(y[:, 1:] * 2, k=3)
        return probs + 1, ids

    stream, branch, weight = (torch.randn(it, device=device) for it in [(4, 64), (4, 64), 64])
    other = stream.clone()
    got = torch.compile(step, fullgraph=True)(other, branch, weight)
    torch.testing.assert_close((got, other), (step(stream, branch, weight), stream))


def test_one_graph_serves_all_batches_and_lengths():
    def step(combined, x):
        result = lanefuse.mingru(combined, x=x, checkpoints=True)
        return result.y * 2, result.checkpoints * 2

    counter = CompileCounterWithBackend("aot_eager")
    traced = compiled(step, backend=counter, dynamic=True)
    for graphs, (batch, steps, size) in [
        (1, (3, 40, 8)),
        (1, (5, 100, 8)),
        (1, (2, 33, 8)),
        (2, (3, 40, 9)),
    ]:
        tensors = torch.randn(batch, steps, 3 * size), torch.randn(batch, steps, size)
        torch.testing.assert_close(traced(*tensors), step(*tensors))
        assert counter.frame_count == graphs


def test_a_trace_refuses_what_a_call_would():
    traced = compiled(lambda it: lanefuse.gelu(it))
    with pytest.raises(Exception, match="`x`: it requires grad"):
        traced(torch.ones(4, requires_grad=True))
    with pytest.raises(Exception, match="`x`: expected f32 or f16 or bf16, got float64"):
        traced(torch.ones(4).double())


def test_the_operators_keep_torch_librarys_rules(device):
    logits, ops = torch.randn(3, 9, device=device), torch.ops.lanefuse
    options = (2, 1.0, "probs", "i32")
    torch.library.opcheck(ops.softmax_topk.default, (logits, *options, [True, True], None))
    outputs = lanefuse.softmax_topk(-logits, k=2)
    torch.library.opcheck(ops.softmax_topk_into.default, (logits, *options, *outputs, None, None))


@pytest.mark.parametrize("interval", [7, 128, 10_000])
def test_a_size_that_follows_from_an_option(interval):
    def count(combined):
        result = lanefuse.mingru(combined, checkpoints=True, checkpoint_interval=interval)
        return torch.ones(result.checkpoints.shape[1])

    traced = compiled(count, dynamic=True)
    for steps in [200, 256, 512, 20_001]:
        assert len(traced(torch.ones(3, steps, 4))) == -(-steps // interval)


def test_one_graph_trains_on_all_lengths():
    model, counter = lanefuse.torch.MinGRU(8), CompileCounterWithBackend("aot_eager")
    traced = compiled(model, backend=counter, dynamic=True)
    for steps in [70, 71, 81, 200]:
        x = torch.randn(5, steps, 8, requires_grad=True)
        torch.testing.assert_close(*(torch.autograd.grad(it(x).sum(), x) for it in [traced, model]))
    assert counter.frame_count == 1


def test_a_size_that_depends_on_data():
    def chosen(x):
        return lanefuse.gelu(x[x[:, 0] > 0])

    x = torch.randn(20, 8)
    torch.testing.assert_close(compiled(chosen)(x), chosen(x))


def test_export_keeps_equal_sizes_apart_and_gives_results():
    class Top(torch.nn.Module):
        def forward(self, logits):
            return lanefuse.softmax_topk(logits, k=2)

    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("steps")}
    exported = torch.export.export(Top(), (torch.randn(4, 4, 8),), dynamic_shapes=(sizes,))
    logits = torch.randn(3, 5, 8)
    assert exported.module()(logits).indices.equal(Top()(logits).indices)


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_autograd(strict):
    class Loss(lanefuse.torch.MinGRU):
        def forward(self, x, targets):
            return x.sum() + lanefuse.torch.cross_entropy(self.forward_train(x), targets)

    model, x, targets = Loss(8), torch.randn(2, 5, 8), torch.randint(8, (2, 5))
    exported = torch.export.export(model, (x, targets), strict=strict).module()
    x.requires_grad_()
    torch.testing.assert_close(
        *(torch.autograd.grad(it(x, targets), x) for it in [exported, model])
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (lanefuse.gelu(x) + x).sum(),
        lambda x: lanefuse.torch.cross_entropy(x, torch.tensor([1])) + x.sum(),
    ],
)
def test_a_compiled_transform_drops_no_gradient(function):
    x = torch.ones(1, 3)
    for transformed in [torch.func.grad(function), lambda x: torch.func.jvp(function, (x,), (x,))]:
        with pytest.raises(Exception, match=r"requires grad|tangent|setup_context"):
            compiled(transformed)(x)


def test_a_dispatch_mode_sees_the_op():
    def function(x):
        return lanefuse.gelu(x) + 1

    x = torch.randn(4)
    torch.testing.assert_close(make_fx(function)(torch.ones(4))(x), function(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_trace_that_would_miss_the_op_is_refused():
    with pytest.raises(RuntimeError, match=r"`x`: torch\.jit\.trace would miss"):
        torch.jit.trace(lambda x: lanefuse.gelu(x), torch.ones(4))
    script = """
import lanefuse, torch.fx.experimental.proxy_tensor as proxies, torch
proxies.make_fx(lambda x: lanefuse.gelu(x))(torch.ones(4))"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "gelu: `x`: a dispatch mode would miss" in ended.stderr
