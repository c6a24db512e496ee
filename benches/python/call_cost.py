"""What a call on tiny tensors costs, beside PyTorch's own ops."""

import torch
from torch.nn import functional

import lanefuse
from clock import DEVICE, device_name, microseconds


def main() -> None:
    a, b, out = torch.randn(3, 1, 64, device=DEVICE)
    weight = torch.ones(64, device=DEVICE)
    pairs = {
        "add": (lambda: lanefuse.add(a, b), lambda: torch.add(a, b)),
        "add, out=": (lambda: lanefuse.add(a, b, out=out), lambda: torch.add(a, b, out=out)),
        "rms_norm": (
            lambda: lanefuse.rms_norm(a, weight),
            lambda: functional.rms_norm(a, [64], weight),
        ),
        "softmax_topk": (lambda: lanefuse.softmax_topk(a, k=8), lambda: a.softmax(-1).topk(8)),
    }
    print(f"{device_name()}\n{'us a call':14}{'lanefuse':>9}{'PyTorch':>9}")
    for name, pair in pairs.items():
        ours, theirs = microseconds(2000, *pair)
        print(f"{name:14}{ours:9.2f}{theirs:9.2f}")


if __name__ == "__main__":
    main()
