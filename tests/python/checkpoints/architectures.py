"""Small random models of many architectures load in every scheme, with the weights we meant."""

import subprocess
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from .common import SCHEMES, Failed, Tool, load, require

SIZES = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 256,
    "pad_token_id": 0,
}
DECODER = {**SIZES, "num_key_value_heads": 2, "head_dim": 64}
EXPERTS = {**DECODER, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
PAIR = {"d_model": 128, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 256}
PAIR |= {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
PAIR |= {f"{side}_ffn_dim": 256 for side in ("encoder", "decoder")}
PAIR |= {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
# A vision tower of this width is left alone, under names that the loader changes.
VISION = {**SIZES, "hidden_size": 48, "image_size": 28, "patch_size": 14}
MODELS: dict[str, dict[str, Any]] = {
    "LlamaForCausalLM": DECODER,
    "Qwen3ForCausalLM": {**DECODER, "tie_word_embeddings": True},
    "Gemma3ForCausalLM": DECODER,
    "Phi3ForCausalLM": SIZES,
    "GPTNeoXForCausalLM": SIZES,
    "Starcoder2ForCausalLM": DECODER,
    "OPTForCausalLM": {**SIZES, "ffn_dim": 256},
    "MixtralForCausalLM": {**DECODER, "num_experts_per_tok": 2, "num_local_experts": 2},
    "Qwen2MoeForCausalLM": {**EXPERTS, "num_experts": 2, "shared_expert_intermediate_size": 128},
    "Qwen3MoeForCausalLM": {**EXPERTS, "num_experts": 2},
    "GptOssForCausalLM": {**DECODER, "num_experts_per_tok": 2, "num_local_experts": 2},
    "BertForMaskedLM": SIZES,
    "BertForSequenceClassification": SIZES,
    "RobertaForMaskedLM": SIZES,
    "ModernBertForMaskedLM": SIZES,
    "BartForConditionalGeneration": PAIR,
    "T5ForConditionalGeneration": {**PAIR, "num_layers": 1, "num_heads": 2, "d_ff": 256},
    "WhisperForConditionalGeneration": {**PAIR, "max_source_positions": 4},
    "ViTForImageClassification": {**VISION, "hidden_size": 128},
    "LlavaForConditionalGeneration": {"text_config": DECODER, "vision_config": VISION},
}
WORDS = {"fp8-block": "--to=fp8-block", "int8 groups": "--to=int8 --group-size=32"}
WORDS |= {name: scheme.words for name, scheme in SCHEMES.items()}
WITHOUT_EXPERTS = ["int8", "int8 groups", "mxfp4", "nvfp4"]


def output(model: Any) -> torch.Tensor:
    words, inputs = torch.arange(2, 10)[None], {}
    if model.main_input_name == "input_ids":
        inputs["input_ids"] = words
    else:
        shape = (1, 3, 28, 28) if model.main_input_name == "pixel_values" else (1, 80, 8)
        inputs[model.main_input_name] = torch.ones(shape, dtype=model.dtype).cumsum(-1).sin()
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = words
    with torch.no_grad():
        return model(**inputs).logits.float()


def load_as_on_a_gpu(folder: Path) -> None:
    """Without a GPU, transformers decodes all of block fp8, whatever the layer."""
    with patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
        load(folder)


def check(tool: Tool) -> None:
    failures = []
    for at, (name, sizes) in enumerate(MODELS.items()):
        torch.manual_seed(at)
        kind, source = getattr(transformers, name), tool.fresh("source")
        model = kind(kind.config_class(**sizes))
        model.to([torch.bfloat16, torch.float32, torch.float16][at % 3])
        model.save_pretrained(source, max_shard_size="300KB")
        counts, has_experts = [], "Moe" in name or "Mixtral" in name
        for scheme, words in WORDS.items():
            try:
                if has_experts and scheme in WITHOUT_EXPERTS:
                    command = tool.command(source, tool.fresh("ours"), words)
                    said = subprocess.run(command, capture_output=True, text=True).stderr
                    require("experts that transformers would not load" in said, "not refused")
                    continue
                out, report, _ = tool.convert(source, "ours", words)
                if scheme == "fp8-block":
                    load_as_on_a_gpu(out)
                loaded = load(out)
                plain = f"--to={str(loaded.dtype).removeprefix('torch.')}"
                meant = output(load(tool.convert(out, "decoded", plain)[0]))
                require(torch.allclose(output(loaded), meant, rtol=0, atol=1e-5), "other logits")
                counts.append(len(report["converted"]))
            except (Failed, AttributeError, KeyError, RuntimeError, ValueError) as error:
                failures.append(f"{name} in {scheme}: {str(error)[:300]}")
        print(f"{name}: weights {counts}")
    require(not failures, "\n".join(failures))
