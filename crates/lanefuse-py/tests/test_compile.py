"""torch.compile, beyond one graph for each op."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import lanefuse
import lanefuse.torch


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
    compiled = torch.compile(step, backend=counter, fullgraph=True, dynamic=True)
    for graphs, (batch, steps, size) in [
        (1, (3, 40, 8)),
        (1, (5, 100, 8)),
        (1, (2, 33, 8)),
        (2, (3, 40, 9)),
    ]:
        tensors = torch.randn(batch, steps, 3 * size), torch.randn(batch, steps, size)
        torch.testing.assert_close(compiled(*tensors), step(*tensors))
        assert counter.frame_count == graphs


def test_a_trace_refuses_what_a_call_would():
    compiled = torch.compile(lambda it: lanefuse.gelu(it), backend="aot_eager", fullgraph=True)
    with pytest.raises(Exception, match="`x`: it requires grad"):
        compiled(torch.ones(4, requires_grad=True))
    with pytest.raises(Exception, match="`x`: expected f32 or f16 or bf16, got float64"):
        compiled(torch.ones(4).double())


def test_the_operators_keep_torch_librarys_rules(device):
    logits, ops = torch.randn(3, 9, device=device), torch.ops.lanefuse
    options = (2, 1.0, "probs", "i32")
    torch.library.opcheck(ops.softmax_topk.default, (logits, *options, [True, True], None))
    outputs = lanefuse.softmax_topk(-logits, k=2)
    torch.library.opcheck(ops.softmax_topk_into.default, (logits, *options, *outputs, None, None))
