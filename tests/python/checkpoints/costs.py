"""The time and the memory of a conversion."""

import json
import multiprocessing
import re
import resource
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import save_file

from .common import SCHEMES, Tool, compress, require, tensors
from .models import SMOL, download

RUNS = 3
MIB = 1 << 20


def seconds(tool: Tool, source: Path, words: str) -> float:
    return median(tool.convert(source, "ours", words)[2] for _ in range(RUNS))


def speed(tool: Tool) -> None:
    """Both run in a new process each time, from folder to folder."""
    source, spawn = download(SMOL), multiprocessing.get_context("spawn")
    print("Seconds for SmolLM2-135M-Instruct")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for name, scheme in SCHEMES.items():
            # The two take turns, since the first runs after the peer's are the slowest.
            words = [scheme.words + " --no-search", scheme.words]
            turns = [[tool.convert(source, "ours", x)[2] for x in words] for _ in range(2 * RUNS)]
            plain, ours = map(median, zip(*turns, strict=True))
            each = (
                pool.submit(compress, source, tool.fresh("theirs"), scheme) for _ in range(RUNS)
            )
            theirs = median(run.result() for run in each)
            print(f"  {name}: {ours:.2f}, or {plain:.2f} with no search, against {theirs:.2f}")
            require(ours <= 3 * plain and ours < theirs, f"{name} takes too long")


def generate(folder: Path) -> None:
    """A model of 2.8 GB in shards."""
    folder.mkdir()
    shapes = {"gate_proj": (8192, 2048), "up_proj": (8192, 2048), "down_proj": (2048, 8192)}
    weights = {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    weight_map: dict[str, str] = {}
    for layer in range(28):
        shard = {f"model.layers.{layer}.mlp.{name}.weight": x for name, x in weights.items()}
        save_file(shard, folder / f"{layer}.safetensors")
        weight_map |= dict.fromkeys(shard, f"{layer}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text('{"model_type": "llama"}')


def generate_experts(folder: Path) -> None:
    """A layer of Llama 4, whose four experts' gates and up layers are one tensor of 4 GiB."""
    folder.mkdir()
    rows = torch.randn(64, 32768).bfloat16()
    weights = {
        "gate_up_proj": rows.repeat(4, 256, 1),
        "down_proj": rows[:, :16384].repeat(4, 256, 1),
    }
    named = {f"model.layers.0.feed_forward.experts.{name}": x for name, x in weights.items()}
    save_file(named, folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "llama4_text"}')


def peak(command: list[str], limit: int) -> int:
    """Runs with a hard limit on all memory but mapped files, and samples how much it takes."""

    def confine() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

    process, most = subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=confine), 0
    while process.poll() is None:
        found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        most = max(most, 1024 * int(found[1]) if found else 0)
        time.sleep(0.001)
    require(process.returncode == 0, f"{command} failed within {limit // MIB} MiB")
    return most


def memory(tool: Tool) -> None:
    generate(tool.fresh("generated"))
    for name, source in [(SMOL, download(SMOL)), ("generated", tool.folder / "generated")]:
        limit = 2 * max(tensor.nbytes for tensor in tensors(source).values()) + 256 * MIB
        peaks = []
        for words in [x.words for x in SCHEMES.values()] + ["--to=fp8-block --group-size=64"]:
            peaks.append(peak(tool.command(source, tool.fresh("ours"), words), limit))
            back = tool.command(tool.folder / "ours", tool.fresh("decoded"), "--to=bf16")
            peaks.append(peak(back, limit))
        print(f"{name}: at most {max(peaks) // MIB} MiB, with a limit of {limit // MIB}")
    generate_experts(tool.fresh("generated"))
    for words in ["--to=nvfp4", "--to=int4-asym", "--to=fp8"]:
        most = peak(tool.command(tool.folder / "generated", tool.fresh("ours"), words), 1024 * MIB)
        back = tool.command(tool.folder / "ours", tool.fresh("decoded"), "--to=bf16")
        most = max(most, peak(back, 1024 * MIB))
        print(f"Experts in one tensor of 4 GiB, {words} and back: at most {most // MIB} MiB")


def growth(tool: Tool) -> None:
    """The time for SmolLM2, and for a model with ten times its layers."""
    small, large = download(SMOL), tool.fresh("generated")
    large.mkdir()
    weights, config = tensors(small), json.loads((small / "config.json").read_text())
    depth = config["num_hidden_layers"]
    weight_map: dict[str, str] = {}
    for copy in range(10):
        renamed = partial(
            re.sub, r"(?<=layers\.)\d+", lambda x, by=copy * depth: str(int(x[0]) + by)
        )
        shard = {
            renamed(name) if "layers" in name else f"{name}{copy}": x for name, x in weights.items()
        }
        save_file(shard, large / f"{copy}.safetensors")
        weight_map |= dict.fromkeys(shard, f"{copy}.safetensors")
    (large / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (large / "config.json").write_text(json.dumps(config))
    for words in ["--to=nvfp4", "--to=int4-asym"]:
        once, tenfold = seconds(tool, small, words), seconds(tool, large, words)
        print(f"{words}: {once:.2f} s, and {tenfold:.2f} s at ten times the size")
        require(tenfold < 12 * once, "the time grows faster than the model")
