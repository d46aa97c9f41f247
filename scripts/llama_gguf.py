"""Convert a Llama-architecture model with SmolLM's tokenizer from safetensors to llama.cpp's GGUF.

conda-forge's llama.cpp ships no converter, and the model's makers publish safetensors.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors


def convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_text("utf-8"))
    if config.get("model_type") != "llama" or config.get("rope_scaling"):
        raise ValueError("only the SmolLM2 family can be converted; give any other model as a .gguf file")
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    _add_shape(writer, config)
    _add_vocabulary(writer, config, json.loads((folder / "tokenizer.json").read_text("utf-8")))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for shard in sorted(folder.glob("*.safetensors")):
        for name, stored in sorted(safetensors.deserialize(shard.read_bytes())):
            values = _floats(stored)
            if name.endswith("q_proj.weight"):
                values = _interleaved(values, config["num_attention_heads"])
            elif name.endswith("k_proj.weight"):
                values = _interleaved(values, config["num_key_value_heads"])
            # llama.cpp wants the norms' vectors in float32.
            values = values.astype(np.float32 if values.ndim == 1 else np.float16)
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(target)


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_vocabulary(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    spelling = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    control = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    numbers = range(config["vocab_size"])
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([control.get(n) or spelling[n] for n in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in control else gguf.TokenType.NORMAL for n in numbers]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _floats(stored: dict[str, Any]) -> np.ndarray:
    if stored["dtype"] == "BF16":  # numpy lacks the type, which is the upper half of a float32
        values = (np.frombuffer(stored["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.frombuffer(stored["data"], {"F16": "<f2", "F32": "<f4"}[stored["dtype"]])
    return values.reshape(stored["shape"])


def _interleaved(weight: np.ndarray, heads: int) -> np.ndarray:
    """Rotary embeddings pair row i with row i + half in the checkpoint, and neighbours in llama.cpp."""
    first, second = np.split(weight.reshape(heads, -1, weight.shape[1]), 2, axis=1)
    return np.stack([first, second], axis=2).reshape(weight.shape)
