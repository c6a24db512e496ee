"""Write gpt2-logits.safetensors: GPT-2's next-token logits, one row for each prompt.

Needs torch, transformers and safetensors; the model is downloaded on first use.
"""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
PROMPTS = [
    "The Eiffel Tower is in the city of",
    "One, two, three, four,",
    "To be or not to",
    "My favourite programming language is",
]
OUTPUT = Path(__file__).with_name("gpt2-logits.safetensors")


def main() -> None:
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    rows = []
    for prompt in PROMPTS:
        row = model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1]
        best = int(row.argmax())
        print(f"{prompt!r} -> {best} {tokenizer.decode([best])!r} {row.softmax(-1)[best]:.4f}")
        rows.append(row)
    source = json.dumps({"model": MODEL, "prompts": PROMPTS})
    save_file({"logits": torch.stack(rows)}, OUTPUT, metadata={"source": source})


if __name__ == "__main__":
    main()
