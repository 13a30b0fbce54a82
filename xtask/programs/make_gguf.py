"""Downloads SmolLM2-135M-Instruct and writes it, in 16 bits, to the GGUF file given."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


def main(out: Path) -> None:
    config = read_json("config.json")
    partial = out.with_suffix(f".{os.getpid()}")
    writer = gguf.GGUFWriter(partial, "llama")
    describe(writer, config)
    add_tokenizer(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in tensors(download("model.safetensors")):
        if count := heads.get(name.split(".")[-2]):
            # The checkpoint pairs rotary dimensions across halves, and llama.cpp side by side.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.transpose(0, 2, 1, 3).reshape(weights.shape)
        width = np.float32 if weights.ndim == 1 else np.float16
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.astype(width))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(out)


def describe(writer: Any, config: Any) -> None:
    for add, key in [
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ]:
        add(config[key])


def add_tokenizer(writer: Any, config: Any) -> None:
    tokenizer = read_json("tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json("tokenizer_config.json")["chat_template"])


def tensors(file: Path) -> Iterator[tuple[str, Any]]:
    """The tensors of a safetensors file in bfloat16, which is the upper half of a float32."""
    with file.open("rb") as stream:
        index = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        data = stream.read()
    index.pop("__metadata__", None)
    for name, entry in index.items():
        upper = np.frombuffer(data[slice(*entry["data_offsets"])], np.uint16)
        yield name, np.left_shift(upper, 16, dtype=np.uint32).view("f4").reshape(entry["shape"])


def download(name: str) -> Path:
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))


def read_json(name: str) -> Any:
    return json.loads(download(name).read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
