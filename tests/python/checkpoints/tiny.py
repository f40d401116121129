"""Builds any architecture of transformers at a tiny size, and calls it as its users do."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from .common import Failed

# A model type is built as the class of the first of these tasks that has one.
TASKS = [
    "MODEL_FOR_SPEECH_SEQ_2_SEQ",
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT",
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM",
    "MODEL_FOR_MASKED_LM",
    "MODEL_FOR_CAUSAL_LM",
    "MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION",
    "MODEL_FOR_IMAGE_CLASSIFICATION",
    "MODEL_FOR_OBJECT_DETECTION",
    "MODEL_FOR_CTC",
    "MODEL",
]
VOCABULARY = 512
MOST_PARAMETERS = 40_000_000

# The configurations' many names for each size. 128 divides the widths, so every scheme fits. Latent
# attention has the sizes of DeepSeek's own, since vLLM has kernels for no others.
SIZES = {
    128: """hidden_size d_model n_embd n_embed dim embed_dim emb_dim hidden_dim width d_embed
        word_embed_proj_dim encoder_hidden_size decoder_hidden_size projection_dim out_hidden_size
        moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size q_lora_rank
        shared_intermediate_size moe_shared_expert_intermediate_size expert_intermediate_size
        pooler_hidden_size lru_width attention_hidden_size output_hidden_size text_hidden_size
        input_embedding_size output_embedding_size embedding_dim hidden_size_per_layer_input
        mamba_d_head mamba_head_dim qk_nope_head_dim v_head_dim""",
    256: """intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim dff d_inner
        ffn_hidden_size intermediate_size_mlp mlp_dim dense_intermediate_size feed_forward_size
        decoder_intermediate_size mamba_d_ssm""",
    64: """head_dim d_kv kv_channels qk_rope_head_dim d_head attention_head_dim rotary_dim
        embedding_size""",
    512: "kv_lora_rank",
    2: """num_attention_heads num_heads n_head n_heads num_key_value_heads num_kv_heads
        encoder_attention_heads decoder_attention_heads attention_heads num_experts_per_tok
        decoder_num_attention_heads encoder_num_attention_heads decoder_num_key_value_heads
        encoder_num_key_value_heads linear_num_key_heads linear_num_value_heads moe_topk moe_k
        top_k_experts num_experts_per_token mamba_n_heads mamba_num_heads""",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts",
    1: "mamba_n_groups n_group topk_group first_k_dense_replace num_dense_layers",
}
SIZE_OF = {name: size for size, names in SIZES.items() for name in names.split()}
DEPTHS = """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth
    num_decoder_layers num_encoder_layers encoder_num_hidden_layers decoder_num_hidden_layers
    num_blocks speech_encoder_layers t2u_encoder_layers t2u_decoder_layers""".split()
# A configuration works these out again from the new sizes.
DERIVED = ["stage_names", "out_features", "out_indices", "per_layer_config", "qk_head_dim"]
# What published models have in their configuration, and only vLLM reads.
FOR_VLLM = {"deepseek_v3": {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}}
OUTPUTS = """logits logits_per_image last_hidden_state pooler_output prediction_logits
    embeddings""".split()


def classes() -> dict[str, str]:
    """The name of the class that each model type is built as."""
    found: dict[str, str] = {}
    for task in TASKS:
        for model_type, names in getattr(modeling_auto, f"{task}_MAPPING_NAMES").items():
            found.setdefault(model_type, names if isinstance(names, str) else names[0])
    return dict(sorted(found.items()))


def _shrunk(config: dict[str, Any], depth: int, changes: dict[str, int | None]) -> dict[str, Any]:
    """`changes` overrides the sizes, and None there leaves a size as it is."""
    depths = [config[name] for name in DEPTHS if isinstance(config.get(name), int)]
    small = {}
    for name, value in config.items():
        is_size = type(value) is int and value > 0
        if name in DERIVED:
            continue
        if isinstance(value, dict):
            value = _shrunk(value, depth, changes)
        elif is_size and name in changes:
            value = changes[name] or value
        elif is_size and name in DEPTHS:
            value = min(value, depth)
        elif name in SIZE_OF and (is_size or value is None and "expert" in name):
            value = SIZE_OF[name]
        elif "vocab_size" in str(name) and (is_size or name == "vocab_size"):
            value = min(value or VOCABULARY, VOCABULARY)
        elif is_size and str(name).endswith(("token_id", "token_index")) and value >= VOCABULARY:
            value = VOCABULARY - 1 - value % 200
        elif name == "eos_token_id" and isinstance(value, list):
            value = 1
        elif name == "depths":
            value = [min(count, 2) for count in value]
        elif isinstance(value, list) and len(value) in depths and len(value) > 4:
            # One entry for each layer. A hybrid model keeps both kinds of layer.
            value = (value[:1] + [x for x in value if x != value[0]][:1] + value)[:depth]
        small[name] = value
    return small


def _configs(kind: Any) -> Iterator[Any]:
    """Ever more cautious ways to shrink a configuration, since each suits other architectures."""
    ways: list[dict[str, int | None]] = [
        {},
        {"kv_lora_rank": 64, "qk_nope_head_dim": 64, "v_head_dim": 64},
        {"head_dim": 32, "qk_rope_head_dim": 32, "num_heads": 8, "n_groups": 1},
        {"head_dim": None, "qk_rope_head_dim": None, "qk_nope_head_dim": None, "rotary_dim": None},
        {"embedding_size": 128, "num_heads": None, "embed_dim": None, "hidden_dim": None},
        {"head_dim": 128, "num_attention_heads": 1, "num_key_value_heads": 1},
    ]
    whole = kind.config_class().to_dict() | FOR_VLLM.get(kind.config_class.model_type, {})
    for changes in ways:
        for depth in (2, 4):
            with suppress(Exception):
                yield kind.config_class(**_shrunk(whole, depth, changes))


def build(name: str, dtype: torch.dtype) -> Any:
    """A random model of this class that takes its usual call."""
    kind, causes = getattr(transformers, name), []
    for config in _configs(kind):
        try:
            with torch.device("meta"):
                if kind(config).num_parameters() > MOST_PARAMETERS:
                    raise Failed("it stays too large")
            torch.manual_seed(0)
            model = kind(config).to(dtype).eval()
            output = call(model)
            if output.isfinite().all() and output.norm() > 0:
                return model
        except Exception as error:
            causes.append(repr(error))
    raise Failed(causes[0] if causes else "its configuration cannot be shrunk")


def _inputs(model: Any) -> dict[str, torch.Tensor]:
    config, random = model.config, torch.Generator().manual_seed(1)
    wanted = inspect.signature(type(model).forward).parameters
    words = torch.arange(5, 21)[None]

    def size(names: str, default: int) -> int:
        parts = ["vision_config", "audio_config", "encoder_config"]
        configs = [*(getattr(config, part, None) for part in parts), config]
        values = (getattr(each, name, None) for each in configs for name in names.split())
        return next((value for value in values if isinstance(value, int)), default)

    side, bins = size("image_size", 224), size("num_mel_bins feature_projection_input_dim", 80)
    frames = 2 * size("max_source_positions", 32)
    is_spectrogram = config.model_type == "audio-spectrogram-transformer"
    shapes = {
        "pixel_values": (1, size("num_channels", 3), side, side),
        "input_values": (1, size("max_length", 0), bins) if is_spectrogram else (1, 4000),
        "input_features": (1, bins, frames) if "whisper" in config.model_type else (1, 64, bins),
    }
    names = {model.main_input_name}
    if hasattr(model, "get_text_features") and not model.can_generate():
        names |= {"input_ids", "pixel_values"} & set(wanted)
    inputs = {"input_ids": words} if "input_ids" in names else {}
    for name in sorted(names - {"input_ids"}):
        inputs[name] = torch.randn(shapes[name], generator=random).to(model.dtype)
    if getattr(config, "is_encoder_decoder", False) and "decoder_input_ids" in wanted:
        inputs["decoder_input_ids"] = words
    return inputs


def call(model: Any) -> torch.Tensor:
    """Makes the usual call first, since that is the one which may pass a loader's hook by."""
    inputs = _inputs(model)
    torch.manual_seed(2)
    with torch.no_grad():
        if model.can_generate():
            prompt = {name: x for name, x in inputs.items() if name != "decoder_input_ids"}
            if "decoder_input_ids" in inputs:
                prompt["decoder_start_token_id"] = 2
            model.generate(**prompt, max_new_tokens=2, do_sample=False)
        elif hasattr(model, "get_text_features") and "input_ids" in inputs:
            model.get_text_features(input_ids=inputs["input_ids"])
        result = model(**inputs)
    values: list[Any] = [getattr(result, name, None) for name in OUTPUTS]
    # A few logits say little, and the states before them say more.
    return max((x for x in values if torch.is_tensor(x)), key=torch.numel).float()
