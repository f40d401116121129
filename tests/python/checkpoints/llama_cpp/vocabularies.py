"""Tokenizers that are rebuilt from the vocabularies among llama.cpp's own tests."""

import json
from pathlib import Path
from typing import Any

import gguf
import transformers
from sentencepiece import sentencepiece_model_pb2 as proto
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from .programs import home

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# The patterns of the models' own tokenizer.json. That of GPT-2 is built into the library.
PATTERNS = {"llama-bpe": _WORDS + r"\p{N}{1,3}" + _REST, "qwen2": _WORDS + r"\p{N}" + _REST}


def _fields(name: str) -> dict[str, Any]:
    fields = gguf.GGUFReader(home() / f"source/models/ggml-vocab-{name}.gguf").fields
    prefix = "tokenizer.ggml."
    return {k.removeprefix(prefix): x.contents() for k, x in fields.items() if k.startswith(prefix)}


def byte_level(name: str, folder: Path) -> int:
    """Saves a tokenizer.json with its configuration, and gives the count of its tokens."""
    fields = _fields(name)
    kinds = list(zip(fields["tokens"], fields["token_type"], strict=True))
    ids = {text: at for at, (text, _) in enumerate(kinds) if not text.startswith("[PAD")}
    merges = [tuple(merge.split(" ")) for merge in fields["merges"]]
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=name == "llama-bpe"))
    steps = [pre_tokenizers.Split(Regex(PATTERNS[name]), "isolated")] if name in PATTERNS else []
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, last])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([text for text, kind in kinds if kind == gguf.TokenType.CONTROL])
    bos, eos = (fields["tokens"][fields[f"{end}_token_id"]] for end in ("bos", "eos"))
    tokenizer.post_processor = processors.ByteLevel()
    if name == "llama-bpe":
        template = processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, ids[bos])])
        tokenizer.post_processor = processors.Sequence([tokenizer.post_processor, template])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": bos, "eos_token": eos}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return len(kinds)


def with_more_tokens(folder: Path) -> int:
    """Adds tokens to a tokenizer.json as a fine-tuned model would, and gives the new count."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), "Größe"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return int(tokenizer.get_vocab_size())


def sentencepiece(folder: Path, *, adds_space: bool = True) -> int:
    """Saves Llama 2's tokenizer.model, and gives the count of its tokens."""
    fields, model = _fields("llama-spm"), proto.ModelProto()
    for text, score, kind in zip(
        fields["tokens"], fields["scores"], fields["token_type"], strict=True
    ):
        model.pieces.add(piece=text, score=score, type=kind)
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = proto.TrainerSpec.BPE, True
    model.normalizer_spec.add_dummy_prefix = adds_space
    model.normalizer_spec.remove_extra_whitespaces = False
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    return len(model.pieces)


def sentencepiece_as_json(folder: Path) -> int:
    """The same tokenizer as transformers saves it, with no tokenizer.model."""
    count = sentencepiece(folder)
    transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True).save_pretrained(folder)
    (folder / "tokenizer.model").unlink()
    return count
