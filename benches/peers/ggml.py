"""Just enough of ggml's C API to build a graph, run it on one backend, and time it."""

import ctypes
import os
import statistics
import time
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

TYPES = {"f32": 0, "q4_0": 2, "q8_0": 8, "q4_k": 12, "q6_k": 14, "i32": 26, "bf16": 30}
MAX_NODES = 8192
# Its CUDA backend captures a graph only once that has run unchanged.
WARM_UPS, REPLAYS = 4, 9

P = c_void_p


class InitParams(ctypes.Structure):
    _fields_ = [("mem_size", c_size_t), ("mem_buffer", P), ("no_alloc", c_bool)]


# Each function's result and arguments, without `ggml_`.
SIGNATURES: dict[str, list[Any]] = {
    "init": [P, InitParams],
    "free": [None, P],
    "new_tensor": [P, P, c_int, c_int, P],
    "mul_mat": [P, P, P, P],
    "mul_mat_id": [P, P, P, P, P],
    "swiglu_split": [P, P, P, P],
    "mul": [P, P, P, P],
    "add": [P, P, P, P],
    "view_2d": [P, P, P, c_int64, c_int64, c_size_t, c_size_t],
    "new_graph_custom": [P, P, c_size_t, c_bool],
    "build_forward_expand": [None, P, P],
    "nbytes": [c_size_t, P],
    "backend_cuda_init": [P, c_int],
    "backend_cpu_init": [P],
    "backend_cpu_reg": [P],
    "backend_cpu_set_n_threads": [None, P, c_int],
    "backend_reg_get_proc_address": [P, P, c_char_p],
    "backend_get_default_buffer_type": [P, P],
    "backend_alloc_ctx_tensors_from_buft": [P, P, P],
    "backend_buffer_free": [None, P],
    "backend_tensor_set": [None, P, P, c_size_t, c_size_t],
    "backend_tensor_get": [None, P, P, c_size_t, c_size_t],
    "backend_graph_compute": [c_int, P, P],
    "backend_free": [None, P],
}


class Graph:
    """Tensors and ops on one backend. It runs once."""

    def __init__(self, folder: Path, device: str, repacks: bool) -> None:
        mode = os.RTLD_LAZY | os.RTLD_GLOBAL
        # ctypes would ask for every symbol at once, and a build may leave out unused kernels.
        dlopen = ctypes.CDLL(None).dlopen
        dlopen.restype, dlopen.argtypes = P, [c_char_p, c_int]
        for name in ["libggml-base.so", f"libggml-{device}.so"]:
            if not dlopen(bytes(folder.resolve() / name), mode):
                raise OSError(f"cannot load {folder / name}")
        self.backend = self.call(f"backend_{device}_init", *([0] if device == "cuda" else []))
        plain = self.call("backend_get_default_buffer_type", self.backend)
        if device == "cpu":
            self.call("backend_cpu_set_n_threads", self.backend, torch.get_num_threads())
        # Weights have a context of their own, since repacking belongs to a kind of buffer.
        self.weights, self.context = (
            self.call("init", InitParams(1 << 24, None, True)) for _ in "ab"
        )
        self.kinds = {self.weights: self.repacking() if repacks else plain, self.context: plain}
        self.contents: dict[int, Tensor] = {}
        self.graph = self.op("new_graph_custom", MAX_NODES, False)

    def call(self, name: str, *arguments: object) -> int:
        function = ctypes.CDLL(None)[f"ggml_{name}"]
        function.restype, *types = SIGNATURES[name]
        function.argtypes = types
        result: int = function(*arguments)
        return result

    def repacking(self) -> int:
        name = b"ggml_backend_dev_get_extra_bufts"
        address = self.call("backend_reg_get_proc_address", self.call("backend_cpu_reg"), name)
        return int(ctypes.CFUNCTYPE(ctypes.POINTER(P), P)(address)(None)[0])

    def op(self, name: str, *arguments: int) -> int:
        return self.call(name, self.context, *arguments)

    def schedule(self, tensor: int) -> int:
        """Appends it to the graph, after what it needs. Only neighbours there are fused."""
        self.call("build_forward_expand", self.graph, tensor)
        return tensor

    def tensor(self, kind: str, shape: Sequence[int], data: Tensor, is_weight: bool = False) -> int:
        sizes = (c_int64 * len(shape))(*reversed(shape))
        context = self.weights if is_weight else self.context
        tensor = self.call("new_tensor", context, TYPES[kind], len(shape), sizes)
        self.contents[tensor] = data
        return tensor

    def time(self, outputs: Sequence[int]) -> tuple[Tensor, float]:
        """The first output, and the median microseconds for each."""
        buffers = [
            self.call("backend_alloc_ctx_tensors_from_buft", *it) for it in self.kinds.items()
        ]
        for tensor, data in self.contents.items():
            host = data.cpu().contiguous()
            self.call("backend_tensor_set", tensor, host.data_ptr(), 0, host.nbytes)

        seconds = []
        for _ in range(WARM_UPS + REPLAYS):
            start = time.perf_counter()
            self.call("backend_graph_compute", self.backend, self.graph)
            seconds.append(time.perf_counter() - start)
        first = torch.empty(self.call("nbytes", outputs[0]) // 4)
        self.call("backend_tensor_get", outputs[0], first.data_ptr(), 0, first.nbytes)
        self.call("backend_free", self.backend)
        for buffer, context in zip(buffers, self.kinds, strict=True):
            self.call("backend_buffer_free", buffer)
            self.call("free", context)
        return first, statistics.median(seconds[WARM_UPS:]) * 1e6 / len(outputs)
