"""Each fault is an ordinary exception that names the argument."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor

import lanefuse


def ones(*shape, **keywords):
    return torch.ones(shape or (2, 4), **keywords)


def read_only():
    array = np.ones((2, 4), np.float32)
    array.flags.writeable = False
    return array


def in_storage_of(bytes_left):
    whole = ones(4000, 4)
    view = whole[-2:]
    whole.untyped_storage().resize_(bytes_left)
    return view


class Exporting:
    def __init__(self, capsule, place=(1, 0)):
        self.__dlpack__ = lambda **_: capsule
        self.__dlpack_device__ = lambda: place


UNREADABLE = {
    "f64": lambda: ones().double(),
    "complex": lambda: ones().cfloat(),
    "bool": lambda: ones().bool(),
    "integers": lambda: ones().int(),
    "strided rows": lambda: ones(4, 2).T,
    "repeated along rows": lambda: ones(2, 1).expand(2, 4),
    "seven axes": lambda: ones(1, 1, 1, 1, 1, 2, 4),
    "pending sign": lambda: torch._neg_view(ones()),
    "sparse": lambda: ones().to_sparse(),
    "meta": lambda: ones(device="meta"),
    "fake": lambda: FakeTensorMode().from_tensor(ones()),
    "no memory": lambda: torch._efficientzerotensor(2, 4),
    "view of no memory": lambda: torch._efficientzerotensor(3, 4)[1:],
    "view of a fake": lambda: FakeTensorMode().from_tensor(ones(3, 4)[1:]),
    "view of a wrapper": lambda: TwoTensor(ones(3, 4), ones(3, 4))[1:],
    "freed storage": lambda: in_storage_of(0),
    "shrunk storage": lambda: in_storage_of(4000 * 16 - 1),
    "masked": lambda: np.ma.ones((2, 4), np.float32),
    "backwards": lambda: np.ones((2, 4), np.float32)[::-1],
    "byte-swapped": lambda: np.ones((2, 4), ">f4"),
    "misaligned": lambda: np.frombuffer(bytearray(33), np.float32, offset=1).reshape(2, 4),
    "odd strides": lambda: np.ones((2, 4), "f4,u1")["f0"],
    "list": lambda: [[1.0] * 4] * 2,
    "none": lambda: None,
    "no capsule": lambda: Exporting("text"),
    "foreign capsule": lambda: Exporting(np.ones(1).__array_struct__),
    "requires grad": lambda: ones(requires_grad=True),
}


@pytest.mark.parametrize("make", UNREADABLE.values(), ids=UNREADABLE)
@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_an_unreadable_tensor(make):
    errors = (TypeError, ValueError, RuntimeError)
    with pytest.raises(errors, match="add: `a`"):
        lanefuse.add(make(), ones())
    with pytest.raises(errors, match="add: `b`"):
        lanefuse.add(ones(), make())
    if (out := make()) is not None:
        with pytest.raises(errors, match="add: `out`"):
            lanefuse.add(ones(), ones(), out=(out,))


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"k": 5}, ValueError, "`k`"),
        ({"k": -1}, ValueError, "`k`"),
        ({"k": 2**70}, ValueError, "`k`"),
        ({"k": 1.5}, TypeError, "`k`: expected an integer"),
        ({"k": True}, TypeError, "`k`"),
        ({"k": None}, TypeError, "`k`"),
        ({"k": torch.tensor(1)}, TypeError, "`k`.*got a tensor"),
        ({"temperature": float("nan")}, ValueError, "`temperature`"),
        ({"temperature": "hot"}, TypeError, "`temperature`"),
        ({"output": "odds"}, ValueError, "`output`: expected one of probs"),
        ({"variant": "quickest"}, ValueError, "no variant `quickest`"),
        ({"kk": 1}, TypeError, "kk"),
        ({"out": ones(2, 3)}, ValueError, r"`probs`: expected f32 \[2, 4\]"),
        ({"out": read_only()}, ValueError, "`probs`.*read-only"),
        ({"out": ones(1, 4).expand(2, 4)}, ValueError, "`probs`.*its own memory"),
        ({"out": (None, ones())}, ValueError, "`indices`"),
        ({"out": (None, None, None)}, ValueError, "`out`"),
        ({"out": {"prob": ones()}}, ValueError, "`out`.*probs, indices"),
        ({"out": False}, ValueError, "`out`"),
        ({"workspace": ones(4, 2).T}, ValueError, "`workspace`"),
        ({"workspace": read_only()}, ValueError, "`workspace`.*read-only"),
    ],
)
def test_a_wrong_keyword(keywords, error, message):
    with pytest.raises(error, match=message):
        lanefuse.softmax_topk(ones(), **{"k": 4} | keywords)


def test_outputs_overlap_nothing_but_what_they_may_replace(device):
    whole = ones(3, 4, device=device)
    with pytest.raises(ValueError, match=r"`out`.*shares elements with `a`"):
        lanefuse.add(whole[:2], ones(device=device), out=whole[1:])
    assert lanefuse.add(whole, ones(4, device=device), out=whole).eq(2).all()


def test_a_workspace_that_is_too_small():
    with pytest.raises(ValueError, match="`workspace`: expected at least"):
        lanefuse.gemv(ones(), ones(), workspace=torch.empty(1, dtype=torch.uint8))


def test_an_output_that_the_call_does_not_have():
    with pytest.raises(ValueError, match=r"`sum`.*no such output"):
        lanefuse.rms_norm(ones(), ones(4), out={"sum": ones()})


def test_an_input_that_the_library_calls_out():
    q = ones(1, 2, 1, 8)
    with pytest.raises(ValueError, match="`forward_out`"):
        lanefuse.attention_backward(q, q, q, ones(), ones(1, 2, 1), q)


def test_a_device_that_is_not_supported():
    with pytest.raises(ValueError, match=r"`a`.*DLPack's type 8"):
        lanefuse.add(Exporting(None, place=(8, 0)), ones())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_tensor_on_another_device():
    for other in [ones(), np.ones((2, 4), np.float32)]:
        with pytest.raises(ValueError, match=r"`b`: expected a tensor on \w+:0.*on cpu"):
            lanefuse.add(ones(device="cuda"), other)
        with pytest.raises(ValueError, match="`b`: expected a tensor on cpu"):
            lanefuse.add(other, ones(device="cuda"))


def test_no_gradient_is_dropped_in_silence():
    weight = ones(requires_grad=True)
    with pytest.raises(RuntimeError, match="`x`: it requires grad"):
        lanefuse.gelu(weight)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="`x`: it has a tangent"):
        lanefuse.gelu(forward_ad.make_dual(ones(), ones()))
    with pytest.raises((RuntimeError, TypeError), match="`x`"):
        torch.func.grad(lambda it: lanefuse.gelu(it).sum())(ones())
    with torch.no_grad():
        assert lanefuse.scale(weight, factor=3, out=weight).eq(3).all()


def test_autograd_notices_a_saved_tensor_that_was_written():
    saved = ones()
    product = (ones(requires_grad=True) * saved).sum()
    lanefuse.scale(saved, factor=2, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_a_refused_call_leaves_a_saved_tensor_usable():
    saved = ones()
    product = (ones(requires_grad=True) * saved).sum()
    with pytest.raises(ValueError, match="`out`"):
        lanefuse.add(ones(3), ones(3), out=saved)
    product.backward()
