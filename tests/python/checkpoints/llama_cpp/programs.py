"""Runs llama.cpp's programs, and reads its files."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import gguf

from ..common import Tool, require

THREADS = str(len(os.sched_getaffinity(0)))
# Keys that tell people about a model, or how it was made. The last is only for pairs of texts.
DESCRIPTIVE = ("GGUF.", "general.", "quantize.", "tokenizer.ggml.add_sep_token")
NEEDED = ("general.architecture", "general.file_type", "general.quantization_version")


def home() -> Path:
    return Path(os.environ["RESTRIDE_LLAMA_CPP"])


def _run(words: list[Any]) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        words, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL
    )
    require(done.returncode == 0, f"{words} failed: {done.stderr[-1500:]}")
    return done


def llama(program: str, *words: Any) -> subprocess.CompletedProcess[str]:
    return _run([home() / f"bin/llama-{program}", *words])


def their_file(source: Path, out: Path, kind: str) -> Path:
    """What `convert_hf_to_gguf.py` makes of a model."""
    script = home() / "source/convert_hf_to_gguf.py"
    _run([sys.executable, script, source, "--outfile", out, "--outtype", kind.lower()])
    return out


def their_quantized(source: Path, kind: str, *options: Any) -> Path:
    out = source.with_name("their-quantized.gguf")
    llama("quantize", *options, source, out, kind, THREADS)
    return out


def our_file(tool: Tool, source: Path, words: str) -> Path:
    return tool.convert(source, "ours.gguf", words)[0]


def keys(path: Path) -> dict[str, Any]:
    """The type and the value of each key that is not descriptive."""
    fields = gguf.GGUFReader(path).fields.items()
    wanted = [(key, x) for key, x in fields if key in NEEDED or not key.startswith(DESCRIPTIVE)]
    return {key: (field.types, field.contents()) for key, field in wanted}


def tensors(path: Path) -> dict[str, gguf.ReaderTensor]:
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def listing(tool: Tool, path: Path) -> set[str]:
    """Each tensor's name, type and shape. The `gguf` package takes seconds to pass a vocabulary."""
    return {f"{x['name']} {x['type']} {x['shape']}" for x in tool.inspect(path)["tensors"]}
