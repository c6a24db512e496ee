"""Write full-sized models with random weights, to time decoding on.

    python make_random.py gpt2 FOLDER         GPT-2 124M in bf16; needs transformers
    python make_random.py llama FILE.gguf     Llama-3-8B's shapes in the Q4_K_M mix; needs gguf

Each prints the bytes that a decode step must read.
"""

import argparse
from pathlib import Path

import numpy as np

LAYERS, HIDDEN, INTERMEDIATE, HEADS, KV_HEADS, VOCABULARY = 32, 4096, 14336, 32, 8, 128256
# A block's bytes, and where its f16 scales are, with sizes that give weights near 0.02.
BLOCKS = {"Q4_K": (144, {0: 8e-5, 2: 6e-4}), "Q6_K": (210, {208: 1.4e-5})}
BLOCK_WEIGHTS = 256
# A prime, so that rows do not repeat as the blocks do.
DISTINCT_BLOCKS = 65521


def gpt2(folder: Path) -> int:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(bos_token_id=None, eos_token_id=None)).to(torch.bfloat16)
    model.save_pretrained(folder)
    return sum(int(value.nbytes) for name, value in model.named_parameters() if "wpe" not in name)


def has_more_bits(layer: int) -> bool:
    """The layers in which Q4_K_M gives the values and the down projection six bits."""
    eighth = LAYERS // 8
    return layer < eighth or layer >= 7 * eighth or (layer - eighth) % 3 == 2


def llama_matrices() -> dict[str, tuple[str, int, int]]:
    kv_rows = HIDDEN // HEADS * KV_HEADS
    matrices = {"token_embd": ("Q4_K", VOCABULARY, HIDDEN), "output": ("Q6_K", VOCABULARY, HIDDEN)}
    for layer in range(LAYERS):
        better = "Q6_K" if has_more_bits(layer) else "Q4_K"
        parts = {
            "attn_q": ("Q4_K", HIDDEN, HIDDEN),
            "attn_k": ("Q4_K", kv_rows, HIDDEN),
            "attn_v": (better, kv_rows, HIDDEN),
            "attn_output": ("Q4_K", HIDDEN, HIDDEN),
            "ffn_gate": ("Q4_K", INTERMEDIATE, HIDDEN),
            "ffn_up": ("Q4_K", INTERMEDIATE, HIDDEN),
            "ffn_down": (better, HIDDEN, INTERMEDIATE),
        }
        matrices |= {f"blk.{layer}.{name}": matrix for name, matrix in parts.items()}
    return matrices


def llama(path: Path) -> int:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(INTERMEDIATE)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500000.0)
    norms = [f"blk.{layer}.{name}_norm" for layer in range(LAYERS) for name in ["attn", "ffn"]]
    for name in [*norms, "output_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(HIDDEN, np.float32))

    # Matrices of one format are stretches of one pool, from different starts.
    generator, pools, read = np.random.default_rng(0), {}, 0
    for kind, (size, scales) in BLOCKS.items():
        blocks = generator.integers(0, 256, (DISTINCT_BLOCKS, size), np.uint8)
        for offset, scale in scales.items():
            blocks[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
        pools[kind] = np.tile(
            blocks, (VOCABULARY * HIDDEN // BLOCK_WEIGHTS // DISTINCT_BLOCKS + 2, 1)
        )
    for name, (kind, rows, columns) in llama_matrices().items():
        start = generator.integers(DISTINCT_BLOCKS)
        data = pools[kind][start : start + rows * columns // BLOCK_WEIGHTS].reshape(rows, -1)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=gguf.GGMLQuantizationType[kind])
        read += 0 if name == "token_embd" else data.nbytes
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return read


def main() -> None:
    makers = {"gpt2": gpt2, "llama": llama}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=makers)
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    print(makers[arguments.model](arguments.path))


if __name__ == "__main__":
    main()
