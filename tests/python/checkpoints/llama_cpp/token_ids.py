"""llama.cpp makes the same ids of a text as the model's own tokenizer does."""

import inspect
import json
import random
import shutil
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import transformers
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from ..common import Tool, require
from ..models import SMOL, download
from . import vocabularies
from .programs import llama, our_file

WORDS = """Größe naïve São привет мир Ελληνικά 你好，世界 こんにちは 한국어 مرحبا שלום नमस्ते
ภาษาไทย 🙂 👩‍👩‍👧 🇩🇪 ✓
3.14159 1,000,000 2027-01-02 0x7F ½ I'm they'RE ... <think> (a+b)*c"""  # noqa: RUF001


def _text() -> str:
    """1,000 lines of prose, code, numbers, emoji and several scripts."""
    rng, words = random.Random(1), WORDS.split()
    mixed = [rng.choice([" ", "  ", "\t", ""]).join(rng.choices(words, k=8)) for _ in range(300)]
    prose, code = topics["specialnames"].splitlines(), inspect.getsource(textwrap).splitlines()
    return "\n".join(prose[:350] + code[:350] + mixed)


def _of_smol(folder: Path) -> int:
    folder.mkdir()
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copyfile(download(SMOL) / name, folder / name)
    return vocabularies.with_more_tokens(folder)


MAKERS: dict[str, Callable[[Path], int]] = {
    "smollm, with added tokens": _of_smol,
    **{name: partial(vocabularies.byte_level, name) for name in ["llama-bpe", "qwen2", "gpt-2"]},
    "SentencePiece": vocabularies.sentencepiece,
    "SentencePiece with no space in front": partial(vocabularies.sentencepiece, adds_space=False),
    "SentencePiece as tokenizer.json": vocabularies.sentencepiece_as_json,
}


def _own_ids(folder: Path, text: str) -> list[int]:
    if (folder / "tokenizer.json").exists():
        return list(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids)
    return list(SentencePieceProcessor(str(folder / "tokenizer.model")).encode(text, add_bos=True))


def check(tool: Tool) -> None:
    text = tool.folder / "lines.txt"
    text.write_text(_text())
    for name, make in MAKERS.items():
        folder = tool.fresh("source")
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = transformers.LlamaConfig(vocab_size=make(folder), num_hidden_layers=1, **sizes)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
        options = ["-m", our_file(tool, folder, "--to=f16"), "-f", text, "--ids", "--no-escape"]
        ours = json.loads(llama("tokenize", *options).stdout)
        theirs = _own_ids(folder, text.read_text())
        first = next(
            (at for at, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), -5
        )
        require(
            ours == theirs, f"{name} has {ours[first:][:5]} for {theirs[first:][:5]} at {first}"
        )
        print(f"{name}: the same {len(ours)} ids")
