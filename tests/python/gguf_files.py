"""Checks GGUF files with llama.cpp's `gguf` package, in both directions.

Usage: gguf_files.py RESTRIDE
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray
from safetensors.numpy import save_file

RESTRIDE = os.path.abspath(sys.argv[1])
RNG = np.random.default_rng(0)
DECODED = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 NVFP4".split()
ONLY_LISTED = "IQ2_XXS IQ2_XS IQ3_XXS IQ1_S IQ3_S IQ2_S IQ1_M TQ1_0 TQ2_0".split()
# The relative errors of llama.cpp's encoders on normal weights.
THEIR_ERRORS = {"Q4_0": 0.0860, "Q4_1": 0.0782, "Q5_0": 0.0427, "Q5_1": 0.0378, "Q8_0": 0.0055}
THEIR_ERRORS |= {"Q4_K": 0.0713, "Q5_K": 0.0361, "Q6_K": 0.0177}
UP = "blk.0.ffn_up.weight"


def restride(line: str) -> str:
    return subprocess.check_output([RESTRIDE, *line.split()], text=True)


def random_blocks_decode_as_in_the_package() -> None:
    writer, stored = gguf.GGUFWriter("blocks.gguf", "llama"), {}
    for name in DECODED + ONLY_LISTED:
        elements, size = gguf.GGML_QUANT_SIZES[Type[name]]
        stored[name] = RNG.integers(256, size=(40, 2048 // elements * size), dtype=np.uint8)
        writer.add_tensor(name, stored[name], raw_dtype=Type[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    listed = json.loads(restride("inspect blocks.gguf --json"))["tensors"]
    meant = [(name, [40, 2048], blocks.size) for name, blocks in stored.items()]
    assert [(x["type"], x["shape"], x["bytes"]) for x in listed] == meant, listed
    for name in DECODED:
        restride(f"reorder blocks.gguf:{name} values.npy")
        with np.errstate(all="ignore"):
            theirs = gguf.dequantize(stored[name], Type[name])
        assert np.array_equal(np.load("values.npy"), theirs, equal_nan=True), name


def save_model() -> dict[str, NDArray[np.float16]]:
    shapes = {f"self_attn.{x}_proj": (256, 256) for x in "qkvo"}
    shapes |= {"mlp.gate_proj": (512, 256), "mlp.up_proj": (512, 256), "mlp.down_proj": (256, 512)}
    named: dict[str, tuple[int, ...]] = {f"layers.0.{name}": x for name, x in shapes.items()}
    named |= {f"layers.0.{x}_layernorm": (256,) for x in ("input", "post_attention")}
    named |= {"embed_tokens": (4, 256), "norm": (256,)}
    weights = {
        f"model.{name}.weight": RNG.normal(0, 0.02, x).astype(np.float16)
        for name, x in named.items()
    }
    os.mkdir("model")
    save_file(weights, "model/model.safetensors")
    config = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 512}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 4, "tie_word_embeddings": True}
    Path("model/config.json").write_text(json.dumps(config))
    tokenizer = {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
    }
    Path("model/tokenizer.json").write_text(json.dumps(tokenizer))
    return weights


def converted(source: str, words: str) -> dict[str, gguf.ReaderTensor]:
    restride(f"convert {source} out.gguf --force {words}")
    return {tensor.name: tensor for tensor in gguf.GGUFReader("out.gguf").tensors}


def models_are_read_by_the_package(weights: dict[str, NDArray[np.float16]]) -> None:
    queries = weights["model.layers.0.self_attn.q_proj.weight"].reshape(4, 2, 32, 256)
    plain = converted("model", "--to=f16")
    assert np.array_equal(
        plain["blk.0.attn_q.weight"].data, queries.swapaxes(1, 2).reshape(256, 256)
    )
    fields = gguf.GGUFReader("out.gguf").fields
    assert fields["tokenizer.ggml.tokens"].contents() == ["a", "b", "ab", "[PAD3]"]
    assert fields["tokenizer.ggml.merges"].contents() == ["a b"]
    assert fields["llama.rope.dimension_count"].contents() == 64
    os.rename("out.gguf", "f16.gguf")

    up = weights["model.layers.0.mlp.up_proj.weight"].astype(np.float32)
    for name, theirs in THEIR_ERRORS.items():
        tensor = converted("model", f"--to={name} --include=up_proj")[UP]
        error = np.linalg.norm(gguf.dequantize(tensor.data, Type[name]) - up) / np.linalg.norm(up)
        assert tensor.tensor_type == Type[name] and error <= theirs, (name, error)
        assert np.array_equal(
            converted("f16.gguf", f"--to={name} --include=ffn_up")[UP].data, tensor.data
        )
    for name in ["Q8_0", "Q4_0"]:
        ours = converted("model", f"--to={name} --no-search --include=up_proj")[UP].data
        assert np.array_equal(ours, gguf.quantize(up, Type[name])), name


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    random_blocks_decode_as_in_the_package()
    models_are_read_by_the_package(save_model())
    print(f"{len(DECODED)} types decode as in the gguf package, and it reads ours")
