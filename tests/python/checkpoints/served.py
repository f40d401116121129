"""Has vLLM's own code build a model and load a checkpoint, and reads back what it would run."""

import gc
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock, patch

import torch

from . import h100
from .common import Tensors, relative_error, require

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


@cache
def import_vllm() -> None:
    h100.install()
    import vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors
    import vllm.model_executor.layers.quantization.fp8
    import vllm.model_executor.model_loader
    import vllm.model_executor.models.transformers  # noqa: F401


def serve(folder: Path) -> Any:
    """vLLM's model with the checkpoint's tensors in it, before its kernels repack them."""
    import_vllm()
    from vllm import distributed
    from vllm.config import DeviceConfig, LoadConfig, ModelConfig, VllmConfig
    from vllm.config import set_current_vllm_config as using
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.utils.torch_utils import set_default_torch_dtype

    model_config = ModelConfig(
        model=str(folder), skip_tokenizer_init=True, enforce_eager=True, dtype="bfloat16"
    )
    config = VllmConfig(
        model_config=model_config,
        device_config=DeviceConfig("cpu"),
        load_config=LoadConfig(use_tqdm_on_load=False),
    )
    with using(config), set_default_torch_dtype(torch.bfloat16):
        if not torch.distributed.is_initialized():
            store = f"file://{tempfile.mkdtemp()}/store"
            distributed.init_distributed_environment(1, 0, store, 0, "gloo")
        distributed.ensure_model_parallel_initialized(1, 1)
        loader = get_model_loader(config.load_config)
        model = loader.create_model(config, model_config)
        # What the checkpoint does not fill must not pass for a weight.
        for parameter in model.parameters():
            parameter.data.zero_()
        loader.load_weights(model, model_config)
    gc.collect()
    return model


class _ReachedKernel(Exception):
    """Stops vLLM where it hands a layer to its kernel."""


def _merged_global_scales(layer: Any) -> Tensors:
    """What vLLM gives its nvfp4 kernel, once it has merged the scales of fused layers."""
    method = layer.quant_method
    if hasattr(layer, "weight_global_scale"):
        with patch.object(layer.scheme.kernel, "process_weights_after_loading"):
            method.process_weights_after_loading(layer)
        return {"weight": layer.weight_global_scale}
    kernel, module = MagicMock(side_effect=_ReachedKernel), sys.modules[type(method).__module__]
    with patch.object(module, "convert_to_nvfp4_moe_kernel_format", kernel):
        with suppress(_ReachedKernel):
            method.process_weights_after_loading(layer)
    given = kernel.call_args.kwargs
    return {f"{x}_weight": given[f"{x}_scale_2"][:, None, None] for x in ("w13", "w2")}


def _nibbles(packed: torch.Tensor) -> torch.Tensor:
    pairs = packed.contiguous().view(torch.uint8).long()
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def _decoded(
    codes: torch.Tensor, scales: torch.Tensor, zero_points: torch.Tensor | None
) -> torch.Tensor:
    if zero_points is not None:
        codes, offsets = _nibbles(codes), _nibbles(zero_points.mT).mT
        codes = codes - offsets.repeat_interleave(codes.shape[-1] // offsets.shape[-1], -1)
    elif codes.dtype in (torch.uint8, torch.int32):
        codes = E2M1[_nibbles(codes)] if codes.dtype == torch.uint8 else _nibbles(codes) - 8
    scales = (scales - 127.0).exp2() if scales.dtype == torch.uint8 else scales.float()
    for dim in (-1, -2):
        scales = scales.repeat_interleave(codes.shape[dim] // scales.shape[dim], dim)
    return codes.float() * scales


def weights(model: Any) -> Tensors:
    """The values that the model's kernels would compute with, by their unquantized names."""
    values = {name: parameter.data for name, parameter in model.named_parameters()}
    for prefix, layer in model.named_modules():
        own = {name: x.data for name, x in layer.named_parameters(recurse=False)}
        has_global_scales = any(name.endswith("weight_global_scale") for name in own)
        global_scales = _merged_global_scales(layer) if has_global_scales else {}
        for name in ("weight", "w13_weight", "w2_weight"):
            scales = own.get(f"{name}_scale", own.get(f"{name}_scale_inv"))
            if scales is not None:
                codes = own[f"{name}_packed" if f"{name}_packed" in own else name]
                decoded = _decoded(codes, scales, own.get(f"{name}_zero_point"))
                values[f"{prefix}.{name}"] = decoded * global_scales.get(name, 1)
    return values


def methods(model: Any) -> set[str]:
    """The classes with which vLLM runs the model's quantized layers."""
    layers = [x for x in model.modules() if any("weight_scale" in name for name in x._parameters)]
    chosen = (getattr(x, "scheme", getattr(x, "quant_method", None)) for x in layers)
    return {type(method).__name__ for method in chosen if method is not None}


def check_weights(served: Tensors, original: Tensors, most: float) -> None:
    """Each of the model's weights must be the original's, but for a relative error of `most`."""
    for name, weight in original.items():
        require(name in served and served[name].dim() == weight.dim(), f"vLLM has no {name}")
        # Some kernels need their weights padded.
        unpadded = served[name][tuple(slice(size) for size in weight.shape)]
        # The parts of a fused weight may differ in size, and a small one must be right too.
        bands = zip(*(x.flatten().chunk(16) for x in (unpadded, weight)), strict=True)
        error = max(relative_error(ours, theirs) for ours, theirs in bands)
        require(error < most, f"{name} has a relative error of {error:.3f} in vLLM")
