"""PyTorch's streams, allocator and graphs."""

import pytest
import torch

import lanefuse
from lanefuse.torch import MinGRU, cross_entropy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_an_op_is_queued_on_the_current_stream():
    x, stream = torch.zeros(1000, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        lanefuse.scale(x.clone().fill_(0), factor=2)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1 << 28)
        y = lanefuse.scale(x.fill_(1), factor=2)
        assert not stream.query()
        assert y.eq(2).all()


def test_outputs_and_workspace_come_from_pytorch():
    logits = torch.randn(1, 200_000, device="cuda")
    assert lanefuse.plan(lanefuse.softmax_topk, logits, k=50).workspace_bytes > 0
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    lanefuse.softmax_topk(logits, k=50)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 3


def test_a_graph_replays_on_new_data():
    logits, offset = torch.randn(2, 200_000, device="cuda"), torch.zeros((), device="cuda").long()

    def step():
        return *lanefuse.softmax_topk(logits, k=50), lanefuse.sample(logits, offset=offset).tokens

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = step()
    for _ in range(3):
        logits.normal_()
        offset += 1
        graph.replay()
        assert all(map(torch.equal, outputs, step()))


def test_a_training_step_in_the_compilers_graphs():
    model, h = MinGRU(64, 2).cuda(), torch.randn(8, 40, 64, device="cuda")
    targets = torch.randint(64, (8, 40), device="cuda")

    def loss_of(h):
        return cross_entropy(model(h), targets)

    compiled = torch.compile(loss_of, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        h = torch.randn_like(h)
        ours, eager = (
            torch.autograd.grad(it(h), list(model.parameters())) for it in (compiled, loss_of)
        )
        torch.testing.assert_close(ours, eager)
