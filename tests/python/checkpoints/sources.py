"""Checkpoints that other libraries' own code packed decode to those libraries' values."""

import copy
import importlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from . import served, tiny
from .common import Tensors, Tool, load, relative_error, require, tensors
from .serving import require_all

GROUP_SIZE = 64


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    # What the library decodes its quantized weights to.
    values: Tensors
    # The scheme that can hold its codes, if there is one.
    same_codes: str | None


def _imported_alone(name: str) -> Any:
    """Imports a module without running its packages, which need an older transformers."""
    parts = name.split(".")
    for package in (".".join(parts[:end]) for end in range(1, len(parts))):
        spec = None if package in sys.modules else find_spec(package)
        if spec:
            sys.modules[package] = module_from_spec(spec)
    return importlib.import_module(name)


def _linears(model: Any) -> dict[str, torch.nn.Linear]:
    modules = model.named_modules()
    return {name: x for name, x in modules if type(x) is torch.nn.Linear and ".layers." in name}


def _saved(folder: Path, model: Any, packed: dict[str, Any], settings: Any, file: str) -> Path:
    """Saves a model in which the `packed` modules take the places of its own."""
    state = {k: x for k, x in model.state_dict().items() if k.rpartition(".")[0] not in packed}
    for name, module in packed.items():
        state |= {f"{name}.{leaf}": x.contiguous() for leaf, x in module.state_dict().items()}
    config = copy.deepcopy(model.config)
    config.architectures, config.dtype = [type(model).__name__], model.dtype
    if file == "model.safetensors":
        config.quantization_config = settings
    config.save_pretrained(folder)
    if file != "model.safetensors":
        (folder / "quantize_config.json").write_text(json.dumps(settings))
    save_file(state, folder / file)
    return folder


def _ranges(weight: torch.Tensor, groups: torch.Tensor, top: int) -> tuple[Any, Any, Any]:
    """Each group's scale and zero point, and the weight once it is rounded with those."""
    own = [weight.float()[:, groups == group] for group in range(int(groups.max()) + 1)]
    least, most = (torch.stack([end(x, 1) for x in own], 1) for end in (torch.amin, torch.amax))
    scales = ((most - least) / top).half()
    zero_points = (-least / scales).round().clamp(1, top)
    codes = (weight / scales[:, groups] + zero_points[:, groups]).round().clamp(0, top)
    return scales, zero_points, (codes - zero_points[:, groups]) * scales[:, groups]


def _linear_with(weight: torch.Tensor) -> torch.nn.Linear:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    linear.weight.data = weight
    return linear


def awq(folder: Path) -> Checkpoint:
    gemm = _imported_alone("awq.modules.linear.gemm")
    model, packed, values = tiny.build("LlamaForCausalLM", torch.float16), {}, {}
    for name, linear in _linears(model).items():
        groups = torch.arange(linear.in_features) // GROUP_SIZE
        scales, zero_points, rounded = _ranges(linear.weight, groups, 15)
        own = packed[name] = gemm.WQLinear_GEMM.from_linear(
            _linear_with(rounded), 4, GROUP_SIZE, scales=scales.T, zeros=zero_points.T
        )
        decoded = gemm.dequantize_gemm(own.qweight, own.qzeros, own.scales, 4, GROUP_SIZE)
        values[f"{name}.weight"] = decoded.T
    settings = {"quant_method": "awq", "zero_point": True, "group_size": GROUP_SIZE, "bits": 4}
    settings["version"] = "gemm"
    return Checkpoint(
        _saved(folder, model, packed, settings, "model.safetensors"), values, "int4-asym"
    )


def gptq(folder: Path, bits: int = 4, *, desc_act: bool = False, form: str = "gptq") -> Checkpoint:
    """The first format is saved as AutoGPTQ saves it, and the second as transformers does."""
    kind = _imported_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    model, packed, values = tiny.build("LlamaForCausalLM", torch.float16), {}, {}
    for name, linear in _linears(model).items():
        inputs, outputs = linear.in_features, linear.out_features
        groups = (torch.randperm(inputs) if desc_act else torch.arange(inputs)) // GROUP_SIZE
        scales, zero_points, rounded = _ranges(linear.weight, groups, 2**bits - 1)
        own = packed[name] = kind(bits, GROUP_SIZE, inputs, outputs, bias=False)
        own.pack(_linear_with(rounded), scales, zero_points, groups.int())
        own.scales = own.scales.half()
        values[f"{name}.weight"] = own(torch.eye(inputs).half()).T
        if form == "gptq_v2":
            own.qzeros += 0x11111111
    settings = {"quant_method": "gptq", "bits": bits, "group_size": GROUP_SIZE, "sym": False}
    settings |= {"desc_act": desc_act} | ({"checkpoint_format": form} if form != "gptq" else {})
    file = f"gptq_model-{bits}bit-64g.safetensors" if form == "gptq" else "model.safetensors"
    same_codes = "int4-asym" if bits == 4 and not desc_act else None
    return Checkpoint(_saved(folder, model, packed, settings, file), values, same_codes)


def _modelopts_values(codes: torch.Tensor, scales: torch.Tensor, global_scale: Any) -> Any:
    """What ModelOpt makes of codes that have a row for each output."""
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    if codes.dtype == torch.uint8:
        shape = torch.Size([*codes.shape[:-1], 2 * codes.shape[-1]])
        weight = NVFP4QTensor(shape, torch.float32, codes.contiguous())
        return weight.dequantize(scale=scales, double_scale=global_scale, block_sizes={-1: 16})
    options: dict[str, Any] = {"scale": scales[:, None] if scales.dim() == 1 else scales}
    if scales.dim() == 4:
        options = {"scale": scales[:, 0, :, 0], "block_sizes": {-1: 128, -2: 128}}
    return FP8QTensor(codes.shape, torch.float32, codes).dequantize(**options)


def modelopt(
    folder: Path, recipe: str, same_codes: str, architecture: str = "LlamaForCausalLM"
) -> Checkpoint:
    from modelopt.torch import quantization
    from modelopt.torch.export import export_hf_checkpoint

    model = tiny.build(architecture, torch.bfloat16)
    model.config.architectures = [type(model).__name__]
    calibrate = lambda own: own(torch.arange(5, 21)[None])  # noqa: E731
    quantization.quantize(model, getattr(quantization, recipe), calibrate)
    export_hf_checkpoint(model, export_dir=folder)
    stored, values = tensors(folder), {}
    for name, codes in stored.items():
        if (scales := stored.get(f"{name}_scale")) is not None and name.endswith(".weight"):
            values[name] = _modelopts_values(codes, scales, stored.get(f"{name}_scale_2"))
        # Merged experts have a row for each input.
        elif (scales := stored.get(f"{name}_weight_scale")) is not None:
            scales = scales.mT.contiguous() if scales.dim() == 3 else scales
            global_scale = stored.get(f"{name}_weight_scale_2")
            values[name] = _modelopts_values(codes.mT, scales, global_scale).mT
    return Checkpoint(folder, values, same_codes)


def gpt_oss(folder: Path) -> Checkpoint:
    """transformers packs only with Triton's kernels, so it decodes random codes here."""
    model = tiny.build("GptOssForCausalLM", torch.bfloat16)
    model.config.quantization_config = {"quant_method": "mxfp4", "modules_to_not_convert": []}
    model.save_pretrained(folder)
    state, values = tensors(folder), {}
    for name in [name for name, x in state.items() if x.dim() == 3]:
        experts, inputs, outputs = state.pop(name).shape
        codes = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(116, 121, codes.shape[:-1], dtype=torch.uint8)
        state |= {f"{name}_blocks": codes, f"{name}_scales": scales}
        values[name] = convert_moe_packed_tensors(codes, scales)
    save_file(state, folder / "model.safetensors")
    return Checkpoint(folder, values, "mxfp4")


MAKERS: dict[str, Callable[[Path], Checkpoint]] = {
    "AWQ": awq,
    "GPTQ": gptq,
    "GPTQ with g_idx": partial(gptq, desc_act=True),
    "GPTQ v2": partial(gptq, form="gptq_v2"),
    "GPTQ of 8 bits": partial(gptq, bits=8, desc_act=True),
    "ModelOpt fp8": partial(modelopt, recipe="FP8_DEFAULT_CFG", same_codes="fp8"),
    "ModelOpt fp8 by rows": partial(
        modelopt, recipe="FP8_PER_CHANNEL_PER_TOKEN_CFG", same_codes="fp8"
    ),
    "ModelOpt fp8 by blocks": partial(
        modelopt, recipe="FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", same_codes="fp8-block"
    ),
    "ModelOpt NVFP4": partial(modelopt, recipe="NVFP4_DEFAULT_CFG", same_codes="nvfp4"),
    "gpt-oss": gpt_oss,
}


def _check_values(tool: Tool, folder: Path, values: Tensors) -> Path:
    dtype = next(iter(values.values())).dtype
    plain = tool.convert(folder, "decoded", f"--to={str(dtype).removeprefix('torch.')}")[0]
    ours = tensors(plain)
    for name, theirs in values.items():
        require(torch.equal(ours[name], theirs), f"{name} decodes to other values")
    return plain


def _check_result(tool: Tool, source: Checkpoint, scheme: str) -> Path:
    """Converts a checkpoint in one step, and has both loaders judge the result."""
    out, report, _ = tool.convert(source.folder, scheme, f"--to={scheme}")
    is_lossless = scheme == source.same_codes
    for tensor in (x for x in report["converted"] if x["name"] in source.values):
        said = tensor["repacked"], tensor["rounded_twice"]
        require(said == (is_lossless, not is_lossless), f"the report has {tensor}")
    if is_lossless:
        # A global scale is stored as its reciprocal, which can change the last bit of an f32.
        rounded = {name: x.bfloat16() for name, x in source.values.items()}
        _check_values(tool, out, rounded if scheme == "nvfp4" else source.values)
    model = load(out)
    tiny.call(model)
    for name, theirs in source.values.items():
        error = relative_error(model.state_dict()[name], theirs)
        require(error < (0.004 if is_lossless else 0.2), f"{name} is {error:.3f} off in {scheme}")
    return out


def _check(tool: Tool, name: str) -> list[str]:
    with torch.no_grad():
        source = MAKERS[name](tool.fresh("source"))
    plain = _check_values(tool, source.folder, source.values)
    load(plain)
    plain = plain.rename(tool.fresh("plain"))
    others = [] if name == "gpt-oss" else ["int8", "mxfp4"]
    schemes = [scheme for scheme in (source.same_codes, *others) if scheme]
    results = [_check_result(tool, source, scheme) for scheme in schemes]
    # vLLM goes last, since it patches transformers' classes.
    meant = served.weights(served.serve(plain))
    for out in results:
        served.check_weights(served.weights(served.serve(out)), meant, 0.2)
    print(f"{name}: decoded exactly, and right in both loaders as {', '.join(schemes)}")
    return []


MERGED_RECIPES = {"FP8_DEFAULT_CFG": "fp8", "NVFP4_DEFAULT_CFG": "nvfp4"}


def _check_merged_experts(tool: Tool, recipe: str) -> list[str]:
    scheme = MERGED_RECIPES[recipe]
    with torch.no_grad():
        source = modelopt(tool.fresh("source"), recipe, scheme, "Llama4ForCausalLM")
    require(any(x.dim() == 3 for x in source.values.values()), "no experts were quantized")
    _check_values(tool, source.folder, source.values)
    out = tool.convert(source.folder, scheme, f"--to={scheme}")[0]
    _check_values(tool, out, {name: x.bfloat16() for name, x in source.values.items()})
    tiny.call(load(out))
    print(f"ModelOpt's Llama 4 in {scheme}: decoded exactly, repacked, and run by transformers")
    return []


def check(tool: Tool) -> None:
    require_all(list(MAKERS), _check, tool)
    require_all(list(MERGED_RECIPES), _check_merged_experts, tool)
