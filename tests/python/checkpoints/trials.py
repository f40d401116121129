"""Converts one model, and has transformers load, call and compare the result."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers.integrations import finegrained_fp8
from transformers.quantizers.base import SequentialLlama4TextExperts
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from . import tiny
from .common import Failed, Tensors, Tool, architecture, relative_error, require

# Calls a model as its users do, and gives its output.
Call = Callable[[Any], torch.Tensor]


class Status(Enum):
    RUNS = "runs"
    ROUNDING = "is off by its rounding alone"
    OTHER_LOADER = "is only for the other loader"
    REFUSED = "is refused"
    WRONG = "is wrong"


@dataclass(frozen=True)
class Outcome:
    status: Status
    note: str = ""
    is_decoded_on_load: bool = False


def is_four_bit(words: str) -> bool:
    return any(scheme in words for scheme in ("int4", "fp4"))


def load_with_misfits(folder: Path, **options: Any) -> tuple[Any, set[str]]:
    """The model, and the keys that are missing or have no place in it."""
    kind = getattr(transformers, architecture(folder))
    model, info = kind.from_pretrained(folder, output_loading_info=True, **options)
    return model.eval(), {str(key) for keys in info.values() for key in keys}


@contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """Without a GPU transformers decodes all of block fp8, so only its kernel is replaced here."""

    def linear(x: Any, codes: Any, scales: Any, block: Any, bias: Any = None, *_: Any) -> Any:
        weight = finegrained_fp8._dequantize_fp8_weight(codes, scales, block, x.dtype)
        return torch.nn.functional.linear(x, weight, bias)

    with (
        patch.object(FineGrainedFP8HfQuantizer, "validate_environment"),
        patch.object(finegrained_fp8, "fp8_linear", linear),
    ):
        yield


def _weights(model: Any) -> Tensors:
    """What the model computes with, once it has been called."""
    state: Tensors = model.state_dict()
    for name in [name for name in state if name.endswith("_scale_inv")]:
        owner = name.removesuffix("_scale_inv")
        side = state[owner].shape[-1] // state[name].shape[-1]
        scales = state[name].repeat_interleave(side, -1).repeat_interleave(side, -2)
        state[owner] = state[owner].float() * scales
    # Llama 4 has its experts in one tensor, unless they are quantized.
    for name, experts in model.named_modules():
        if isinstance(experts, SequentialLlama4TextExperts):
            halves = [torch.cat([x.gate_proj.weight, x.up_proj.weight]) for x in experts]
            state[f"{name}.gate_up_proj"] = torch.stack(halves).mT
            state[f"{name}.down_proj"] = torch.stack([x.down_proj.weight for x in experts]).mT
    return state


class Original:
    """A model before its conversion."""

    def __init__(self, tool: Tool, folder: Path, call: Call = tiny.call) -> None:
        self.tool, self.folder, self.call = tool, folder, call
        self.model, self.misfits = load_with_misfits(folder)
        self.output = self.call(self.model)

    def has_linear_layers(self) -> bool:
        """Whether its repeated layers have any. A head alone does not count."""
        linear = (x for x, module in self.model.named_modules() if type(module) is torch.nn.Linear)
        return any(part.isdigit() for name in linear for part in name.split(".")[:-1])

    def trial(self, words: str, *, from_codes: bool = False) -> Outcome:
        """`from_codes` takes back the configuration's request to decode on load."""
        out = self.tool.fresh("ours")
        command = self.tool.command(self.folder, out, words)
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            status = Status.REFUSED if done.returncode == 2 else Status.WRONG
            return Outcome(status, done.stderr.split(": ", 2)[-1].strip())
        report = json.loads(done.stdout)
        verdict = next((x for x in report["loaders"] if x["name"] == "transformers"), None)
        if from_codes:
            config = (out / "config.json").read_text()
            changed = config.replace('"dequantize": true', '"dequantize": false')
            (out / "config.json").write_text(changed)
        try:
            if verdict and not verdict["takes_it"]:
                return self._must_not_load(out, verdict["note"])
            with as_on_a_gpu():
                status, note = self._judge(out, words)
        except Exception as error:
            status, note = Status.WRONG, repr(error)[:300]
        return Outcome(status, note, bool(verdict and verdict["decodes_on_load"]))

    def _must_not_load(self, out: Path, note: str) -> Outcome:
        try:
            load_with_misfits(out)
        except ValueError as error:
            require("use vllm" in str(error).lower(), f"it fails without the cause: {error}")
            return Outcome(Status.OTHER_LOADER, note)
        raise Failed("it loads, although the report says that it does not")

    def _judge(self, out: Path, words: str) -> tuple[Status, str]:
        options = {"experts_implementation": "eager"} if "fp8-block" in words else {}
        model, misfits = load_with_misfits(out, **options)
        require(misfits <= self.misfits, f"keys do not fit: {sorted(misfits - self.misfits)[:4]}")
        if words == "--to=bf16":
            return self._judge_cast(out, model)
        error = relative_error(self.call(model), self.output)
        # A tiny model's output can stay close although a whole layer is garbage.
        weights, most = _weights(model), 0.25 if is_four_bit(words) else 0.06
        for name, weight in self.model.named_parameters():
            is_close = name in self.misfits or relative_error(weights[name], weight) < most
            require(is_close, f"{name} is not the weight that was meant")
        if error < (0.5 if is_four_bit(words) else 0.15):
            return Status.RUNS, f"{error:.3f}"
        return self._explain_by_rounding(model, weights, error)

    def _judge_cast(self, out: Path, model: Any) -> tuple[Status, str]:
        """It must be the very model that transformers makes when it casts the original."""
        change = relative_error(self.call(model), self.output)
        if json.loads((out / "config.json").read_text())["dtype"] == "float32":
            # The configuration may keep f32 only for a model that needs it.
            with suppress(RuntimeError, NotImplementedError):
                self.call(load_with_misfits(self.folder, dtype=torch.bfloat16)[0])
                raise Failed("it is loaded in f32, although it runs in bf16")
            require(change < 0.15, f"its error is {change:.3f}")
            return Status.RUNS, f"{change:.3f}"
        theirs = load_with_misfits(self.folder, dtype=torch.bfloat16)[0]
        weights = model.state_dict()
        for name, weight in theirs.named_parameters():
            is_same = name in self.misfits or torch.equal(weights[name], weight)
            require(is_same, f"{name} is not what transformers' own cast gives")
        return Status.RUNS if change < 0.15 else Status.ROUNDING, f"{change:.3f}"

    def _explain_by_rounding(
        self, model: Any, weights: Tensors, error: float
    ) -> tuple[Status, str]:
        """The original with the rounded weights must give what the loaded model does."""
        plain = load_with_misfits(self.folder, dtype=model.dtype)[0]
        plain.load_state_dict({name: weights[name] for name in plain.state_dict()})
        for module in model.modules():
            module.quantization_enabled = False  # It would round the activations too.
        rest = relative_error(self.call(model), self.call(plain))
        require(rest < 0.02, f"its error is {error:.3f}, of which {rest:.3f} is not rounding")
        return Status.ROUNDING, f"{error:.3f}"
