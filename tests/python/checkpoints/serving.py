"""What the report says of vLLM is true: whether it loads the weights that were meant."""

import json
import math
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from . import served, tiny
from .common import Failed, Tensors, Tool, architecture, load, relative_error, require, tensors
from .models import SMOL, download, loss, tokens
from .processes import each_apart
from .sweep import listed_types, tiny_models
from .trials import Call, Original, Outcome, Status, is_four_bit

SMALL_MODEL = "qwen2_vl"
# transformers saves the first three with a weight for each expert, unless it is told not to.
WITH_EXPERTS = ["mixtral", "qwen3_moe", "deepseek_v3", "llama4_text", "gpt_oss"]
SCHEMES = ["int8", "fp8", "fp8-block", "int4", "int4-asym", "mxfp4", "mxfp8", "nvfp4"]
# Choices that break up a fused layer, or that only one of the loaders takes.
OTHER_TRIALS = [
    "--to=fp8 --exclude=k_proj --exclude=kv_a_proj_with_mqa",
    "--to=fp8-block --exclude=layers.0",
    "--to=int4 --include=o_proj --include=lm_head",
    "--to=int4 --exclude=layers.1",
    "--to=fp8 --group-size=32",
    "--to=int8 --group-size=32",
    "--to=int4 --group-size=16",
    "--to=fp8-block --group-size=64",
    "--to=int4-asym --mix=o_proj=int8 --mix=layers.0.self_attn=fp8",
    "--to=int4 --mix=self_attn=fp8",
    "--to=nvfp4 --mix=layers.1=int4",
    "--to=fp8 --mix=down_proj=mxfp4",
]
# The first has the scales that vLLM merges, and the second needs each layer to be named.
SWEEP_TRIALS = ["--to=nvfp4", "--to=fp8 --exclude=0"]
MOST_PERPLEXITY_CHANGE = 0.02


class Served:
    """A model before its conversion, as vLLM holds it."""

    def __init__(self, tool: Tool, folder: Path, same: Path | None = None) -> None:
        """`same` has the same weights, in files that vLLM is sure to take."""
        self.tool, self.folder = tool, folder
        self.weights = served.weights(served.serve(same or folder))

    def trial(self, words: str) -> Outcome:
        out = self.tool.fresh("served")
        command = self.tool.command(self.folder, out, words)
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            status = Status.REFUSED if done.returncode == 2 else Status.WRONG
            return Outcome(status, done.stderr.split(": ", 2)[-1].strip())
        verdict = next(x for x in json.loads(done.stdout)["loaders"] if x["name"] == "vLLM")
        try:
            model = served.serve(out)
            methods = served.methods(model)
            require(methods, "no layer is quantized")
            most = 0.25 if is_four_bit(words) else 0.06
            served.check_weights(served.weights(model), self.weights, most)
        except Exception as error:
            status = Status.WRONG if verdict["takes_it"] else Status.OTHER_LOADER
            return Outcome(status, f"{error!r:.300}")
        if not verdict["takes_it"]:
            return Outcome(Status.WRONG, "it loads, although the report says that it does not")
        return Outcome(Status.RUNS, ", ".join(sorted(methods)))


def _in_both_loaders(tool: Tool, source: Path, call: Call, same: Path | None = None) -> list[str]:
    """Prints what becomes of a model in each scheme, and gives the failures."""
    original = Original(tool, source, call)
    names = " ".join(name for name, _ in original.model.named_parameters())
    # A pattern that matches nothing is an error.
    trials = [f"--to={scheme}" for scheme in SCHEMES] + [
        " ".join(x for x in words.split() if "clude=" not in x or x.split("=")[1] in names)
        for words in OTHER_TRIALS
    ]
    # transformers goes first, since vLLM patches its classes to build its own models from them.
    outcomes = {f"{words} in transformers": original.trial(words) for words in trials}
    in_vllm = Served(tool, source, same)
    outcomes |= {f"{words} in vLLM": in_vllm.trial(words) for words in trials}
    lines, failures = [], []
    for trial, outcome in sorted(outcomes.items()):
        line = f"{trial} {outcome.status.value}: {outcome.note.splitlines()[0]:.200}"
        lines.append(f"  {line}")
        if outcome.status == Status.WRONG:
            failures.append(f"{architecture(source)} {line}")
    for words in trials[: len(SCHEMES)]:
        statuses = {outcomes[f"{words} in {loader}"].status for loader in ("transformers", "vLLM")}
        is_needed = "gpt_oss" not in source.name or words == "--to=mxfp4"
        if is_needed and not statuses & {Status.RUNS, Status.ROUNDING} and "block" not in words:
            failures.append(f"{source.name} has no loader with {words}")
    print(f"{architecture(source)} ({source.name:.20})", *lines, sep="\n")
    return failures


def _on_text(folder: Path) -> Call:
    """A trained model gets real text, since on other tokens its output is noise."""
    words = tokens(folder)[:1, :64]

    @torch.no_grad()
    def call(model: Any) -> torch.Tensor:
        model.generate(words, max_new_tokens=2)
        # Logits may all move by the same amount, which changes nothing.
        return model(words).logits.float().log_softmax(-1)

    return call  # type: ignore[no-any-return]


def _under_transformers_names(fused: Tensors, model: Any) -> Tensors:
    """Cuts the weights of vLLM's Llama into those of transformers' own."""
    parts = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
    own: Tensors = model.state_dict()
    weights: Tensors = {}
    for name in filter(lambda name: name.endswith(".weight"), fused):
        weight, layer = fused[name], name.split(".")[-2]
        names = [name.replace(layer, part) for part in parts.get(layer, [layer])]
        weights |= dict(zip(names, weight.split([len(own[x]) for x in names]), strict=True))
    return weights


def _check_nvfp4_perplexity(tool: Tool, source: Path) -> None:
    rows, (out, _, _) = tokens(source), tool.convert(source, "nvfp4", "--to=nvfp4")
    # transformers loads its models first, since vLLM patches its classes.
    merged, in_transformers = load(source).float(), math.exp(loss(load(out), rows))
    weights = _under_transformers_names(served.weights(served.serve(out)), merged)
    missing = merged.load_state_dict(weights, strict=False).missing_keys
    require(set(missing) <= {"lm_head.weight"}, f"vLLM lacks {missing}")
    in_vllm = math.exp(loss(merged, rows))
    print(f"Perplexity in nvfp4: {in_vllm:.2f} in vLLM, {in_transformers:.2f} in transformers")
    require(abs(in_vllm / in_transformers - 1) <= MOST_PERPLEXITY_CHANGE, "vLLM's scales differ")


def require_all(names: list[str], work: Callable[[Tool, str], list[str]], tool: Tool) -> None:
    """Has `work` give the failures of each name, in a process and a folder of its own."""

    def in_own_folder(name: str) -> list[str]:
        with tempfile.TemporaryDirectory(dir=tool.folder) as folder:
            return work(Tool(tool.binary, Path(folder)), name)

    served.import_vllm()
    failures: list[str] = []
    for name, result in each_apart(names, in_own_folder):
        failures += [f"{name}: {result}"] if isinstance(result, Failed) else result
    require(not failures, "\n".join(failures))


def both_loaders(tool: Tool) -> None:
    """A real model and a small random one with a tower, in every scheme."""
    real = download(SMOL)

    def work(own: Tool, name: str) -> list[str]:
        if name == SMOL:
            return _in_both_loaders(own, real, _on_text(real))
        if name == SMALL_MODEL:
            tiny.build(tiny.classes()[name], torch.bfloat16).save_pretrained(own.fresh(name))
            return _in_both_loaders(own, own.folder / name, tiny.call)
        _check_nvfp4_perplexity(own, real)
        return []

    require_all([SMOL, SMALL_MODEL, "perplexity"], work, tool)


def experts(tool: Tool) -> None:
    """Small random models with experts, in each form that their files have, and in every scheme."""

    def work(own: Tool, name: str) -> list[str]:
        model_type, _, form = name.partition(" ")
        model = tiny.build(tiny.classes()[model_type], torch.bfloat16)
        usual, source = own.fresh(model_type), own.fresh(name)
        model.save_pretrained(usual)
        if form:
            model.save_pretrained(source, save_original_format=False)
            require(any(x.endswith("experts.down_proj") for x in tensors(source)), "none is merged")
        _check_way_back(own, source)
        return _in_both_loaders(own, source, tiny.call, usual)

    require_all(WITH_EXPERTS + [f"{name} merged" for name in WITH_EXPERTS[:3]], work, tool)


def _check_way_back(tool: Tool, source: Path) -> None:
    """A quantized model that is decoded again loads as the original does."""
    quantized = tool.convert(source, "quantized", "--to=mxfp4")[0]
    weights = load(tool.convert(quantized, "decoded", "--to=bf16")[0]).state_dict()
    for name, weight in load(source).named_parameters():
        require(relative_error(weights[name], weight) < 0.2, f"{name} came back as another")


def sweep(tool: Tool) -> None:
    """Each architecture of the sweep that vLLM has a model for, and loads at a tiny size."""
    served.import_vllm()
    from vllm.model_executor.models import ModelRegistry

    known, listed = ModelRegistry.get_supported_archs(), listed_types()["SERVED_BY_VLLM"]
    models = {name: x for name, x in tiny_models(tool).items() if architecture(x) in known}

    def work(name: str) -> dict[str, Outcome]:
        with tempfile.TemporaryDirectory(dir=tool.folder) as folder:
            original = Served(Tool(tool.binary, Path(folder)), models[name])
            return {words: original.trial(words) for words in SWEEP_TRIALS}

    serving = set()
    for name, outcomes in each_apart(models, work):
        if isinstance(outcomes, Failed):
            print(f"{name}: left out, since vLLM does not load the original: {outcomes!s:.100}")
            continue
        for words, outcome in outcomes.items():
            if outcome.status != Status.RUNS:
                print(f"{name} {words} {outcome.status.value}: {outcome.note.splitlines()[0]}")
        statuses = {outcome.status for outcome in outcomes.values()}
        if Status.RUNS in statuses and Status.WRONG not in statuses:
            serving.add(name)
    print(f"vLLM loads the weights that were meant in {len(serving)} architectures")
    if serving - listed:
        print("These belong in SERVED_BY_VLLM:", *sorted(serving - listed))
    require(listed <= serving, f"SERVED_BY_VLLM is wrong about {sorted(listed - serving)}")
