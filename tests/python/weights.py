"""Takes real models' weights through the `restride` command, and compares with NumPy's bytes."""

import argparse
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

BLOCK = 16
PROJECTIONS = ("query", "key", "value")


def fetch(path: Path) -> None:
    """Keeps the tensors that are checked in one file, which can travel to another machine."""
    resnet, minilm = (
        load_file(hf_hub_download(model, "model.safetensors"))
        for model in ("timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2")
    )
    endings = tuple(f".{projection}.weight" for projection in PROJECTIONS)
    kept = {name: tensor for name, tensor in resnet.items() if tensor.ndim == 4}
    kept |= {name: tensor for name, tensor in minilm.items() if name.endswith(endings)}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(kept, path)


def blocked(weight: NDArray[Any]) -> NDArray[Any]:
    """OIhw16i16o, with zeros for padding."""
    padded = np.pad(weight, [(0, -size % BLOCK) for size in weight.shape[:2]] + [(0, 0)] * 2)
    outputs, inputs, height, width = padded.shape
    split = padded.reshape(outputs // BLOCK, BLOCK, inputs // BLOCK, BLOCK, height, width)
    return split.transpose(0, 2, 4, 5, 3, 1)


@dataclass
class Check:
    restride: Path
    engine: str
    weights: Path
    tensors: dict[str, NDArray[Any]]

    def expect(self, expected: NDArray[Any], output: Path, *words: object) -> None:
        subprocess.run([self.restride, *map(str, words), f"--engine={self.engine}"], check=True)
        actual = np.load(output)
        same_form = (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if not same_form or actual.tobytes() != expected.tobytes():
            raise SystemExit(f"{self.engine} differs from NumPy in {words}")

    def convolution(self, name: str) -> None:
        halves = self.tensors[name].astype(ml_dtypes.bfloat16)
        dims = "x".join(map(str, halves.shape))
        with tempfile.TemporaryDirectory() as folder:
            there, back = Path(folder, "there.npy"), Path(folder, "back.npy")
            words = ("reorder", f"{self.weights}:{name}", there, "--ddt=bf16", "--dtag=OIhw16i16o")
            self.expect(blocked(halves.view(np.uint16)), there, *words)
            source = ("--sdt=bf16", "--stag=OIhw16i16o", f"--dims={dims}")
            target = ("--ddt=f32", "--dtag=oihw")
            self.expect(halves.astype(np.float32), back, "reorder", there, back, *source, *target)

    def attention(self, query: str) -> None:
        names = [query.replace("query", projection) for projection in PROJECTIONS]
        expected = np.concatenate([self.tensors[name] for name in names])
        with tempfile.TemporaryDirectory() as folder:
            fused = Path(folder, "fused.npy")
            inputs = (f"{self.weights}:{name}" for name in names)
            self.expect(expected, fused, "concat", *inputs, "-o", fused, "--axis=0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("restride", type=Path, help="the binary")
    parser.add_argument("weights", type=Path, help="a safetensors file, downloaded if missing")
    parser.add_argument("engines", nargs="+")
    args = parser.parse_args()
    if not args.weights.exists():
        fetch(args.weights)
    tensors = load_file(args.weights)
    convolutions = [name for name, tensor in tensors.items() if tensor.ndim == 4]
    queries = [name for name in tensors if "query" in name]
    if not convolutions or not queries:
        raise SystemExit(f"{args.weights} lacks the models' tensors; remove it to fetch them")
    for engine in args.engines:
        check = Check(args.restride.resolve(), engine, args.weights, tensors)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check.convolution, convolutions))
            list(pool.map(check.attention, queries))
        print(f"{engine}: {len(convolutions)} convolutions and {len(queries)} concats match NumPy")


if __name__ == "__main__":
    main()
