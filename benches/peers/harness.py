"""What an op's module declares, and how one peer is checked and timed on one problem."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# Inputs of ROTATE_FROM_BYTES and more cycle through ROTATION_BYTES, so that no cache holds them.
ROTATE_FROM_BYTES = 4_000_000
ROTATION_BYTES = 300_000_000
# A graph holds many calls, so that the cost of launching it does not count.
GRAPH_CALLS_SMALL, GRAPH_CALLS_LARGE = 100, 4
GRAPH_REPLAYS = 15
CPU_SECONDS, CPU_MIN_CALLS = 1.0, 9

type Tensors = Sequence[Tensor]
type Call = Callable[..., Tensors]


@dataclass(frozen=True)
class Setup:
    """Where the peers run, and which of the optional ones take part."""

    device: str
    compile: bool
    vllm_libraries: Sequence[Path]
    ggml: Path | None


@dataclass(frozen=True)
class Peer:
    """One implementation of an op. `build` returns a call from the inputs to the outputs.

    One that compiles, or could crash, is rehearsed in a process of its own.
    """

    name: str
    build: Callable[[], Call]
    is_rehearsed: bool = False


@dataclass(frozen=True)
class SelfTimedPeer:
    """One outside PyTorch. `time(input_sets)` gives the first set's outputs, and a call's time."""

    name: str
    time: Callable[[Sequence[Tensors]], tuple[Tensors, float]]


@dataclass(frozen=True)
class Problem:
    """One shape of an op. `check(inputs, outputs)` raises if the outputs are wrong."""

    label: str
    make_inputs: Callable[[], Tensors]
    check: Callable[[Tensors, Tensors], None]
    peers: Sequence[Peer | SelfTimedPeer]

    @property
    def rehearsed(self) -> list[Peer]:
        return [peer for peer in self.peers if isinstance(peer, Peer) and peer.is_rehearsed]


def compiled[**P, R](function: Callable[P, R], **switches: bool) -> Callable[P, R]:
    """torch.compile, specialised to one shape."""
    # Choices tuned while other processes share the GPU are noisy, so they are not kept.
    options: dict[str, str | int | bool] = {"autotune_local_cache": False, **switches}
    result: Callable[P, R] = torch.compile(function, dynamic=False, fullgraph=True, options=options)
    return result


def load_vllm(setup: Setup) -> None:
    for library in setup.vllm_libraries:
        torch.ops.load_library(str(library))


def rotation(problem: Problem) -> list[Tensors]:
    """The sets of inputs that timed calls take in turn."""
    torch.manual_seed(0)
    first = problem.make_inputs()
    size = sum(tensor.nbytes for tensor in first)
    count = math.ceil(ROTATION_BYTES / size) if size >= ROTATE_FROM_BYTES else 1
    return [first, *(problem.make_inputs() for _ in range(count - 1))]


def measure(problem: Problem, peer: Peer | SelfTimedPeer, input_sets: Sequence[Tensors]) -> float:
    """Check the peer's answer, then return its median time for one call, in microseconds."""
    first = input_sets[0]
    if isinstance(peer, SelfTimedPeer):
        outputs, time_us = peer.time(input_sets)
        problem.check(first, outputs)
        return time_us
    call = peer.build()
    problem.check(first, call(*first))
    return time_on_gpu(call, input_sets) if first[0].is_cuda else time_on_cpu(call, input_sets)


def time_on_gpu(call: Call, input_sets: Sequence[Tensors]) -> float:
    small = sum(tensor.nbytes for tensor in input_sets[0]) < ROTATE_FROM_BYTES
    rounds = math.ceil((GRAPH_CALLS_SMALL if small else GRAPH_CALLS_LARGE) / len(input_sets))
    calls = list(input_sets) * rounds

    # Whatever a peer sets up lazily for a stream must exist before the capture.
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call(*input_sets[0])
    torch.cuda.synchronize()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for inputs in calls:
            call(*inputs)

    def replay_milliseconds() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    graph.replay()
    return statistics.median(replay_milliseconds() for _ in range(GRAPH_REPLAYS)) * 1e3 / len(calls)


def time_on_cpu(call: Call, input_sets: Sequence[Tensors]) -> float:
    seconds: list[float] = []
    deadline = time.perf_counter() + CPU_SECONDS
    while len(seconds) < CPU_MIN_CALLS or time.perf_counter() < deadline:
        inputs = input_sets[len(seconds) % len(input_sets)]
        start = time.perf_counter()
        call(*inputs)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1e6
