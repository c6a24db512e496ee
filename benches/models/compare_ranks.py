"""Train on one rank and on several with the same steps, and compare losses, memory and time.

    python compare_ranks.py --lanefuse target/release/lanefuse
    python compare_ranks.py --lanefuse target/release/lanefuse --mpirun mpirun

Without `--mpirun` the ranks share one GPU through NCCL or RCCL, so the times of several say nothing
of scaling. With it they are on the CPU. A time is the mean by the wall clock, from the end of the
third step to the end of the last, so it has all that the ranks do between steps.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SAMPLE = Path(__file__).resolve().parents[2] / "samples/alice.txt"
GPU_FLAGS = "--preset 124m --seq 1024 --steps 40"
CPU_FLAGS = "--preset 16m --seq 64 --steps 12"
WARM_UP_STEPS = 3
# NCCL lets ranks share a GPU only if it takes them for different machines'.
ONE_GPU = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


@dataclass
class Run:
    losses: list[float]
    milliseconds: float
    notes: str


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lanefuse", default="lanefuse", help="the binary")
    parser.add_argument("--mpirun", help="run on the CPU, under this launcher")
    parser.add_argument("--ranks", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--windows", type=int, default=16, help="in a step, on all ranks together")
    parser.add_argument("--flags", help=f"in place of `{GPU_FLAGS}`, or `{CPU_FLAGS}`")
    arguments = parser.parse_args()
    if any(ranks < 1 or arguments.windows % ranks for ranks in arguments.ranks):
        parser.error("each of --ranks must divide --windows")
    return arguments


def launches(ranks: int | None, mpirun: str | None) -> list[tuple[list[str], dict[str, str]]]:
    """What goes before the command of each process, and its variables."""
    if mpirun:
        return [([mpirun, "-n", str(ranks)] if ranks else [], {"LANEFUSE_BACKEND": "cpu"})]
    if not ranks:
        return [([], {})]
    shared = ONE_GPU | {"WORLD_SIZE": str(ranks)}
    own = ["RANK", "LOCAL_RANK", "NCCL_HOSTID"]
    return [([], shared | dict.fromkeys(own, str(rank))) for rank in range(ranks)]


def train(arguments: argparse.Namespace, ranks: int | None, zero: int) -> Run:
    """With no `ranks`, there is no launcher and no communicator."""
    flags = (arguments.flags or (CPU_FLAGS if arguments.mpirun else GPU_FLAGS)).split()
    flags += ["--batch", str(arguments.windows // (ranks or 1)), "--zero", str(zero)]
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        command = [arguments.lanefuse, "train", "--data", str(SAMPLE), "--out", out, *flags]
        children = [
            subprocess.Popen(before + command, stdout=log, stderr=log, env=os.environ | variables)
            for before, variables in launches(ranks, arguments.mpirun)
        ]
        metrics = Path(out, "metrics.jsonl")
        ends: list[float] = []
        while any(child.poll() is None for child in children):
            done = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
            ends += [time.perf_counter()] * (done - len(ends))
            time.sleep(0.001)
        log.seek(0)
        notes = log.read()
        if any(child.returncode for child in children):
            sys.exit(f"{command} failed on {ranks} ranks:\n{notes}")
        losses = [json.loads(line)["loss"] for line in metrics.read_text().splitlines()]
    timed = ends[WARM_UP_STEPS - 1 :]
    return Run(losses, 1000 * (timed[-1] - timed[0]) / (len(timed) - 1), notes)


def report(name: str, run: Run, alone: Run) -> None:
    def size(of: str) -> str:
        return str(re.findall(rf"([\d.]+ [MG]iB) of {of}", run.notes)[0])

    difference = max(abs(a - b) for a, b in zip(run.losses, alone.losses, strict=True))
    sizes = f"{size('tensors'):>10} {size('them'):>10}"
    print(f"{name:18} {run.milliseconds:10.2f} {difference:16.1e} {sizes}", flush=True)


def main() -> None:
    arguments = parse_arguments()
    alone = train(arguments, None, 0)
    print(alone.notes.splitlines()[0])
    print(f"{'':18} {'ms a step':>10} {'loss differs by':>16} {'tensors':>10} {'optimiser':>10}")
    report("no launcher", alone, alone)
    for ranks in arguments.ranks:
        for zero in range(2 if ranks > 1 else 1):
            report(f"{ranks} ranks, --zero {zero}", train(arguments, ranks, zero), alone)


if __name__ == "__main__":
    main()
