"""Whose tensors come back, and what the package is like to use."""

import gc
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import lanefuse

LOGITS = np.array([[0, 2, 1]], np.float32)


class Legacy:
    """Of a framework that lanefuse does not know, from before DLPack 1."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_results_unpack_to_the_required_outputs():
    result = lanefuse.sample(LOGITS, temperature=0, logprob=True)
    tokens, valid = result
    assert (tokens.tolist(), valid.tolist(), len(result)) == ([1], [1], 2)
    assert result[0] is result.tokens
    assert result.logprob == pytest.approx(2 - np.log(np.exp(LOGITS).sum()), abs=1e-5)
    assert lanefuse.sample(LOGITS).logprob is None
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert lanefuse.sample(-LOGITS, temperature=0, out=result).tokens is tokens
    assert tokens.tolist() == [0]


def test_a_keyword_may_be_a_number_or_a_tensor():
    for factor in [2, 2.0, np.float32(2), np.array(2, np.float32), torch.tensor(2.0)]:
        assert lanefuse.scale(LOGITS, factor=factor).tolist() == [[0, 4, 2]]


def test_read_only_and_mixed_inputs():
    repeated = np.broadcast_to(LOGITS, (2, 3))
    assert lanefuse.add(torch.ones(2, 3), repeated).tolist() == [[1, 3, 2]] * 2
    assert isinstance(lanefuse.add(repeated, torch.ones(3)), np.ndarray)


def test_an_unknown_framework_gets_arrays_that_outlive_the_call():
    ids = lanefuse.softmax_topk(Legacy(LOGITS), k=2).indices
    assert (type(ids), ids.shape, ids.dtype) == (lanefuse.Array, (1, 2), "int32")
    ids.__dlpack__()
    taken = [np.from_dlpack(ids), torch.from_dlpack(ids)]
    del ids
    gc.collect()
    assert [it.tolist() for it in taken] == [[[1, 2]]] * 2
    with pytest.raises(ValueError, match=r"`y`.*read-only"):
        lanefuse.gelu(LOGITS, out=Legacy(LOGITS.copy()))


def test_numpy_cannot_have_bfloat16():
    with pytest.raises(TypeError, match=r"`y`.*bfloat16"):
        lanefuse.copy(LOGITS, out_type="bf16")


@pytest.mark.parametrize("module", ["cupy", "jax.numpy"])
def test_other_frameworks_get_their_own_kind(module, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    framework = pytest.importorskip(module)
    logits = framework.tile(framework.asarray(LOGITS), (64, 20_000))
    _, ids = lanefuse.softmax_topk(logits * 2, k=2)
    assert type(ids) is type(logits)
    assert ids.tolist() == [[1, 4]] * 64


def test_no_reference_is_kept():
    tensors = [LOGITS.copy(), torch.ones(3), LOGITS.copy()]
    before = [sys.getrefcount(it) for it in tensors]
    for _ in range(10):
        lanefuse.add(tensors[0], tensors[1], out=tensors[2])
    assert [sys.getrefcount(it) for it in tensors] == before
    assert tensors[1]._use_count() == 1


def test_python_goes_on_during_an_op():
    a, ticks, is_over = np.ones((700, 700), np.float32), [], threading.Event()

    def tick():
        while not is_over.wait(0.001):
            ticks.append(time.monotonic())

    ticker = threading.Thread(target=tick)
    ticker.start()
    start = time.monotonic()
    lanefuse.matmul(a, a, variant="baseline")
    end = time.monotonic()
    is_over.set()
    ticker.join()
    assert any(0.25 < (it - start) / (end - start) < 0.75 for it in ticks)


def test_numpy_users_load_no_pytorch_and_see_warnings():
    code = "import sys, numpy, lanefuse; lanefuse.gelu(numpy.ones(1 << 20, 'f4')); "
    finished = python(code + "print('torch' in sys.modules)", LANEFUSE_THREADS="many")
    assert finished.stdout == "False\n"
    assert "RuntimeWarning: lanefuse: LANEFUSE_THREADS takes" in finished.stderr


def test_the_examples_in_the_docs_run(device):
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert examples
    with torch.device(device):
        exec("".join(examples).replace("fullgraph=True", "fullgraph=True, backend='aot_eager'"), {})
