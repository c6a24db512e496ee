"""What `lanefuse train --no-shuffle` does, written with PyTorch and transformers."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
# By the magic number of llm.c's token files.
ID_TYPES = {20240520: "<u2", 20240801: "<u4"}
HEADER_BYTES = 1024

# The `settings` of a run's run.json.
Settings = dict[str, Any]
# The mean loss of inputs and targets.
Loss = Callable[[Tensor, Tensor], Tensor]


def read_tokens(settings: Settings, tokenizer: str | Path) -> Tensor:
    """All of a run's data, of which texts must be UTF-8."""
    parts = []
    for path in map(Path, settings["data"]):
        with path.open("rb") as file:
            id_type = ID_TYPES.get(int.from_bytes(file.read(4), "little"))
        if id_type:
            parts.append(np.fromfile(path, id_type, offset=HEADER_BYTES))
        else:
            encode = transformers.AutoTokenizer.from_pretrained(tokenizer).encode
            text = path.read_text("utf-8-sig")
            parts.append(encode(text, add_special_tokens=False, verbose=False))
    tokens: Tensor = torch.from_numpy(np.concatenate(parts).astype(np.int64))
    return tokens


def mean_loss(logits: Tensor, targets: Tensor) -> Tensor:
    loss: Tensor = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
    return loss


def learning_rate(settings: Settings, step: int) -> float:
    peak: float = settings["lr"]
    warmup: int = settings["warmup"]
    if step < warmup:
        return peak * (step + 1) / warmup
    if settings["schedule"] == "constant":
        return peak
    angle = math.pi * (step - warmup) / (settings["steps"] - warmup)
    return peak * (0.1 + 0.9 * (1 + math.cos(angle)) / 2)


def train(
    model: torch.nn.Module, loss_of: Loss, tokens: Tensor, settings: Settings
) -> Iterator[dict[str, float]]:
    """Each step's metrics. The tokens are on the model's device."""
    batch, seq, passes = settings["batch"], settings["seq"], settings["accumulate"]
    device, dtype = tokens.device.type, TYPES[settings["precision"]]
    validation = settings["validation"]
    split = len(tokens) - int(validation * len(tokens) if validation < 1 else validation)
    windows = tokens[:split].unfold(0, seq + 1, seq)

    parameters = list(model.parameters())
    matrices = [it for it in parameters if it.dim() > 1]
    vectors = [it for it in parameters if it.dim() == 1]
    groups = [
        {"params": matrices, "weight_decay": settings["weight-decay"]},
        {"params": vectors, "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), eps=1e-8, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    autocast = torch.autocast(device, dtype, enabled=dtype != torch.float32)

    for step in range(settings["steps"]):
        begun = time.perf_counter()
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(settings, step)
        samples = torch.arange(passes * batch, device=device) + step * passes * batch
        total = torch.zeros((), device=device)
        for rows in windows[samples % len(windows)].split(batch):
            with autocast:
                loss = loss_of(rows[:, :-1], rows[:, 1:]) / passes
            scaler.scale(loss).backward()
            total += loss.detach()
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(parameters, settings["clip"] or math.inf)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        metrics = {"loss": total.item(), "grad_norm": norm.item()}
        metrics["seconds"] = time.perf_counter() - begun

        done = step + 1
        if validation and (done % settings["validate-every"] == 0 or done == settings["steps"]):
            with autocast, torch.no_grad():
                metrics["val_loss"] = validate(loss_of, tokens[split:], seq)
        yield metrics


def validate(loss_of: Loss, tokens: Tensor, seq: int) -> float:
    pairs = zip(tokens[:-1].split(seq), tokens[1:].split(seq), strict=True)
    total = sum(float(loss_of(x[None], y[None])) * len(y) for x, y in pairs)
    return total / (len(tokens) - 1)
