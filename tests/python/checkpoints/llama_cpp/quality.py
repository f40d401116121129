"""A real model chats in each type, and is as close to the original as llama.cpp's own file is."""

import inspect
import re
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np

from ..common import Tool, require
from ..models import SMOL, download
from ..quality import importance_matrices
from .programs import THREADS, llama, our_file, tensors, their_file, their_quantized

SEARCHED = ["Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"]
# 20 chunks have 10,240 tokens.
CHUNKS = ["-c", "512", "-b", "512", "--chunks", "20", "-t", THREADS]
MOST_EXCESS = 0.05


def _warnings(file: Path) -> set[str]:
    """Has a model answer a question through its template, and gives what llama.cpp warns of."""
    question = ["--jinja", "-st", "-p", "What is the capital of France?", "-n", "16", "--temp", "0"]
    done = llama("completion", "-m", file, "-c", "256", "--log-prefix", *question)
    require("Paris" in done.stdout, f"it answers {done.stdout!r}")
    return set(re.findall(r"^(?:[\d.]+ )?[WE] (.*)", done.stderr, re.MULTILINE))


def _errors(original: Path, quantized: Path) -> dict[str, float]:
    """The relative error of all tensors of each K type."""
    sums: dict[str, list[float]] = {}
    meant = tensors(original)
    for name, tensor in tensors(quantized).items():
        if tensor.tensor_type.name.endswith("_K"):
            values = gguf.dequantize(meant[name].data, meant[name].tensor_type).astype(np.float64)
            change = gguf.dequantize(tensor.data, tensor.tensor_type) - values
            own = sums.setdefault(tensor.tensor_type.name, [0.0, 0.0])
            own[:] = own[0] + (change**2).sum(), own[1] + (values**2).sum()
    return {kind: (changes / values) ** 0.5 for kind, (changes, values) in sums.items()}


def _same_bytes(ours: Path, theirs: Path, kinds: list[str]) -> None:
    own, others = tensors(ours), tensors(theirs)
    for name, tensor in others.items():
        is_same = own[name].data.tobytes() == tensor.data.tobytes()
        require(is_same or tensor.tensor_type.name not in kinds, f"{name} has other bytes")


def bytes_and_errors(tool: Tool) -> None:
    source = download(SMOL)
    for kind in ["F32", "F16", "BF16"]:
        original = their_file(source, tool.folder / "original.gguf", kind)
        _same_bytes(our_file(tool, source, f"--to={kind}"), original, ["F32", kind])
        require(_warnings(tool.folder / "ours.gguf") <= _warnings(original), f"{kind} warns")
    print("F32, F16 and BF16 have llama.cpp's bytes, and chat")
    for kind in ["Q8_0", *SEARCHED]:
        theirs, ours = their_quantized(original, kind), our_file(tool, source, f"--to={kind}")
        require(_warnings(ours) <= _warnings(theirs), f"{kind} gets a warning of its own")
        our_errors = _errors(original, ours)
        for own, error in _errors(original, theirs).items():
            print(f"{own} in {kind}: a relative error of {our_errors[own]:.4f} against {error:.4f}")
            require(our_errors[own] <= error, f"{own} is worse")
        if kind in ["Q8_0", "Q4_0"]:
            _same_bytes(our_file(tool, source, f"--to={kind} --no-search"), theirs, [kind])
            print(f"{kind} has llama.cpp's bytes by the plain rule")


def divergences(tool: Tool) -> None:
    source, text, logits = download(SMOL), tool.folder / "test.txt", tool.folder / "logits.bin"
    licence = (Path(__file__).parents[4] / "LICENSE-APACHE").read_text()
    text.write_text(licence + inspect.getsource(textwrap)[:12_000] + topics["specialnames"])
    matrix = importance_matrices(tool, source)[0]
    original = their_file(source, tool.folder / "original.gguf", "F32")
    base = [*CHUNKS, "--kl-divergence-base", logits]
    llama("perplexity", "-m", original, "-f", text, *base)

    def divergence(file: Path) -> float:
        done = llama("perplexity", "-m", file, *base, "--kl-divergence")
        return float(re.findall(r"Mean\s+KLD:\s+(\S+)", done.stdout + done.stderr)[0])

    worse = []
    for kind in SEARCHED:
        for options in [[], ["--imatrix", str(matrix)]]:
            ours = divergence(our_file(tool, source, " ".join([f"--to={kind}", *options])))
            theirs = divergence(their_quantized(original, kind, *options))
            name = f"{kind}{' with a matrix' * bool(options)}"
            print(f"{name}: a KL divergence of {ours:.5f} against {theirs:.5f}")
            worse += [name] * (ours > (1 + MOST_EXCESS) * theirs)
    require(not worse, f"these are worse than llama.cpp's: {worse}")
