"""Ops against PyTorch in f64, on shapes, strides and types that hypothesis chooses."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import lanefuse

FLOATS = st.sampled_from([torch.float32, torch.float16, torch.bfloat16])
LEADING = st.lists(st.integers(0, 5), max_size=3)
COLUMNS = st.one_of(st.integers(1, 300), st.sampled_from([8, 64, 768, 1024, 4104, 9001]))
ROUNDING = {torch.float32: 0, torch.float16: 2**-10, torch.bfloat16: 2**-7}


class Maker:
    """Random views whose last axis is contiguous, and all else is as hypothesis likes."""

    def __init__(self, data, device):
        self.draw, self.device, self.dtype = data.draw, device, data.draw(FLOATS)
        torch.manual_seed(self.draw(st.integers(0, 99)))

    def rows(self):
        return [*self.draw(LEADING), self.draw(COLUMNS)]

    def view(self, shape, dtype=None, may_repeat=True):
        order = [*self.draw(st.permutations(range(len(shape) - 1))), len(shape) - 1]
        strides, span = [0] * len(shape), 1
        for axis in reversed(order):
            repeats = may_repeat and axis < len(shape) - 1 and self.draw(st.integers(0, 7)) == 7
            strides[axis] = 0 if repeats else span
            span = span * max(shape[axis], 1) + self.draw(st.sampled_from([0, 0, 1, 8]))
        offset = self.draw(st.sampled_from([0, 0, 1, 3, 8]))
        whole = torch.randn(offset + span, device=self.device).to(dtype or self.dtype)
        return whole.as_strided(shape, strides, offset)

    def out(self, shape):
        return self.view(shape, may_repeat=False) if self.draw(st.booleans()) else None


def assert_near(got, exact, within=3e-5):
    rtol = within + ROUNDING[got.dtype]
    torch.testing.assert_close(got.double(), exact, rtol=rtol, atol=within)


@given(data=st.data())
def test_softmax_topk(device, data):
    make = Maker(data, device)
    logits = make.view(make.rows())
    k, temperature = data.draw(st.integers(1, logits.shape[-1])), data.draw(st.floats(0.25, 4))
    probs, ids = lanefuse.softmax_topk(logits, k=k, temperature=temperature, index_type="i64")
    assert torch.equal(ids, logits.double().argsort(dim=-1, descending=True, stable=True)[..., :k])
    assert_near(probs, (logits.double() / temperature).softmax(-1).gather(-1, ids))


@given(data=st.data())
def test_moe_gate(device, data):
    make = Maker(data, device)
    logits = make.view([*data.draw(LEADING), data.draw(st.integers(1, 384))])
    k = data.draw(st.integers(1, min(logits.shape[-1], 16)))
    weights, ids = lanefuse.moe_gate(logits, k=k, renormalize=True, index_type="i64")
    assert torch.equal(ids, logits.double().argsort(dim=-1, descending=True, stable=True)[..., :k])
    assert_near(weights, logits.double().gather(-1, ids).softmax(-1))


@given(data=st.data())
def test_topk_per_row(device, data):
    make = Maker(data, device)
    scores = make.view(make.rows())
    k = data.draw(st.integers(1, scores.shape[-1]))
    result = lanefuse.topk_per_row(scores, k=k, order="value", values=True)
    expected = scores.float().sort(dim=-1, descending=True, stable=True)
    assert torch.equal(result.indices.long(), expected.indices[..., :k])
    assert torch.equal(result.values, expected.values[..., :k])


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
@given(data=st.data())
def test_norms(device, name, data):
    make = Maker(data, device)
    shape = make.rows()
    x, weight = make.view(shape), make.view(shape[-1:])
    (y,) = getattr(lanefuse, name)(x, weight, eps=1e-2, out=make.out(shape))
    assert_near(y, getattr(F, name)(x.double(), shape[-1:], weight.double(), eps=1e-2))


@given(data=st.data())
def test_elementwise_ops(device, data):
    make = Maker(data, device)
    shape = make.rows()
    a, b = make.view(shape), make.view(shape)
    assert_near(lanefuse.add(a, b, alpha=0.5, out=make.out(shape)), a.double() + b.double() / 2)
    assert_near(lanefuse.gelu(a, out=make.out(shape)), F.gelu(a.double()))
    assert_near(lanefuse.glu(a, b, out=make.out(shape)), F.silu(a.double()) * b.double())


@given(data=st.data())
def test_cross_entropy(device, data):
    make = Maker(data, device)
    shape = make.rows()
    logits, targets = make.view(shape), torch.randint(shape[-1], shape[:-1], device=device)
    result = lanefuse.cross_entropy(logits, targets, grad_logits=True)
    exact = logits.double().log_softmax(-1)
    assert_near(result.loss, -exact.gather(-1, targets[..., None])[..., 0])
    chosen = torch.arange(shape[-1], device=device) == targets[..., None]
    assert_near(result.grad_logits, exact.exp() - chosen.double())


@given(data=st.data())
def test_products(device, data):
    make = Maker(data, device)
    tokens, rows = data.draw(st.integers(1, 20)), data.draw(st.integers(1, 70))
    columns = data.draw(st.one_of(st.integers(1, 70), st.sampled_from([64, 256])))
    x, weight = make.view([tokens, columns]), make.view([rows, columns])
    exact = x.double() @ weight.double().T
    assert_near(lanefuse.gemv(x, weight), exact, 2e-4)
    assert_near(lanefuse.matmul(x, weight, transpose_b=True), exact, 2e-4)


@given(data=st.data())
def test_attention(device, data):
    make = Maker(data, device)
    batch, kv_heads, group = (data.draw(st.integers(1, 3)) for _ in range(3))
    tokens, size = data.draw(st.integers(1, 130)), data.draw(st.sampled_from([5, 32, 64, 128]))
    q = make.view([batch, tokens, kv_heads * group, size])
    k, v = (make.view([batch, tokens, kv_heads, size]) for _ in range(2))
    by_heads = (it.double().transpose(1, 2).contiguous() for it in (q, k, v))
    exact = F.scaled_dot_product_attention(*by_heads, is_causal=True, enable_gqa=True)
    # The weights may be rounded to the type before they meet the values.
    within = 1e-4 + 2 * ROUNDING[make.dtype]
    assert_near(lanefuse.attention(q, k, v, causal=True).out, exact.transpose(1, 2), within)
    lengths = torch.full([batch], tokens, device=device)
    assert_near(lanefuse.attention_decode(q[:, -1], k, v, lengths), exact[:, :, -1], within)
