"""Writes Llama or GPT-2 weights as GGUF, with made-up tokens, and has llama.cpp quantize that."""

import json
from pathlib import Path
from typing import Any

import gguf
import torch
from safetensors.torch import load_file

from .cases import is_weight


def describe_llama(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])


def describe_gpt2(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])


def rearranged(name: str, tensor: torch.Tensor, config: dict[str, Any]) -> torch.Tensor:
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
        half = config["hidden_size"] // config["num_attention_heads"] // 2
        return tensor.reshape(-1, 2, half, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)
    is_conv1d = ".c_" in name and tensor.ndim == 2
    return tensor.T.contiguous() if is_conv1d else tensor


def convert(folder: Path, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"]
    layers = config["num_hidden_layers" if family == "llama" else "n_layer"]
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, family)
    (describe_llama if family == "llama" else describe_gpt2)(writer, config)
    writer.add_block_count(layers)
    writer.add_tokenizer_model("llama")  # llama-server spells what it generates.
    writer.add_token_list([f"t{i}" for i in range(config["vocab_size"])])
    writer.add_vocab_size(config["vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    for name, stored in load_file(folder / "model.safetensors").items():
        if not is_weight(name):
            continue
        tensor = rearranged(name, stored, config)
        new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if new_name is None:
            raise ValueError(f"GGUF has no name for {name}")
        if tensor.dtype == torch.bfloat16 and tensor.ndim == 2:
            bits = tensor.view(torch.int16).numpy()
            writer.add_tensor(new_name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(new_name, tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)


def quantize(source: Path, kind: str, path: Path) -> None:
    """As llama-quantize does, to a type such as Q4_K_M."""
    import llama_cpp

    api: Any = llama_cpp
    options = api.llama_model_quantize_default_params()
    options.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{kind}")
    api._logger.set_verbose(False)
    partial = path.with_suffix(".partial")
    if api.llama_model_quantize(bytes(source), bytes(partial), options):
        raise RuntimeError(f"llama.cpp could not quantize {source} to {kind}")
    partial.rename(path)
