"""Run some peers once, in a process for each problem, before anything is timed.

That fills torch.compile's disk cache on all cores. It also finds a peer that crashes or ruins the
CUDA context, without taking the timing process with it.
"""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection

import torch

from harness import Problem, Setup
from ops import OPS

MAX_PROCESSES = 14
TIMEOUT_SECONDS = 300

# Why a peer failed, by op, problem label and peer name.
type Failures = dict[tuple[str, str, str], str]


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def call_peers(setup: Setup, op: str, label: str, report: Connection) -> None:
    """Send the name of each rehearsed peer, with its error or None."""
    problem = next(problem for problem in OPS[op](setup) if problem.label == label)
    inputs = problem.make_inputs()
    for peer in problem.rehearsed:
        try:
            for output in peer.build()(*inputs):
                if output.is_cuda:
                    torch.cuda.synchronize()
            report.send((peer.name, None))
        except Exception as error:
            report.send((peer.name, describe(error)))


def rehearse_problem(setup: Setup, op: str, problem: Problem) -> Failures:
    outcomes = {peer.name: "crashed or timed out" for peer in problem.rehearsed}
    if not outcomes:
        return {}
    context = multiprocessing.get_context("spawn")
    reports, report = context.Pipe(duplex=False)
    process = context.Process(target=call_peers, args=(setup, op, problem.label, report))
    process.start()
    report.close()
    with suppress(EOFError):
        while reports.poll(TIMEOUT_SECONDS):
            peer, error = reports.recv()
            outcomes[peer] = error
    process.kill()
    process.join()
    return {(op, problem.label, peer): error for peer, error in outcomes.items() if error}


def rehearse(setup: Setup, problems: Sequence[tuple[str, Problem]]) -> Failures:
    # These processes already take the cores; a pool of compilers in each would only start slowly.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    with ThreadPoolExecutor(min(MAX_PROCESSES, os.cpu_count() or 1)) as pool:
        jobs = [pool.submit(rehearse_problem, setup, op, problem) for op, problem in problems]
        return {key: error for job in jobs for key, error in job.result().items()}
