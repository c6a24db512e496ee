"""Put moe_gate into transformers' Qwen3-MoE, check that nothing changes, and time both.

The model has random weights, the routing of Qwen3-30B-A3B (8 of 128), and small experts.
"""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

import lanefuse
from clock import DEVICE, device_name, microseconds

SIZES = {
    "hidden_size": 512,
    "moe_intermediate_size": 64,
    "num_hidden_layers": 4,
    "vocab_size": 4096,
}
ROUTING = {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True}
HEADS = {"num_attention_heads": 8, "num_key_value_heads": 2}


def route(router: Any, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # noqa: ANN401
    logits = functional.linear(hidden.flatten(0, -2), router.weight)
    weights, ids = lanefuse.moe_gate(
        logits, k=router.top_k, renormalize=router.norm_topk_prob, index_type="i64"
    )
    return logits, weights.to(logits.dtype), ids


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_default_device(DEVICE)
    theirs = Qwen3MoeForCausalLM(Qwen3MoeConfig(**SIZES, **ROUTING, **HEADS)).eval()
    ours = copy.deepcopy(theirs)
    for layer in ours.model.layers:
        layer.mlp.gate.forward = partial(route, layer.mlp.gate)
    models = ours, theirs

    prompt = torch.randint(SIZES["vocab_size"], (1, 64))
    difference = (ours(prompt).logits - theirs(prompt).logits).abs().max()
    texts = [it.generate(prompt, max_new_tokens=32, do_sample=False) for it in models]
    print(f"{device_name()}\nlogits differ by at most {difference:.1e}")
    if difference > 1e-4 or not torch.equal(*texts):
        raise SystemExit("the two models disagree")

    print(f"greedy tokens are equal\n{'us':22}{'lanefuse':>10}{'original':>10}")
    for tokens, calls in [(1, 200), (4096, 10)]:
        hidden = torch.randn(tokens, SIZES["hidden_size"])
        times = microseconds(
            calls, *(partial(it.model.layers[0].mlp.gate, hidden) for it in models)
        )
        print(f"{f'router, {tokens} tokens':22}{times[0]:10.1f}{times[1]:10.1f}")
    times = microseconds(5, *(partial(it, prompt[:, :1]) for it in models))
    print(f"{'model, 1 token':22}{times[0]:10.1f}{times[1]:10.1f}")


if __name__ == "__main__":
    main()
