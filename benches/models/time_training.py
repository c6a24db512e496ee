"""Time a training step of `lanefuse train` beside PyTorch's, eager and compiled.

    python time_training.py --lanefuse target/release/lanefuse

Each runs in a process of its own, one after the other, and waits for its loss at every step. A
time is the median over the steps after the first three. PyTorch gets what makes it fastest: SDPA,
fused AdamW, the fused GELU, a padded vocabulary, and the loss inside the compiled graph.

`tensors` is what each says that it holds at most. `process` is measured from outside: on a GPU the
most memory that the process took from the card, and on the CPU its largest resident set.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

from torch_training import mean_loss, read_tokens, train

SAMPLE = Path(__file__).resolve().parents[2] / "samples/alice.txt"
FLAGS = {
    "cuda": "--preset 124m --batch 16 --seq 1024 --precision bf16 --steps 40",
    "cpu": "--preset 124m --batch 4 --seq 64 --precision f32 --steps 12",
}
WARM_UP_STEPS = 3
VOCABULARY_MULTIPLE = 128
GIB = 1 << 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lanefuse", default="lanefuse", help="the binary")
    parser.add_argument(
        "--device", choices=FLAGS, default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--flags", help=f"for `lanefuse train`, in place of these: {FLAGS}")
    parser.add_argument(
        "--peers", nargs="*", choices=["eager", "compile"], default=["eager", "compile"]
    )
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--be-peer-of", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def lean_logits(model: Any, inputs: Tensor) -> Tensor:  # noqa: ANN401
    """transformers' forward pass without the mask, which would keep SDPA from its best kernel."""
    gpt2 = model.transformer
    x = gpt2.wte(inputs) + gpt2.wpe.weight[: inputs.shape[1]]
    for block in gpt2.h:
        qkv = block.attn.c_attn(block.ln_1(x)).unflatten(2, (3, model.config.n_head, -1))
        q, k, v = (it.transpose(1, 2) for it in qkv.unbind(2))
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + block.attn.c_proj(attended.transpose(1, 2).flatten(2))
        x = x + block.mlp.c_proj(functional.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh"))
    logits: Tensor = model.lm_head(gpt2.ln_f(x))
    return logits


def be_peer(run: Path, device: str, compiles: bool) -> None:
    """Train a model of the run's sizes, and print the metrics."""
    settings = json.loads((run / "run.json").read_text())["settings"]
    config = transformers.AutoConfig.from_pretrained(run)
    config.vocab_size += -config.vocab_size % VOCABULARY_MULTIPLE
    with torch.device(device):
        model = transformers.GPT2LMHeadModel(config)

    def loss_of(inputs: Tensor, targets: Tensor) -> Tensor:
        return mean_loss(lean_logits(model, inputs), targets)

    tokens = read_tokens(settings, run).to(device)
    steps = list(train(model, torch.compile(loss_of) if compiles else loss_of, tokens, settings))
    held = torch.cuda.max_memory_allocated() / GIB if device == "cuda" else None
    print(json.dumps({"steps": steps, "tensors": held}))


def measure(command: list[str], device: str) -> tuple[str, float]:
    """The command's output, and the most GiB that it took."""

    def free() -> int:
        return int(torch.cuda.mem_get_info()[0]) if device == "cuda" else 0

    before = least = free()
    environment = os.environ | {"LANEFUSE_BACKEND": device}
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            least = min(least, free())
            time.sleep(0.1)
        child.returncode = os.waitstatus_to_exitcode(ended[1])
        log.seek(0)
        output = log.read()
    if child.returncode:
        sys.exit(f"{command} failed:\n{output}")
    return output, (before - least if device == "cuda" else ended[2].ru_maxrss * 1024) / GIB


def report(
    name: str, steps: list[dict[str, float]], tensors: float | None, process: float
) -> dict[str, Any]:
    times = [1000 * it["seconds"] for it in steps[WARM_UP_STEPS:]]
    median, held = statistics.median(times), f"{tensors:.2f}" if tensors else "-"
    figures = (
        f"{median:9.2f} {min(times):9.2f} {held:>12} {process:12.2f} {steps[-1]['loss']:10.3f}"
    )
    print(f"{name:9} {figures}", flush=True)
    return {"name": name, "ms": median, "tensors_gib": tensors, "process_gib": process}


def main() -> None:
    arguments = parse_arguments()
    device = arguments.device
    if arguments.be_peer_of:
        be_peer(arguments.be_peer_of, device, arguments.peers == ["compile"])
        return

    flags = arguments.flags or FLAGS[device]
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU", flags)
    print("          ms a step   fastest  tensors GiB  process GiB  last loss")
    with tempfile.TemporaryDirectory() as run:
        common = ["--no-shuffle", "--data", str(SAMPLE), "--out", run]
        output, taken = measure([arguments.lanefuse, "train", *flags.split(), *common], device)
        steps = [json.loads(it) for it in Path(run, "metrics.jsonl").read_text().splitlines()]
        size, unit = re.findall(r"([\d.]+) ([MG])iB of tensors", output)[0]
        held = float(size) / (1024 if unit == "M" else 1)
        results = [report("lanefuse", steps, held, taken)]
        for peer in arguments.peers:
            command = [__file__, "--device", device, "--peers", peer, "--be-peer-of", run]
            output, taken = measure([sys.executable, *command], device)
            told = json.loads(re.findall(r'^\{"steps".*', output, re.MULTILINE)[0])
            results.append(report(peer, told["steps"], told["tensors"], taken))
    if arguments.json:
        arguments.json.write_text(json.dumps({"flags": flags, "results": results}, indent=1))


if __name__ == "__main__":
    main()
