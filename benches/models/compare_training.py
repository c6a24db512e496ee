"""Repeat a run of `lanefuse train` in PyTorch, and compare the two loss curves.

    lanefuse train --init openai-community/gpt2 --no-shuffle --data samples/alice.txt \
        --steps 10 --out run
    python compare_training.py run

The run must have had --init and --no-shuffle; start both commands in the same folder. In f32,
every step's loss must agree. In 16 bits the two round differently, so that means over ten steps
are compared.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import torch
import transformers
from torch import Tensor

from torch_training import mean_loss, read_tokens, train

MOST_DIFFERENCE_IN_F32 = 1e-3
MOST_RELATIVE_DIFFERENCE_IN_16_BITS = 0.02
STEPS_IN_A_MEAN = 10
ROWS_SHOWN = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="the run's --out")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--save", type=Path, help="write PyTorch's metrics to this file")
    return parser.parse_args()


def print_table(ours: list[dict[str, float]], theirs: list[dict[str, float]]) -> None:
    print("step       loss    PyTorch  grad_norm    PyTorch")
    for step in sorted({*range(0, len(ours), -(-len(ours) // ROWS_SHOWN)), len(ours) - 1}):
        values = [it[step][key] for key in ["loss", "grad_norm"] for it in [ours, theirs]]
        print(f"{step:4}", *(f"{float('nan') if it is None else it:10.5f}" for it in values))


def agree(ours: list[float], theirs: list[float], precision: str) -> bool:
    worst = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    print(f"the largest difference of a step's loss is {worst:.1e}")
    if precision == "f32":
        return all(abs(a - b) <= MOST_DIFFERENCE_IN_F32 for a, b in zip(ours, theirs, strict=True))
    spans = [slice(at, at + STEPS_IN_A_MEAN) for at in range(0, len(ours), STEPS_IN_A_MEAN)]
    gaps = [abs(statistics.fmean(ours[it]) / statistics.fmean(theirs[it]) - 1) for it in spans]
    print(f"and that of a mean over {STEPS_IN_A_MEAN} steps is {max(gaps):.2%}")
    return all(gap <= MOST_RELATIVE_DIFFERENCE_IN_16_BITS for gap in gaps)


def main() -> None:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()
    settings = json.loads((arguments.run / "run.json").read_text())["settings"]
    ours = [json.loads(it) for it in (arguments.run / "metrics.jsonl").read_text().splitlines()]
    if not (settings["init"] and settings["no-shuffle"] and len(ours) == settings["steps"]):
        sys.exit("the run must have had --init and --no-shuffle, and be finished")

    # Evaluation mode is training without dropout.
    model = transformers.GPT2LMHeadModel.from_pretrained(settings["init"])
    model = model.to(arguments.device, torch.float32).eval()
    tokens = read_tokens(settings, arguments.run if settings["tokenizer"] else settings["init"])

    def loss_of(inputs: Tensor, targets: Tensor) -> Tensor:
        return mean_loss(model(inputs, use_cache=False).logits, targets)

    theirs = list(train(model, loss_of, tokens.to(arguments.device), settings))
    if arguments.save:
        lines = (json.dumps({key: it[key] for key in it if key != "seconds"}) for it in theirs)
        arguments.save.write_text("\n".join(lines) + "\n")
    print_table(ours, theirs)
    losses = [float("nan") if it["loss"] is None else it["loss"] for it in ours]
    is_right = agree(losses, [it["loss"] for it in theirs], settings["precision"])
    print("the curves agree" if is_right else "the curves DIFFER")
    sys.exit(0 if is_right else 1)


if __name__ == "__main__":
    main()
