"""The part of benchdnn's syntax that the benchmark's cases use."""

import re
from dataclasses import dataclass
from math import prod

TYPES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8_e4m3": "float8_e4m3fn",
    "s32": "int32",
    "s16": "int16",
    "u16": "uint16",
    "s8": "int8",
    "u8": "uint8",
    "s4": "uint8",
    "u4": "uint8",
}
ACTIVATIONS = ("gelu_erf", "gelu_tanh", "log", "pow", "swish", "tanh")
OPTIONS = {"sdt", "ddt", "stag", "dtag", "axis", "quantize"} | {
    f"attr-{name}" for name in ("scales", "zero-points", "post-ops")
}


class Unsupported(Exception):
    """The peers in Python have no way to write this case."""


class WrongOutput(Exception):
    """A peer did not compute its case, so its time means nothing."""


@dataclass(frozen=True)
class Tensor:
    dims: tuple[int, ...]
    type: str
    order: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...]
    """The inner blocks as (dim, size), outermost first."""

    @staticmethod
    def parse(dims: tuple[int, ...], type: str, tag: str) -> "Tensor":
        order = tuple(ord(letter) - ord("a") for letter in tag[: len(dims)].lower())
        blocks = re.findall(r"(\d+)([a-z])", tag)
        return Tensor(dims, type, order, tuple((ord(x) - ord("a"), int(n)) for n, x in blocks))

    def block(self, dim: int) -> int:
        return prod(size for own, size in self.blocks if own == dim)

    @property
    def padded(self) -> tuple[int, ...]:
        return tuple(size + -size % self.block(dim) for dim, size in enumerate(self.dims))

    @property
    def digits(self) -> list[tuple[int, int]]:
        """The dim and the size of each axis of the array that holds it."""
        return [(dim, self.padded[dim] // self.block(dim)) for dim in self.order] + [*self.blocks]

    @property
    def is_an_array(self) -> bool:
        """Whether the libraries have its type, and its rows have whole bytes."""
        return self.type in TYPES and (self.type[1:] != "4" or self.digits[-1][1] % 2 == 0)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the array, in which 4-bit elements go in pairs."""
        *outer, last = (size for _, size in self.digits)
        return (*outer, last // 2 if self.type in ("s4", "u4") else last)


@dataclass(frozen=True)
class Parameter:
    """Scales or zero points: one value, or one for each group of indices."""

    value: float | None
    groups: tuple[int, ...]
    shape: tuple[int, ...]
    type: str

    @staticmethod
    def parse(words: list[str], dims: tuple[int, ...], type: str) -> "Parameter":
        if words[0] == "common":
            return Parameter(float(words[1]), (), (), type)
        if words[0] == "per_tensor":
            last = tuple(map(int, words[2].split("x")))
            groups = (1,) * (len(dims) - len(last)) + last
        else:
            varies = int(words[0].removeprefix("per_dim_"))
            groups = tuple(1 if dim == varies else size for dim, size in enumerate(dims))
        shape = tuple(size // group for size, group in zip(dims, groups, strict=True))
        return Parameter(None, groups, shape, words[1] if len(words) > 1 else type)


@dataclass(frozen=True)
class Activation:
    """An elementwise post-op."""

    name: str
    alpha: float = 0
    beta: float = 0


@dataclass(frozen=True)
class Problem:
    srcs: list[Tensor]
    dst: Tensor
    axis: int | None
    parameters: dict[str, Parameter]
    """By names such as `scales src`, `zero-points src` and `scales msrc1`."""
    sum: float | None
    activation: Activation | None
    quantize: list[str]
    """The choices of `--quantize`, with which the destination's parameters are found."""

    @staticmethod
    def parse(case: str) -> "Problem":
        *words, shapes = case.split()
        options = dict(word[2:].split("=") for word in words if "=" in word)
        parts = [tuple(map(int, part.split("x"))) for part in shapes.split("_n")[0].split(":")]
        is_a_batch = len(parts) > 1 and "axis" not in options
        if is_a_batch or set(options) - OPTIONS:
            raise Unsupported(case)
        axis = int(options["axis"]) if len(parts) > 1 else None
        dims = tuple(
            sum(x) if dim == axis else x[0] for dim, x in enumerate(zip(*parts, strict=True))
        )
        plain = "abcdefghijkl"[: len(dims)]
        tags = options.get("stag", plain).split(":") * len(parts)
        srcs = [Tensor.parse(x, options.get("sdt", "f32"), tags[at]) for at, x in enumerate(parts)]
        dst = Tensor.parse(dims, options.get("ddt", "f32"), options.get("dtag", plain))
        parameters = {}
        for kind, type in (("scales", "f32"), ("zero-points", "s32")):
            for text in filter(None, options.get(f"attr-{kind}", "").split("+")):
                owner, *rest = text.split(":")
                parameters[f"{kind} {owner}"] = Parameter.parse(rest, dims, type)
        post_op, *numbers = options.get("attr-post-ops", "").split(":")
        choices = [*filter(None, options.get("quantize", "").split("+"))]
        is_transposed = dst.order != tuple(sorted(dst.order))
        if (
            post_op not in ("", "sum", *ACTIVATIONS)
            or not all(x.is_an_array for x in (srcs if choices else [*srcs, dst]))
            or (choices and is_transposed)
        ):
            raise Unsupported(case)
        scale_of_sum = float(numbers[0]) if post_op == "sum" else None
        activation = Activation(post_op, *map(float, numbers)) if post_op in ACTIVATIONS else None
        return Problem(srcs, dst, axis, parameters, scale_of_sum, activation, choices)
