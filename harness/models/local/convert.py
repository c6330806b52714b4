"""Turn the weights of a SmolLM model into one GGUF file, which is what llama.cpp reads."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Bits

from harness.errors import InputError

# llama.cpp's name for the way that text is split, by a model's type and its number of tokens.
SPLITTERS = {("smollm3", 128_256): "smaug-bpe", ("llama", 49_152): "smollm"}
ONLY_SMOLLM = "only SmolLM2 and SmolLM3 are converted here; name a .gguf file of this model instead"
# Small models suffer most from rounding, and so do these few tensors of any model.
FOUR_BITS_FROM_WIDTH = 2_048
KEPT_AT_EIGHT_BITS = ("embed_tokens", "k_proj", "v_proj")
ROWS_AT_ONCE = 64


def check(config: dict[str, Any]) -> None:
    """Raise InputError unless this `config.json` is of a model that can be converted."""
    if (config.get("model_type"), config.get("vocab_size")) not in SPLITTERS:
        raise InputError(ONLY_SMOLLM)


def convert(folder: Path, target: Path, meanwhile: Callable[[], None]) -> None:
    """Write the file. It takes one tensor at a time, so that it needs little memory."""
    config = json.loads((folder / "config.json").read_bytes())
    check(config)
    writer = gguf.GGUFWriter(target, config["model_type"])
    _describe_layers(writer, config)
    _describe_tokens(writer, config, folder)
    tensors = list(_tensors_in(folder))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in tensors:
        bits = _bits_for(name, weights, config)
        shape = gguf.quant_shape_to_byte_shape(weights.shape, bits)
        llamas_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor_info(llamas_name, shape, np.dtype(np.uint8), int(np.prod(shape)), bits)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, weights in tensors:
        meanwhile()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = _interleaved(weights, config["hidden_size"] // config["num_attention_heads"])
        writer.write_tensor_data(_rounded(weights, _bits_for(name, weights, config)))
    writer.close()


def _describe_layers(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _describe_tokens(writer: gguf.GGUFWriter, config: dict[str, Any], folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    texts = [""] * config["vocab_size"]
    kinds = [gguf.TokenType.NORMAL] * len(texts)
    for text, number in tokenizer["model"]["vocab"].items():
        texts[number] = text
    for token in tokenizer["added_tokens"]:
        texts[token["id"]] = token["content"]
        kinds[token["id"]] = gguf.TokenType.USER_DEFINED
        if token["special"]:
            kinds[token["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(SPLITTERS[config["model_type"], config["vocab_size"]])
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _tensors_in(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor's name, and its bfloat16 numbers as they lie on the disk."""
    for file in sorted(folder.glob("*.safetensors")):
        with gguf.utility.SafetensorsLocal(file) as tensors:
            for name, tensor in tensors.items():
                if tensor.dtype != "BF16":
                    raise InputError(ONLY_SMOLLM)
                yield name, tensor.mmap_bytes().view(np.uint16).reshape(tensor.shape)


def _bits_for(name: str, weights: np.ndarray, config: dict[str, Any]) -> Bits:
    if weights.ndim == 1:
        return Bits.F32
    if config["hidden_size"] < FOUR_BITS_FROM_WIDTH or name.split(".")[-2] in KEPT_AT_EIGHT_BITS:
        return Bits.Q8_0
    return Bits.Q4_0


def _interleaved(weights: np.ndarray, head_size: int) -> np.ndarray:
    """Hugging Face rotates row i of a head with row i + half, and llama.cpp with its neighbour."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    heads = np.arange(0, len(weights), head_size)
    return weights[np.add.outer(heads, within_head).ravel()]


def _rounded(weights: np.ndarray, bits: Bits) -> np.ndarray:
    pieces = []
    for start in range(0, len(weights), ROWS_AT_ONCE):
        rows = np.asarray(weights[start : start + ROWS_AT_ONCE]).view(np.uint8)
        pieces.append(gguf.quantize(gguf.dequantize(rows, Bits.BF16), bits))
    return np.concatenate(pieces)
