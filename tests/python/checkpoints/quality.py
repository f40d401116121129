"""How far each scheme takes a real model's predictions from the original's."""

import inspect
import subprocess
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoTokenizer

from .common import Tool, load, require
from .llama_cpp.programs import llama, their_file
from .models import SMOL, download

ROW_TOKENS = 512
PLAIN_ONLY = ["int8", "fp8", "mxfp8", "mxfp4"]
SEARCHED = ["int4", "int4-asym", "nvfp4"]
# For a scheme and its options, the plain scheme that it is compared with and the least gain.
GAINS = {
    ("nvfp4", "search"): ("nvfp4", 0.18),
    ("int4-asym", "search"): ("int4", 0.18),
    ("nvfp4", "matrix"): ("nvfp4", 0.35),
    ("int4-asym", "matrix"): ("int4", 0.35),
}


def test_rows(folder: Path) -> torch.Tensor:
    """Rows of a manual, of code and of a licence, none of which the matrix has seen."""
    licence = (Path(__file__).parents[3] / "LICENSE-APACHE").read_text()
    texts = {topics["specialnames"]: 4, inspect.getsource(textwrap): 2, licence: 2}
    tokenizer = AutoTokenizer.from_pretrained(folder)
    parts = [
        tokenizer(text[:20_000]).input_ids[: rows * ROW_TOKENS] for text, rows in texts.items()
    ]
    return torch.tensor([token for part in parts for token in part]).view(-1, ROW_TOKENS)


def importance_matrices(tool: Tool, source: Path) -> list[Path]:
    """What llama-imatrix writes in its two formats, for other text than the test's."""
    model = their_file(source, tool.folder / "model.gguf", "f32")
    text = tool.folder / "text.txt"
    parts = [topics["compound"], topics["string-methods"], inspect.getsource(subprocess)]
    text.write_text("\n".join(part[:6000] for part in parts))
    new, old = tool.folder / "matrix.gguf", tool.folder / "matrix.dat"
    llama("imatrix", "-m", model, "-f", text, "-o", new, "--no-ppl")
    llama("imatrix", "-m", model, "--in-file", new, "-o", old, "--output-format", "dat")
    return [new, old]


@torch.no_grad()
def predictions(folder: Path, rows: torch.Tensor) -> list[torch.Tensor]:
    model = load(folder, dtype=torch.float32)
    return [model(row[None]).logits[0].log_softmax(-1) for row in rows]


def check(tool: Tool) -> None:
    source = download(SMOL)
    rows, (matrix, old_matrix) = test_rows(source), importance_matrices(tool, source)
    original = predictions(source, rows)

    def divergence(words: str) -> float:
        # The other checks show that loaders decode to these values. In f32 nothing else adds noise.
        quantized = tool.convert(source, "quantized", words)[0]
        ours = predictions(tool.convert(quantized, "decoded", "--to=f32")[0], rows)
        pairs = zip(original, ours, strict=True)
        return sum(float((x.exp() * (x - y)).sum()) for x, y in pairs) / int(rows.numel())

    print(f"KL divergence from SmolLM2-135M-Instruct on {rows.numel()} tokens")
    for scheme in PLAIN_ONLY:
        print(f"  {scheme}: {divergence(f'--to={scheme}'):.4f}")
    ways = {"plain": "--no-search", "search": "", "matrix": f"--imatrix={matrix}"}
    found = {(x, way): divergence(f"--to={x} {ways[way]}") for x in SEARCHED for way in ways}
    for scheme in SEARCHED:
        print(f"  {scheme}:", ", ".join(f"{way} {found[scheme, way]:.4f}" for way in ways))
    for scheme in SEARCHED:
        plain, searched, weighted = (found[scheme, way] for way in ways)
        require(plain > searched > weighted, f"{scheme} does not get better")
    for (scheme, way), (against, least) in GAINS.items():
        gain = 1 - found[scheme, way] / found[against, "plain"]
        print(f"  {scheme} with the {way} is {gain:.0%} below plain {against}")
        require(gain >= least, f"{scheme} with the {way} gains too little")
    from_old = divergence(f"--to=nvfp4 --imatrix={old_matrix}")
    require(abs(from_old / found["nvfp4", "matrix"] - 1) < 0.03, "the two formats disagree")
