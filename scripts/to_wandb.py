"""Send the metrics of a `lanefuse train` run to Weights & Biases.

    python to_wandb.py DIR --project my-project

It sends the steps that the run has done so far, with its settings as the config. Needs `wandb`,
whose own variables apply: with WANDB_MODE=offline nothing leaves the machine.
"""

import argparse
import json
import math
import sys
from pathlib import Path

import wandb


def read_steps(path: Path) -> list[dict[str, float]]:
    # A run that is going on, or was killed, may have left half a line.
    *lines, _unfinished = path.read_text("utf-8-sig").split("\n")
    steps = [json.loads(line) for line in lines if line.strip()]
    # The file has null for what is not finite, and a chart needs numbers.
    return [{key: math.nan if it is None else float(it) for key, it in s.items()} for s in steps]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="the run's --out, or its metrics.jsonl")
    parser.add_argument("--project", default="lanefuse")
    parser.add_argument("--name", help="the default is the folder's")
    arguments = parser.parse_args()

    metrics = arguments.run if arguments.run.is_file() else arguments.run / "metrics.jsonl"
    record = metrics.with_name("run.json")
    try:
        steps = read_steps(metrics)
        settings = json.loads(record.read_text())["settings"] if record.exists() else {}
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read the run in {metrics.parent}: {error}")

    name = arguments.name or metrics.resolve().parent.name
    with wandb.init(project=arguments.project, name=name, config=settings) as run:
        for step in steps:
            run.log(step, step=int(step.pop("step")))
    print(f"logged {len(steps)} steps")


if __name__ == "__main__":
    main()
