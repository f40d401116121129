"""Every architecture of transformers that builds at a tiny size runs right, or is refused."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import torch

from . import tiny
from .common import Failed, Tool, require
from .processes import each_apart
from .trials import Original, Outcome, Status

SCHEMES = ["int8", "fp8", "int4", "bf16", "fp8-block"]
# Without the first layer, the configuration has to name every kind of linear layer.
BLOCK_TRIALS = ["--to=fp8-block", "--to=fp8-block --exclude=0"]
HOOK_TRIALS = ["--to=int4", "--to=int8 --exclude=0", "--to=fp8", "--to=mxfp4"]
LEAST_ARCHITECTURES = 150
LEAST_SHARE_THAT_RUNS = 0.85


@dataclass
class Findings:
    """What became of one architecture."""

    has_linear_layers: bool
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # The list of restride's table that it belongs in.
    list_name: str = "RUN_DECODED"


def examine(tool: Tool, source: Path) -> Findings:
    original = Original(tool, source)
    findings = Findings(original.has_linear_layers())
    outcomes = findings.outcomes
    for scheme in SCHEMES:
        outcomes[f"--to={scheme}"] = original.trial(f"--to={scheme}")

    def runs_from_codes(trials: list[str], usual: Outcome) -> bool:
        """If restride leaves the model so, each of these trials counts. Otherwise they advise."""
        if usual.status in (Status.REFUSED, Status.OTHER_LOADER):
            return False
        results = []
        for words in trials:
            if usual.is_decoded_on_load or words not in outcomes:
                result = original.trial(words, from_codes=True)
            else:
                result = outcomes[words]
            if not usual.is_decoded_on_load:
                outcomes[words] = result
            if result.status == Status.WRONG:
                return False
            results.append(result.status)
        return Status.RUNS in results

    blocks = runs_from_codes(BLOCK_TRIALS, outcomes["--to=fp8-block"])
    if blocks or not outcomes["--to=int8"].is_decoded_on_load:
        hooked = runs_from_codes(HOOK_TRIALS, outcomes["--to=int8"])
        if blocks:
            findings.list_name = "RUN_FROM_CODES" if hooked else "RUN_FROM_BLOCK_CODES"
    return findings


def tiny_models(tool: Tool) -> dict[str, Path]:
    """The folders of all architectures that build, which are kept for the next check."""
    root = tool.folder / "tiny"
    if not root.exists():
        classes = tiny.classes()
        # Each process would otherwise import what all models need, which takes seconds.
        tiny.build(classes["llama"], torch.float32)

        def save(name: str) -> None:
            tiny.build(classes[name], torch.float32).save_pretrained(root / name)

        failed = [name for name, result in each_apart(list(classes), save) if result is not None]
        print(f"{len(classes) - len(failed)} of {len(classes)} architectures build at a tiny size")
    return {path.parent.name: path.parent for path in sorted(root.glob("*/model.safetensors"))}


def listed_types() -> dict[str, set[str]]:
    """The lists of architectures in restride's table."""
    path = "crates/restride-formats/src/checkpoint/loaders/architectures.rs"
    constants = (Path(__file__).parents[3] / path).read_text().split(" const ")[1:]
    return {text.split(":")[0]: set(text.split('"')[1].split()) for text in constants}


def check(tool: Tool) -> None:
    models, lists = tiny_models(tool), listed_types()
    # The first trial imports the quantizers, so that the later processes start with them.
    examine(tool, models["llama"])

    def work(name: str) -> Findings:
        with tempfile.TemporaryDirectory(dir=tool.folder) as folder:
            return examine(Tool(tool.binary, Path(folder)), models[name])

    all_findings: dict[str, Findings] = {}
    for name, findings in each_apart(list(models), work):
        if isinstance(findings, Failed):
            print(f"{name}: left out, since the original does not load and run: {findings}")
            continue
        all_findings[name] = findings
        for words, outcome in findings.outcomes.items():
            if outcome.status != Status.RUNS and findings.has_linear_layers:
                print(f"{name} {words} {outcome.status.value}: {outcome.note.splitlines()[0]}")
        runs = findings.outcomes["--to=int8"].status in (Status.RUNS, Status.ROUNDING)
        if runs and name not in lists[findings.list_name]:
            print(f"{name} belongs in {findings.list_name}")
    summarize(all_findings)


def summarize(all_findings: dict[str, Findings]) -> None:
    linear = [findings for findings in all_findings.values() if findings.has_linear_layers]
    print(f"{len(all_findings)} architectures, of which {len(linear)} have linear layers")
    shares = {}
    for scheme in SCHEMES:
        counts = Counter(findings.outcomes[f"--to={scheme}"].status for findings in linear)
        shares[scheme] = (counts[Status.RUNS] + counts[Status.ROUNDING]) / len(linear)
        each = ", ".join(f"{counts[status]} {status.name.lower()}" for status in Status)
        print(f"  {scheme}: {shares[scheme]:.1%} run ({each})")
    wrong = [
        f"{name} {words}: {outcome.note}"
        for name, findings in all_findings.items()
        for words, outcome in findings.outcomes.items()
        if outcome.status == Status.WRONG
    ]
    require(not wrong, "\n".join(wrong))
    require(len(all_findings) >= LEAST_ARCHITECTURES, "too few architectures")
    # Blocks of 128x128 fit few models, at any size.
    del shares["fp8-block"]
    require(min(shares.values()) >= LEAST_SHARE_THAT_RUNS, "too few run")
