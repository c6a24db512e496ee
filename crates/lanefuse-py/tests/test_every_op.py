"""Each op through each door, on the fixtures that the command line is held to."""

import inspect
import json
import struct
from pathlib import Path

import pytest
import torch

import lanefuse
import lanefuse.torch
from lanefuse._declarations import OPS

ROOT = Path(__file__).parents[3]
FOLDERS = {op: sorted((ROOT / "tests/fixtures" / op.replace("_", "-")).iterdir()) for op in OPS}
ALL = [path for paths in FOLDERS.values() for path in paths]
FIRST = [paths[0] for paths in FOLDERS.values()]
TYPES = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint"}
OTHER_TYPES = {"BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz"}


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda it: f"{it.parent.name}/{it.stem}")


def read(path, device):
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header, tensors = json.loads(data[8:start]), {}
    metadata = header.pop("__metadata__", {})
    for name, it in header.items():
        kind = it["dtype"].rstrip("0123456789")
        dtype = OTHER_TYPES.get(it["dtype"]) or TYPES[kind] + it["dtype"][len(kind) :]
        begin, end = it["data_offsets"]
        raw = torch.tensor(list(data[start + begin : start + end]), dtype=torch.uint8)
        tensors[name] = raw.view(getattr(torch, dtype)).reshape(it["shape"]).to(device)
    return metadata, tensors


class Fixture:
    def __init__(self, path, device):
        metadata, tensors = read(path, device)
        case = json.loads(metadata["case"])
        self.op = OPS[case["op"].replace("-", "_")]
        self.function, self.tolerances = getattr(lanefuse, self.op.name), case["tolerances"]
        self.expected = {
            name.removeprefix("expected."): tensors.pop(name)
            for name in list(tensors)
            if name.startswith("expected.")
        }
        tensors = read(ROOT / case["input"], device)[1] if "input" in case else tensors
        tensors = {"forward_out" if name == "out" else name: it for name, it in tensors.items()}
        self.keywords = {name.replace("-", "_"): it for name, it in case["options"].items()}
        if self.keywords.keys() & tensors.keys():
            pytest.skip("one keyword cannot be both a number and a tensor")
        self.keywords |= {name: it for name, it in tensors.items() if self.op.has_input(name)}
        self.keywords |= {it.name: True for it in self.op.outputs if self.op.has_switch(it)}

    def check(self, result):
        names = [it.name for it in self.op.outputs]
        given = {name: getattr(result, name) if len(names) > 1 else result for name in names}
        given = {name: it for name, it in given.items() if it is not None}
        assert given.keys() == self.expected.keys()
        for name, expected in self.expected.items():
            got, within = given[name], self.tolerances.get(name, {})
            got = got if isinstance(got, torch.Tensor) else torch.from_numpy(got)
            assert got.device == expected.device
            assert got.dtype == expected.dtype or got.element_size() == 1
            torch.testing.assert_close(
                got.view(expected.dtype).cpu().double(),
                expected.cpu().double(),
                rtol=within.get("relative", 0),
                atol=within.get("absolute", 0),
                equal_nan=True,
            )
        return given


@each(ALL)
def test_pytorch(path, device):
    it = Fixture(path, device)
    given = it.check(it.function(**it.keywords))
    plan = lanefuse.plan(it.function, **it.keywords)
    assert plan.outputs == {name: (str(got.dtype)[6:], got.shape) for name, got in given.items()}

    out = {name: torch.empty_like(got) for name, got in given.items()}
    workspace = torch.empty(plan.workspace_bytes, dtype=torch.uint8, device=device)
    again = it.check(it.function(**it.keywords, out=out, workspace=workspace))
    assert all(again[name] is out[name] for name in out)


@each(ALL)
def test_numpy(path):
    it = Fixture(path, "cpu")
    tensors = {name: got for name, got in it.keywords.items() if isinstance(got, torch.Tensor)}
    if any(got.dtype == torch.bfloat16 for got in [*tensors.values(), *it.expected.values()]):
        pytest.skip("NumPy has no bfloat16")
    arrays = {name: got.numpy() for name, got in tensors.items()}
    given = it.check(it.function(**it.keywords | arrays))
    assert all(type(got).__module__ == "numpy" for got in given.values())


@each(FIRST)
@pytest.mark.parametrize("is_into", [False, True], ids=["new", "into"])
def test_compiled_whole(path, is_into, device):
    it = Fixture(path, device)
    keywords = {
        name: got % 2**63 if name == "seed" and isinstance(got, int) else got
        for name, got in it.keywords.items()
    }
    names = [output.name for output in it.op.outputs]

    def call(keywords):
        result = it.function(**keywords)
        return [getattr(result, name) for name in names] if len(names) > 1 else [result]

    eager = call(keywords)
    if is_into:
        keywords["out"] = torch.empty_like(eager[0])
    compiled = torch.compile(call, backend="aot_eager", fullgraph=True)(keywords)
    assert not is_into or compiled[0].data_ptr() == keywords["out"].data_ptr()
    for got, expected in zip(compiled, eager, strict=True):
        assert (got is None) == (expected is None)
        if got is not None:
            assert got.dtype == expected.dtype
            got, expected = got.cpu().double(), expected.cpu().double()
            torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("op", OPS)
def test_docstring_has_each_parameter(op):
    function = getattr(lanefuse, op)
    assert all(
        f"\n    {it}: " in inspect.getdoc(function) for it in inspect.signature(function).parameters
    )
