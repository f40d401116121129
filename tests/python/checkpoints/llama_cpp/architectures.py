"""A small random model of each architecture gets llama.cpp's own keys and types, and its logits."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ..common import Tool, relative_error, require
from . import vocabularies
from .programs import keys, listing, llama, our_file, their_file, their_quantized

QUANTIZED = ["Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"]
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 8}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
PROMPT = "Every rotation and each window shows only in a text that is long enough. " * 4
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
SHORT = {"original_max_position_embeddings": 128, "rope_theta": 5e4}
MOST_ERROR = 0.002


@dataclass(frozen=True)
class Model:
    kind: str
    tokenizer: str
    settings: dict[str, Any]


TOKENIZERS: dict[str, Callable[[Path], int]] = {
    "llama-bpe": partial(vocabularies.byte_level, "llama-bpe"),
    "qwen2": partial(vocabularies.byte_level, "qwen2"),
    "spm": vocabularies.sentencepiece,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
MODELS = {
    "Llama 3": Model("Llama", "llama-bpe", {"rope_parameters": LLAMA3_ROPE | SHORT}),
    "Llama with biases": Model("Llama", "spm", {"attention_bias": True, "mlp_bias": True}),
    "Mistral": Model("Mistral", "spm", {"head_dim": 128}),
    "Mixtral": Model("Mixtral", "spm", {}),
    "Qwen2 with YaRN": Model(
        "Qwen2", "qwen2", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0} | SHORT}
    ),
    "Qwen3": Model("Qwen3", "qwen2", {"tie_word_embeddings": True}),
    "Qwen3-MoE": Model("Qwen3Moe", "qwen2", EXPERTS | {"norm_topk_prob": True}),
    "Gemma 3": Model("Gemma3Text", "spm", {"sliding_window": 16}),
}


@torch.no_grad()
def _build(model: Model, tokens: int) -> Any:
    torch.manual_seed(0)
    settings = SIZES | HEADS | model.settings | {"vocab_size": tokens, "initializer_range": 0.06}
    config = getattr(transformers, f"{model.kind}Config")(**settings)
    built = transformers.AutoModelForCausalLM.from_config(config).eval()
    # Norms and biases start out all alike, which would hide a mistake in their order.
    for vector in (x for x in built.parameters() if x.dim() == 1):
        vector += 0.2 * torch.randn_like(vector)
    return built


@torch.no_grad()
def _logits_error(tool: Tool, built: Any, file: Path) -> float:
    folder = tool.fresh("logits")
    exactly = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", "256"]
    llama(
        "debug", "-m", file, "-p", PROMPT, "--save-logits", "--logits-output-dir", folder, *exactly
    )
    ids = np.fromfile(next(folder.glob("*-tokens.bin")), np.int32)
    ours = np.fromfile(next(x for x in folder.glob("*.bin") if "tokens" not in x.name), np.float32)
    theirs = built(torch.tensor(ids)[None].long(), logits_to_keep=1).logits[0, -1]
    return relative_error(torch.tensor(ours), theirs)


def check(tool: Tool) -> None:
    counts = {name: make(tool.fresh(name)) for name, make in TOKENIZERS.items()}
    failures = []
    for name, model in MODELS.items():
        source, built = tool.fresh("source"), _build(model, counts[model.tokenizer])
        shutil.copytree(tool.folder / model.tokenizer, source)
        built.save_pretrained(source)
        theirs = their_file(source, tool.folder / "theirs.gguf", "f16")
        ours = our_file(tool, source, "--to=f16")
        our_keys, their_keys = keys(ours), keys(theirs)
        for key in sorted(our_keys.keys() | their_keys.keys()):
            own, meant = our_keys.get(key), their_keys.get(key)
            if own != meant:
                failures.append(f"{name} has {own!s:.90} for {key}, not {meant!s:.90}")
        other = listing(tool, ours) ^ listing(tool, theirs)
        for kind in QUANTIZED:
            ours = our_file(tool, source, f"--to={kind}")
            other |= listing(tool, ours) ^ listing(tool, their_quantized(theirs, kind))
        error = _logits_error(tool, built, our_file(tool, source, "--to=f32"))
        print(f"{name}: {len(other)} other tensors, and its logits are {error:.1e} off")
        if other or error > MOST_ERROR:
            failures.append(f"{name} is {error} off, and has the other tensors {sorted(other)[:8]}")
    require(not failures, "\n".join(failures))
