"""Checks `restride convert` against the formats' formulas in NumPy, without PyTorch.

Usage: convert.py RESTRIDE
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn
from numpy.typing import NDArray
from safetensors import deserialize
from safetensors.numpy import save_file

Array = NDArray[Any]
MODULE = "model.layers.0.mlp.up_proj"
ROWS, COLUMNS = 256, 384
TYPES: dict[str, Any] = {
    "BF16": bfloat16,
    "F32": np.float32,
    "F8_E4M3": float8_e4m3fn,
    "I8": np.int8,
    "U8": np.uint8,
    "I32": np.int32,
    "I64": np.int64,
}
# The rows and columns of a group, the codes' type and what the largest magnitude becomes.
SCHEMES: dict[str, tuple[int, int, Any, float]] = {
    "fp8-block": (128, 128, float8_e4m3fn, 448),
    "int8": (1, COLUMNS, np.int8, 127.5),
    "fp8": (1, COLUMNS, float8_e4m3fn, 448),
    "int4": (1, 128, np.int8, 7.5),
    "mxfp4": (1, 32, float4_e2m1fn, 6),
    "mxfp8": (1, 32, float8_e4m3fn, 448),
    "nvfp4": (1, 16, float4_e2m1fn, 6),
}


def pack(nibbles: Array) -> Array:
    return np.array(nibbles[:, ::2] | nibbles[:, 1::2] << 4, np.uint8)


def quantize(weight: Array, scheme: str) -> tuple[dict[str, Array], Array]:
    """The module's tensors, and the values that they stand for."""
    height, width, kind, limit = SCHEMES[scheme]
    groups = weight.astype(np.float32).reshape(ROWS // height, height, -1, width)
    largest, parts = np.abs(groups).max((1, 3)), dict[str, Array]()
    if scheme == "fp8-block":
        parts["weight_scale_inv"] = used = loaded = largest / limit
    elif scheme.startswith("mx"):
        rounded = (largest.view(np.int32) + (1 << 21)) >> 23
        parts["weight_scale"] = np.maximum(rounded - int(np.log2(limit)), 0).astype(np.uint8)
        used = loaded = np.exp2(parts["weight_scale"] - 127.0).astype(np.float32)
    elif scheme == "nvfp4":
        whole = largest.max() / np.float32(2688)
        stored = np.where(largest == 0, 0.125, largest / limit / whole).astype(float8_e4m3fn)
        parts |= {"weight_scale": stored, "weight_global_scale": np.array([1 / whole])}
        used, loaded = stored.astype(np.float32) * whole, stored.astype(np.float32) / (1 / whole)
    else:
        parts["weight_scale"] = np.where(largest == 0, 2**-7, largest / limit).astype(bfloat16)
        used = loaded = parts["weight_scale"].astype(np.float32)
    scaled = groups * (1 / used)[:, None, :, None]
    if kind == np.int8:
        offset = 8 * (scheme == "int4")
        scaled = np.clip(np.rint(scaled + offset) - offset, -limit - 0.5, limit - 0.5)
    codes = np.clip(scaled, -limit - 0.5 * (kind == np.int8), limit).astype(kind)
    values = (codes.astype(np.float32) * loaded[:, None, :, None]).reshape(weight.shape)
    codes = codes.reshape(weight.shape)
    if scheme == "int4":
        parts["weight_packed"] = pack(codes.astype(np.int32) + 8).view(np.int32)
        parts["weight_shape"] = np.array(weight.shape, np.int64)
    elif kind == float4_e2m1fn:
        parts["weight_packed"] = pack(codes.view(np.uint8))
    else:
        parts["weight"] = codes
    return parts, values


def save(folder: Path, parts: dict[str, Array], config: dict[str, Any]) -> Path:
    folder.mkdir()
    named = {f"{MODULE}.{name}": np.ascontiguousarray(part) for name, part in parts.items()}
    save_file(named, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def convert(source: Path, scheme: str, expected: dict[str, Array]) -> tuple[Path, Any]:
    """Checks every byte of the output, and gives its folder and the report."""
    out = source.with_name(f"{source.name}-{scheme}")
    words = [sys.argv[1], "convert", str(source), str(out), f"--to={scheme}", "--json"]
    words.append("--no-search")
    report = json.loads(subprocess.check_output(words))
    contents = (out / "model.safetensors").read_bytes()
    found = {
        name: (np.dtype(TYPES[tensor["dtype"]]), tuple(tensor["shape"]), bytes(tensor["data"]))
        for name, tensor in deserialize(contents)  # type: ignore[no-untyped-call]
    }
    wanted = {f"{MODULE}.{name}": (x.dtype, x.shape, x.tobytes()) for name, x in expected.items()}
    if wrong := [name for name in found | wanted if found.get(name) != wanted.get(name)]:
        sys.exit(f"{out.name}: {wrong} differ from NumPy's")
    return out, report


def asymmetric(folder: Path, random: np.random.Generator) -> None:
    """Decodes int4 with zero points, whose rows and columns end inside a word."""
    rows, columns = 1003, 36
    codes, zero_points = random.integers(16, size=(rows, 40)), random.integers(16, size=(1008, 3))
    scales = random.random((rows, 3), np.float32)
    parts = {
        "weight_packed": pack(codes).view(np.int32),
        "weight_zero_point": np.ascontiguousarray(pack(zero_points.T)).view(np.int32).T,
        "weight_scale": scales,
        "weight_shape": np.array([rows, columns]),
    }
    groups = {"group_0": {"weights": {"num_bits": 4, "group_size": 12}}}
    config = {"quant_method": "compressed-tensors", "config_groups": groups}
    steps = (codes[:, :columns] - zero_points[:rows].repeat(12, 1)).astype(np.float32)
    source = save(folder / "asymmetric", parts, {"quantization_config": config})
    convert(source, "f32", {"weight": steps * scales.repeat(12, 1)})


def main(folder: Path) -> None:
    random = np.random.default_rng(1)
    weight = (random.normal(size=(ROWS, COLUMNS)) * random.lognormal(size=(ROWS, 1))).astype(
        bfloat16
    )
    weight[3] = 0
    source, exact = save(folder / "model", {"weight": weight}, {}), weight.astype(np.float64)
    for scheme in SCHEMES:
        parts, values = quantize(weight, scheme)
        out, report = convert(source, scheme, parts)
        error = np.linalg.norm(values - exact) / np.linalg.norm(exact)
        if abs(report["converted"][0]["relative_error"] / error - 1) > 1e-4:
            sys.exit(f"{scheme}: the relative error is {error}, but the report has {report}")
        convert(out, "f32", {"weight": values})
        convert(out, "bf16", {"weight": values.astype(bfloat16)})
    asymmetric(folder, random)
    print(f"{len(SCHEMES)} schemes have NumPy's bytes, there and back")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
