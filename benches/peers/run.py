"""Time lanefuse's peers, and lanefuse beside them, on one device. Needs Python 3.12 and torch."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from harness import Problem, Setup, measure, rotation
from ops import OPS
from rehearsal import Failures, describe, rehearse

STARTED = time.monotonic()


@dataclass(frozen=True)
class Row:
    """One implementation's time on one problem, or why there is none."""

    op: str
    shape: str
    name: str
    time_us: float | None = None
    error: str | None = None
    ours: bool = False


def log(message: str) -> None:
    print(f"[{time.monotonic() - STARTED:5.1f} s] {message}", file=sys.stderr, flush=True)


def time_peers(op: str, problem: Problem, failures: Failures) -> Iterator[Row]:
    # Each shape is a recompilation, and torch.compile gives up after a few.
    torch.compiler.reset()
    input_sets = rotation(problem)
    for peer in problem.peers:
        time_us, error = None, failures.get((op, problem.label, peer.name))
        if error is None:
            try:
                time_us = measure(problem, peer, input_sets)
            except Exception as failure:
                error = describe(failure)
        log(f"{op} {problem.label}: {peer.name}: {error or f'{time_us:.2f} us'}")
        yield Row(op, problem.label, peer.name, time_us, error)


def time_lanefuse(binary: Path, ops: Sequence[str], device: str) -> list[Row]:
    log("lanefuse bench")
    environment = {"LANEFUSE_BACKEND": device} | dict(os.environ)
    command = [str(binary.resolve()), "bench", *"+".join(ops).split("+"), "--json"]
    finished = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    # A variant with a wrong result fails the command, but the other rows still come.
    if not finished.stdout:
        error = f"exited with {finished.returncode}"
        return [Row(op, "all", "lanefuse", error=error, ours=True) for op in ops]
    chosen = {
        (result["op"], result["shape"]): timed
        for result in json.loads(finished.stdout)["results"]
        for timed in result["variants"]
        if timed["variant"] == result["chosen"]
    }
    rows = []
    for op, (first, shape) in itertools.product(ops, chosen):
        parts = [chosen[part, shape] for part in op.split("+") if (part, shape) in chosen]
        if first == op.split("+")[0] and len(parts) == len(op.split("+")):
            name = "lanefuse " + " + ".join(part["variant"] for part in parts)
            failure = next((part["failure"] for part in parts if "failure" in part), None)
            time_us = None if failure else sum(part["time_us"] for part in parts)
            rows.append(Row(op, shape, name, time_us, failure, ours=True))
    return rows


def print_table(rows: Sequence[Row]) -> None:
    """Print every row, with its time as a multiple of lanefuse's on the same problem."""
    ours = {(row.op, row.shape): row.time_us for row in rows if row.ours}
    problems = list(dict.fromkeys((row.op, row.shape) for row in rows))
    lines = [("op", "shape", "implementation", "us", "x lanefuse")]
    for row in sorted(rows, key=lambda row: problems.index((row.op, row.shape))):
        our_time = ours.get((row.op, row.shape))
        shown_time = f"{row.time_us:.2f}" if row.time_us else "failed"
        ratio = f"{row.time_us / our_time:.2f}" if row.time_us and our_time else ""
        lines.append((row.op, row.shape, row.name, shown_time, ratio))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, "<<<>>", widths, strict=True)
        print("  ".join(f"{cell:{align}{width}}" for cell, align, width in cells).rstrip())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", help=f"default: {' '.join(OPS)}")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument(
        "--vllm",
        type=Path,
        action="append",
        default=[],
        metavar="LIBRARY",
        help="a kernel library from vLLM's wheel, such as _C_stable_libtorch.abi3.so; repeatable",
    )
    parser.add_argument("--ggml", type=Path, metavar="FOLDER", help="where libggml-*.so are")
    parser.add_argument("--lanefuse", type=Path, metavar="PATH", help="also time this binary")
    parser.add_argument("--json", type=Path, metavar="PATH", help="write the results here too")
    arguments = parser.parse_args()
    if unknown := [op for op in arguments.ops if op not in OPS]:
        parser.error(f"no peers for {', '.join(unknown)}; the ops are {', '.join(OPS)}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")
    if arguments.lanefuse and not os.access(arguments.lanefuse, os.X_OK):
        parser.error(f"--lanefuse: {arguments.lanefuse} is not an executable")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    ops = arguments.ops or list(OPS)
    setup = Setup(arguments.device, arguments.compile, arguments.vllm, arguments.ggml)
    problems = [(op, problem) for op in ops for problem in OPS[op](setup)]

    rows = time_lanefuse(arguments.lanefuse, ops, setup.device) if arguments.lanefuse else []
    log("compiling the peers")
    failures = rehearse(setup, problems)
    for op, problem in problems:
        rows += time_peers(op, problem, failures)

    on_gpu = setup.device == "cuda"
    device = torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads"
    print(f"{device}; PyTorch {torch.__version__}")
    print_table(rows)
    if arguments.json:
        report = {"device": device, "torch": torch.__version__, "results": list(map(asdict, rows))}
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
