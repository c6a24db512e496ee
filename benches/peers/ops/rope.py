"""The peers of rope and cache_write: PyTorch, with cosines and sines from a table."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from harness import DTYPES, Call, Peer, Problem, Setup, Tensors

MANY_TOKENS = {"cuda": 16384, "cpu": 2048}
POSITIONS, CHECKED = 8192, 64

# The type; k's shape; the cache's capacity; and the heads of q, without which nothing is rotated.
WRITES = [
    ("bf16", [1, 1, 12, 64], 1024, 0),
    ("f32", [1, 1, 3, 64], 1024, 9),
    ("bf16", [1, 1, 8, 128], 512, 32),
    ("bf16", [64, 1, 8, 128], 512, 32),
    ("bf16", [8, 512, 8, 128], 512, 32),
]


def angles(positions: Tensor, head_len: int) -> Tensor:
    pairs = torch.arange(0, head_len, 2, device=positions.device)
    inv_freq: Tensor = 500_000.0 ** (-pairs / head_len)
    return positions[..., None, None].double() * inv_freq


def table(setup: Setup, dtype: torch.dtype, head_len: int) -> Tensor:
    turns = angles(torch.arange(POSITIONS, device=setup.device), head_len)
    return torch.cat([turns.cos(), turns.sin()], -1).to(dtype)


def rotate(x: Tensor, cos_sin: Tensor) -> Tensor:
    (a, b), (cos, sin) = x.chunk(2, -1), cos_sin.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def check_rotated(x: Tensor, positions: Tensor, got: Tensor) -> None:
    turned = torch.complex(*x.double().chunk(2, -1)) * (1j * angles(positions, x.shape[-1])).exp()
    expected = torch.cat([turned.real, turned.imag], -1)
    torch.testing.assert_close(got.double(), expected, rtol=0.02, atol=0.05)


def rope_problem(setup: Setup, tokens: int) -> Problem:
    def make_inputs() -> Tensors:
        x = torch.randn(tokens, 32, 128, device=setup.device, dtype=torch.bfloat16)
        return x, torch.randint(POSITIONS, [tokens], device=setup.device)

    def build() -> Call:
        cos_sin = table(setup, torch.bfloat16, 128)
        return lambda x, positions: [rotate(x, cos_sin[positions])]

    def check(inputs: Tensors, outputs: Tensors) -> None:
        check_rotated(*(it[:CHECKED] for it in [*inputs, *outputs]))

    return Problem(f"bf16 {tokens}x32x128", make_inputs, check, [Peer("torch", build)])


def rope_problems(setup: Setup) -> Iterator[Problem]:
    return (rope_problem(setup, tokens) for tokens in [1, 512, MANY_TOKENS[setup.device]])


def write_problem(setup: Setup, dtype: str, shape: list[int], capacity: int, heads: int) -> Problem:
    batch, tokens, kv_heads, head_len = shape
    random = partial(torch.randn, device=setup.device, dtype=DTYPES[dtype])

    def make_inputs() -> Tensors:
        places = torch.arange(capacity - tokens, capacity, device=setup.device).repeat(batch, 1)
        return random(shape), random(shape), random(batch, tokens, heads, head_len), places

    def build() -> Call:
        k_cache, v_cache = random(2, batch, capacity, kv_heads, head_len)
        cos_sin = table(setup, DTYPES[dtype], head_len)
        sequences = torch.arange(batch, device=setup.device)[:, None]

        def call(k: Tensor, v: Tensor, q: Tensor, places: Tensor) -> Tensors:
            if heads:
                own = cos_sin[places]
                q, k = rotate(q, own), rotate(k, own)
            k_cache[sequences, places], v_cache[sequences, places] = k, v
            return k_cache, v_cache, q

        return call

    def check(inputs: Tensors, outputs: Tensors) -> None:
        k, v, _, places = inputs
        torch.testing.assert_close(outputs[1][:, -tokens:], v)
        check_rotated(k, places if heads else 0 * places, outputs[0][:, -tokens:])

    sizes = "x".join(map(str, shape))
    label = f"{dtype} {sizes} S={capacity} H={heads} rot={head_len if heads else 0}"
    return Problem(label, make_inputs, check, [Peer("torch", build)])


def write_problems(setup: Setup) -> Iterator[Problem]:
    return (write_problem(setup, *write) for write in WRITES)
