"""What the checks share: the command, the peer, and loading."""

import io
import json
import shutil
import subprocess
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from loguru import logger
from safetensors.torch import load_file

warnings.filterwarnings("ignore")
logger.remove()
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Scheme:
    """One of compressed-tensors' schemes, and our words for it if we write it."""

    format: str
    weights: dict[str, Any]
    words: str = ""


def _groups(bits: int, kind: str, size: int, **more: Any) -> dict[str, Any]:
    return {"num_bits": bits, "type": kind, "strategy": "group", "group_size": size, **more}


_CHANNELS = {"num_bits": 8, "strategy": "channel"}
_MX = {"scale_dtype": torch.uint8, "zp_dtype": torch.uint8}
_NV = {"strategy": "tensor_group", "scale_dtype": torch.float8_e4m3fn}
SCHEMES = {
    "int8": Scheme("naive-quantized", {**_CHANNELS, "type": "int"}, "--to=int8"),
    "fp8": Scheme("naive-quantized", {**_CHANNELS, "type": "float"}, "--to=fp8"),
    "int4": Scheme("pack-quantized", _groups(4, "int", 64), "--to=int4 --group-size=64"),
    "int4-asym": Scheme(
        "pack-quantized", _groups(4, "int", 64, symmetric=False), "--to=int4-asym --group-size=64"
    ),
    "mxfp4": Scheme("mxfp4-pack-quantized", _groups(4, "float", 32, **_MX), "--to=mxfp4"),
    "mxfp8": Scheme("mxfp8-quantized", _groups(8, "float", 32, **_MX), "--to=mxfp8"),
    "nvfp4": Scheme("nvfp4-pack-quantized", _groups(4, "float", 16, **_NV), "--to=nvfp4"),
}
ONLY_DECODED = {
    "int8 packed": Scheme("pack-quantized", {**_CHANNELS, "type": "int"}),
    "int8 packed asymmetric": Scheme("pack-quantized", _groups(8, "int", 64, symmetric=False)),
    "int8 asymmetric": Scheme("naive-quantized", {**_CHANNELS, "type": "int", "symmetric": False}),
    "fp8 tensor": Scheme("naive-quantized", {"num_bits": 8, "type": "float"}),
    "fp8 blocks": Scheme(
        "naive-quantized",
        {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [64, 32]},
    ),
}


@contextmanager
def quietly() -> Iterator[None]:
    """compressed-tensors draws several progress bars for each model, and has no switch for that."""
    with redirect_stderr(io.StringIO()):
        yield


class Failed(Exception):
    """A check did not hold."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failed(message)


@dataclass(frozen=True)
class Tool:
    """The restride binary, and a folder to work in."""

    binary: Path
    folder: Path

    def command(self, model: Path, out: Path, words: str) -> list[str]:
        return [str(self.binary), "convert", str(model), str(out), "--json", *words.split()]

    def convert(self, model: Path, name: str, words: str) -> tuple[Path, dict[str, Any], float]:
        """The output, the report and the seconds."""
        out = self.fresh(name)
        start = time.perf_counter()
        done = subprocess.run(self.command(model, out, words), capture_output=True, text=True)
        seconds = time.perf_counter() - start
        require(done.returncode == 0, done.stderr)
        return out, json.loads(done.stdout), seconds

    def inspect(self, path: Path) -> Any:
        return json.loads(subprocess.check_output([self.binary, "inspect", path, "--json"]))

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).unlink(missing_ok=True)
        return self.folder / name


def tensors(folder: Path) -> Tensors:
    files = [load_file(path) for path in sorted(folder.glob("*.safetensors"))]
    return {name: tensor for file in files for name, tensor in file.items()}


def relative_error(values: torch.Tensor, meant: torch.Tensor) -> float:
    """The Euclidean norm of the difference over that of what was meant. A NaN gives infinity."""
    values, meant = values.detach().double(), meant.detach().double()
    if torch.equal(values, meant):
        return 0.0
    return float(((values - meant).norm() / meant.norm()).nan_to_num(float("inf")))


def architecture(folder: Path) -> str:
    return str(json.loads((folder / "config.json").read_text())["architectures"][0])


def load(folder: Path, **options: Any) -> Any:
    """The model, in the class that its config names. Every key must have its place."""
    kind = getattr(transformers, architecture(folder))
    model, info = kind.from_pretrained(folder, output_loading_info=True, **options)
    require(not any(info.values()), f"{folder.name}: {str(info)[:600]}")
    return model.eval()


def _ranges(weight: torch.Tensor, args: Any) -> tuple[torch.Tensor, torch.Tensor]:
    if args.strategy == "tensor":
        return weight.min().reshape(1), weight.max().reshape(1)
    height, width = args.block_structure or (1, args.group_size or weight.shape[1])
    blocks = weight.reshape(-1, height, weight.shape[1] // width, width)
    return blocks.amin((1, 3)), blocks.amax((1, 3))


def _fused_with(module: str) -> list[str]:
    """The layers of a Llama that llm-compressor gives the same global scale as this one."""
    parent, _, layer = module.rpartition(".")
    groups = [["q_proj", "k_proj", "v_proj"], ["gate_proj", "up_proj"], [layer]]
    return [f"{parent}.{member}" for member in next(x for x in groups if layer in x)]


@torch.no_grad()
def compress(source: Path, out: Path, scheme: Scheme) -> float:
    """Has compressed-tensors round every linear layer but the head, and gives the seconds."""
    getattr(transformers, architecture(source))  # Its import is not to be timed.
    start = time.perf_counter()
    model, args = load(source), QuantizationArgs(**scheme.weights)
    group = QuantizationScheme(targets=["Linear"], weights=args, format=scheme.format)
    config = QuantizationConfig(config_groups={"group_0": group}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    quantized = {name: x for name, x in model.named_modules() if hasattr(x, "weight_scale")}
    for name, module in quantized.items():
        least, greatest = _ranges(module.weight, args)
        whole = None
        if hasattr(module, "weight_global_scale"):
            fused = torch.cat([quantized[x].weight.flatten() for x in _fused_with(name)])
            whole = generate_gparam(fused.min().reshape(1), fused.max().reshape(1))
            module.weight_global_scale.copy_(whole)
        scale, zero_point = calculate_qparams(least, greatest, args, global_scale=whole)
        module.weight_scale.copy_(scale)
        if hasattr(module, "weight_zero_point"):
            module.weight_zero_point.copy_(zero_point)
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format=scheme.format)
    compressor.compress_model(model)
    model.save_pretrained(out)
    compressor.update_config(out)
    return time.perf_counter() - start
