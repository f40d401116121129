"""Real models: the loss and the codes, beside the peers'."""

from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import ml_dtypes
import numpy as np
import torch
from huggingface_hub import hf_hub_download, model_info
from transformers import AutoTokenizer, CompressedTensorsConfig

from .common import ONLY_DECODED, SCHEMES, Tensors, Tool, compress, load, require, tensors

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 2048


def download(name: str) -> Path:
    """What a loader reads, file by file, since not every mirror lists a model's tree."""
    files = [file.rfilename for file in model_info(name).siblings or []]
    for file in files:
        if file.endswith((".json", ".txt", ".model")):
            hf_hub_download(name, file)
    return Path(hf_hub_download(name, "model.safetensors")).parent


def tokens(folder: Path) -> torch.Tensor:
    """The start of a chapter of Python's manual, in rows of 512."""
    text = " ".join(topics["types"].split())[:20_000]
    return torch.tensor(AutoTokenizer.from_pretrained(folder)(text).input_ids[:TOKENS]).view(
        -1, 512
    )


def loss(model: Any, rows: torch.Tensor) -> float:
    with torch.no_grad():
        # The first pass decompresses. After it, f32 keeps bf16's noise out of the comparison.
        model(rows[:1, :4], labels=rows[:1, :4])
        torch.nn.Module.float(model)
        for module in model.modules():
            # Only the weights are compared, so activations are not rounded.
            module.quantization_enabled = False
        if model.config.is_encoder_decoder:
            return float(model(rows[:, :256], labels=rows[:, 256:].contiguous()).loss)
        return float(np.mean([float(model(row[None], labels=row[None]).loss) for row in rows]))


def ordinals(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Codes as integers that are one apart where their values are neighbours."""
    if name.endswith(("_packed", "_zero_point")):
        pairs = tensor.view(torch.uint8).int()
        codes, sign = torch.stack([pairs & 15, pairs >> 4]), 8 * (tensor.dtype == torch.uint8)
    elif tensor.dtype.is_floating_point:
        codes = tensor.view(getattr(torch, f"uint{8 * tensor.itemsize}")).long()
        sign = 1 << (8 * tensor.itemsize - 1)
    else:
        codes, sign = tensor.long(), 0
    return torch.where(codes >= sign, sign - codes, codes) if sign else codes


def differences(ours: Tensors, theirs: Tensors) -> dict[str, str]:
    """The share of each kind of tensor's elements that differ, which is by a step or two."""
    kinds = [{name: (x.dtype, x.shape) for name, x in each.items()} for each in (ours, theirs)]
    require(kinds[0] == kinds[1], f"other tensors: {set(kinds[0].items()) ^ set(kinds[1].items())}")
    shares: dict[str, list[float]] = {}
    for name in ours:
        module, kind = name.rsplit(".", 1)
        if f"{module}.weight_scale" not in ours:
            require(torch.equal(ours[name], theirs[name]), f"{name} was changed")
        elif kind == "weight_global_scale":
            # compressed-tensors divides in the weight's type.
            require(abs(ours[name] / theirs[name] - 1) <= 2**-7, f"{name} is over a step off")
        else:
            steps = (ordinals(name, ours[name]) - ordinals(name, theirs[name])).abs()
            # A zero point that is one step off moves its group's codes by one more.
            most = 2 if kind == "weight_packed" and f"{module}.weight_zero_point" in ours else 1
            require(steps.max() <= most, f"{name} is {steps.max()} steps off")
            shares.setdefault(kind, []).append(float(steps.float().mean()))
    return {kind: f"{np.mean(share):.2%}" for kind, share in shares.items()}


def check_decoding(tool: Tool, folder: Path) -> None:
    model = load(folder, quantization_config=CompressedTensorsConfig(dequantize=True))
    theirs = model.state_dict()
    plain = tool.convert(folder, "decoded", f"--to={str(model.dtype).removeprefix('torch.')}")[0]
    load(plain)
    for name, ours in tensors(plain).items():
        is_same = ours.dtype == theirs[name].dtype and torch.equal(ours, theirs[name])
        require(is_same, f"{name} decodes to other values")


def compressed_tensors(tool: Tool) -> None:
    source = download(SMOL)
    rows = tokens(source)
    print(f"SmolLM2-135M-Instruct, loss {loss(load(source), rows):.4f}")
    for name, scheme in SCHEMES.items():
        tool.convert(source, "ours", f"{scheme.words} --no-search")
        compress(source, tool.fresh("theirs"), scheme)
        folders = [tool.folder / "ours", tool.folder / "theirs"]
        counts = [sum(x.endswith(".weight_scale") for x in tensors(each)) for each in folders]
        ours, theirs = (loss(load(folder), rows) for folder in folders)
        print(
            f"  {name}: loss {ours:.4f} against {theirs:.4f}, weights {counts},",
            f"one step off: {differences(*map(tensors, folders))}",
        )
        require(abs(ours / theirs - 1) <= 0.01 and counts[0] == counts[1], f"{name} falls short")
        require(torch.equal(tokens(folders[0]), rows), "the tokenizer was not carried over")
        check_decoding(tool, folders[1])
    for name, scheme in ONLY_DECODED.items():
        compress(source, tool.fresh("theirs"), scheme)
        check_decoding(tool, tool.folder / "theirs")
        print(f"  {name}: decoded")


def in_blocks(weight: torch.Tensor) -> torch.Tensor:
    """The values after transformers' formula for block fp8, in NumPy."""
    blocks = weight.numpy().reshape(-1, 128, weight.shape[1] // 128, 128)
    factor = np.float32(448) / np.abs(blocks).max((1, 3), keepdims=True)
    codes = np.clip(blocks * factor, -448, 448).astype(ml_dtypes.float8_e4m3fn)
    return torch.from_numpy(codes.astype(np.float32) * (1 / factor)).reshape(weight.shape)


def block_fp8(tool: Tool) -> None:
    source = download("google/flan-t5-small")
    rows, peer = tokens(source), load(source)
    print(f"flan-t5-small, loss {loss(peer, rows):.4f}")
    linears = [x for x in peer.modules() if type(x) is torch.nn.Linear and x is not peer.lm_head]
    linears = [x for x in linears if not any(dim % 128 for dim in x.weight.shape)]
    for linear in linears:
        linear.weight.data = in_blocks(linear.weight.data)
    out, report, _ = tool.convert(source, "ours", "--to=fp8-block")
    model = load(out)
    ours, theirs = loss(model, rows), loss(peer, rows)
    counts = [len(report["converted"]), len(linears)]
    print(f"  fp8-block: loss {ours:.4f} against {theirs:.4f}, weights {counts}")
    require(abs(ours / theirs - 1) <= 0.01 and counts[0] == counts[1], "fp8-block falls short")
    decoded, loaded = tensors(tool.convert(out, "decoded", "--to=f32")[0]), model.state_dict()
    require(all(torch.equal(x, loaded[name]) for name, x in decoded.items()), "other values")
