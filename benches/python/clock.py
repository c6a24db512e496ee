"""The wall clock's time for a call, which includes Python's part in it."""

import statistics
import time
from collections.abc import Callable

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROUNDS = 9


def device_name() -> str:
    name = (
        torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} threads"
    )
    return f"{name}; PyTorch {torch.__version__}"


def microseconds(calls: int, *contenders: Callable[[], object]) -> list[float]:
    """The median of each over rounds of so many calls, in which they take turns."""

    def one_round(contender: Callable[[], object]) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            contender()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls * 1e6

    _warm_up, *rounds = ([one_round(it) for it in contenders] for _ in range(ROUNDS + 1))
    return [statistics.median(times) for times in zip(*rounds, strict=True)]
