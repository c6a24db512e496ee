"""Train a small model of bytes with our MinGRU and cross-entropy, and with plain PyTorch.

The plain one is the parallel scan in log space of the paper (Feng et al., "Were RNNs All We
Needed?"), with the same highway connection.
"""

import copy
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import lanefuse.torch
from clock import DEVICE, device_name, microseconds

TEXT = Path(__file__).resolve().parents[2] / "samples/alice.txt"
BATCH, HIDDEN = (512, 256) if DEVICE == "cuda" else (32, 128)
LENGTH, LAYERS, BYTES, STEPS = 64, 2, 256, 100


def plain_layers(recurrent: lanefuse.torch.MinGRU, h: Tensor) -> Tensor:
    for layer in recurrent.layers:
        a, b, p = layer(h).chunk(3, -1)
        log_candidates = torch.where(a >= 0, (a.relu() + 0.5).log(), functional.logsigmoid(a))
        log_kept = functional.logsigmoid(-b).cumsum(1)
        log_added = functional.logsigmoid(b) + log_candidates
        states = (log_kept + (log_added - log_kept).logcumsumexp(1)).exp()
        h = torch.lerp(h, states, p.sigmoid())
    return h


def trainer(model: nn.ModuleList, is_ours: bool) -> Callable[[], Tensor]:
    """Each call takes a step, and gives its loss."""
    embedding, recurrent, head = model
    text = torch.tensor(list(TEXT.read_bytes()), device=DEVICE).unfold(0, LENGTH + 1, 1)
    optimiser = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)
    order = torch.Generator(DEVICE).manual_seed(0)
    loss_of = lanefuse.torch.cross_entropy if is_ours else functional.cross_entropy

    def step() -> Tensor:
        windows = text[torch.randint(len(text), (BATCH,), generator=order, device=DEVICE)]
        h = embedding(windows[:, :-1])
        h = recurrent.forward_train(h) if is_ours else plain_layers(recurrent, h)
        loss = loss_of(head(h).flatten(0, 1), windows[:, 1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def main() -> None:
    torch.manual_seed(0)
    parts = (
        nn.Embedding(BYTES, HIDDEN),
        lanefuse.torch.MinGRU(HIDDEN, LAYERS),
        nn.Linear(HIDDEN, BYTES),
    )
    model = nn.ModuleList(parts).to(DEVICE)
    trainers = [trainer(copy.deepcopy(model), is_ours) for is_ours in (True, False)]
    ours, plain = (torch.stack([step() for _ in range(STEPS)]) for step in trainers)
    difference = (ours - plain).abs().max()
    print(f"{device_name()}; f32, batch {BATCH}, length {LENGTH}, {LAYERS} layers of {HIDDEN}")
    print(
        f"loss {ours[0]:.3f} to {ours[-1]:.3f} in {STEPS} steps, within {difference:.1e} of plain"
    )
    if not difference < 1e-3:
        raise SystemExit("the two runs disagree")
    times = [it / 1000 for it in microseconds(5, *trainers)]
    print(f"ms a step: lanefuse {times[0]:.2f}, plain {times[1]:.2f}")


if __name__ == "__main__":
    main()
