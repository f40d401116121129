"""The time and the memory for a model of a billion weights, and GGUF files as the source."""

import shutil
import time

import torch
import transformers

from ..common import Tool, require
from ..costs import MIB, peak
from ..models import SMOL, download
from . import vocabularies
from .programs import THREADS, keys, llama, our_file, tensors, their_quantized


@torch.no_grad()
def _generate(tool: Tool) -> int:
    """A model with TinyLlama's sizes. Gives the count of its weights."""
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22}
    tokens = vocabularies.sentencepiece(tool.fresh("generated"))
    config = transformers.LlamaConfig(vocab_size=tokens, num_key_value_heads=4, **sizes)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).bfloat16()
    numbers = (0.02 * torch.randn(tokens * 2048)).bfloat16()
    for weight in model.to_empty(device="cpu").parameters():
        weight.copy_(numbers[: weight.numel()].view(weight.shape))
    model.save_pretrained(tool.folder / "generated")
    return int(model.num_parameters())


def speed(tool: Tool) -> None:
    weights, source = _generate(tool), tool.folder / "generated"
    in_f16 = our_file(tool, source, "--to=f16").rename(tool.folder / "f16.gguf")
    start = time.perf_counter()
    their_quantized(in_f16, "Q4_K_M")
    theirs = time.perf_counter() - start
    ours = tool.convert(source, "ours.gguf", "--to=Q4_K_M")[2]
    folder = tool.fresh("alone")
    folder.mkdir()
    most = peak(tool.command(source, folder / "ours.gguf", "--to=Q4_K_M"), 512 * MIB)
    print(
        f"Q4_K_M of {weights:,} weights on {THREADS} threads: {ours:.1f} s against {theirs:.1f} s"
    )
    print(f"  at most {most // MIB} MiB beside the mapped files")
    require(len(list(folder.iterdir())) == 1, "another file was written")
    require(3 * ours <= theirs, "it takes over a third of the time")
    shutil.rmtree(source)


def shards(tool: Tool) -> None:
    """A file that llama.cpp has cut into shards gives what the model's folder does."""
    whole = our_file(tool, download(SMOL), "--to=bf16").rename(tool.folder / "whole.gguf")
    llama("gguf-split", "--split-max-tensors", "100", whole, tool.folder / "part")
    direct = our_file(tool, download(SMOL), "--to=Q4_K_M").rename(tool.folder / "direct.gguf")
    ours = our_file(tool, tool.folder / "part-00001-of-00003.gguf", "--to=Q4_K_M")
    require(keys(ours) == keys(direct), "the keys have changed")
    meant = {name: tensor.data.tobytes() for name, tensor in tensors(direct).items()}
    require({name: x.data.tobytes() for name, x in tensors(ours).items()} == meant, "other bytes")
    print("Three shards give the same file as the folder does")
