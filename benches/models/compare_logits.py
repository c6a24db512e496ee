"""Compare logits with transformers' on random-weight models that are too large to commit.

    python compare_logits.py target/release/examples/logits

Each model is saved in f32 and in bf16, and transformers runs both in f32. The figure is the root
of the squared errors over the squared logits. In bf16, transformers' own error is the yardstick.
"""

import json
import subprocess
import sys
import tempfile

import torch
import transformers
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# One token, a narrow tile, and more than one pass over the prompt.
LENGTHS = [1, 11, 600]
MOST_ERROR_IN_F32 = 1e-4
MOST_OF_PEERS_ERROR_IN_BF16 = 1.5

SIZES = {"vocab_size": 5000, "num_hidden_layers": 4, "initializer_range": 0.04}
GROUPED = SIZES | {"hidden_size": 1024, "num_key_value_heads": 2, "intermediate_size": 2816}
CONFIGS = {
    "gpt2": SIZES | {"bos_token_id": 0, "eos_token_id": 0},
    "llama": GROUPED | {"num_attention_heads": 8},
    "qwen2": GROUPED | {"num_attention_heads": 16},
    "granitemoe": GROUPED
    | {"num_attention_heads": 16, "intermediate_size": 512, "num_local_experts": 32}
    | {"num_experts_per_tok": 8, "embedding_multiplier": 12.0, "residual_multiplier": 0.22}
    | {"attention_multiplier": 0.015625, "logits_scaling": 6.0},
}


def logits(model: torch.nn.Module, tokens: list[int]) -> Tensor:
    result: Tensor = model(torch.tensor([tokens], device=DEVICE)).logits[0, -1].double().cpu()
    return result


def error(got: Tensor, wanted: Tensor) -> float:
    return float((got - wanted).norm() / wanted.norm())


def compare(program: str, family: str, dtype: torch.dtype) -> bool:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **CONFIGS[family])
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    # Biases start as zeros and norms as ones, which would hide their absence.
    for vector in (value for value in model.parameters() if value.dim() == 1):
        vector += 0.1 * torch.randn_like(vector)
    prompts = [torch.randint(5000, [length]).tolist() for length in LENGTHS]
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        runs = [subprocess.check_output([program, folder, *map(str, it)]) for it in prompts]
    peers = [logits(model, prompt) for prompt in prompts]
    exact = [logits(model.float(), prompt) for prompt in prompts]
    ours = max(error(torch.tensor(json.loads(a)), b) for a, b in zip(runs, exact, strict=True))
    theirs = max(error(a, b) for a, b in zip(peers, exact, strict=True))
    is_right = ours <= max(MOST_ERROR_IN_F32, MOST_OF_PEERS_ERROR_IN_BF16 * theirs)
    print(f"{family} {dtype}: ours {ours:.1e}, theirs {theirs:.1e}", "" if is_right else "WRONG")
    return is_right


def main() -> None:
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    types = [torch.float32, torch.bfloat16]
    outcomes = [compare(sys.argv[1], family, dtype) for family in CONFIGS for dtype in types]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
