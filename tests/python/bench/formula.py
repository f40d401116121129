"""A problem in array operations, as a user of PyTorch or JAX writes it."""

import operator
from collections.abc import Callable
from typing import Any, Protocol

from .problem import Activation, Problem, Tensor, Unsupported

Array = Any

LIMITS = {
    "s16": (-32768, 32767),
    "s8": (-128, 127),
    "u8": (0, 255),
    "s4": (-8, 7),
    "u4": (0, 15),
    "f8_e4m3": (-448, 448),
}


class Library(Protocol):
    """The operations that the libraries spell differently."""

    def cast(self, x: Array, type: str) -> Array: ...
    def permute(self, x: Array, axes: list[int]) -> Array: ...
    def pad(self, x: Array, ends: list[int]) -> Array: ...
    def concat(self, parts: list[Array], axis: int) -> Array: ...
    def function(self, name: str) -> Callable[[Array], Array]: ...


def activated(library: Library, x: Array, activation: Activation) -> Array:
    match activation:
        case Activation("pow", 1, exponent):
            return x**exponent
        case Activation("swish", 1) | Activation(_, 0, 0):
            return library.function(activation.name)(x)
    raise Unsupported(activation)


def to_logical(library: Library, x: Array, tensor: Tensor) -> Array:
    if tensor.type in ("s4", "u4"):
        x = library.concat([x[..., None] & 15, x[..., None] >> 4], -1).reshape(*x.shape[:-1], -1)
        x = (library.cast(x, "s8") ^ 8) - 8 if tensor.type == "s4" else x
    axes = sorted(range(len(tensor.digits)), key=lambda axis: tensor.digits[axis][0])
    x = library.permute(x, axes)
    if tensor.blocks:
        x = x.reshape(tensor.padded)[tuple(slice(size) for size in tensor.dims)]
    return x


def to_physical(library: Library, x: Array, tensor: Tensor) -> Array:
    if tensor.padded != tensor.dims:
        x = library.pad(
            x, [end - size for end, size in zip(tensor.padded, tensor.dims, strict=True)]
        )
    axes = sorted(range(len(tensor.digits)), key=lambda axis: tensor.digits[axis][0])
    if tensor.blocks:
        x = x.reshape([tensor.digits[axis][1] for axis in axes])
    x = library.permute(x, [axes.index(axis) for axis in range(len(axes))])
    if tensor.type in ("s4", "u4"):
        x = x[..., 0::2] & 15 | x[..., 1::2] << 4
    return x


def convert(
    library: Library, problem: Problem, x: Array, part: int, given: dict[str, Array]
) -> Array:
    """The arithmetic on one source. A plain cast is left to the caller, who may get it for free."""
    steps = {
        "zero-points src": operator.sub,
        "scales src": operator.mul,
        f"scales msrc{part}": operator.mul,
        "scales dst": operator.truediv,
    }
    for name, step in steps.items():
        if (parameter := problem.parameters.get(name)) is None:
            continue
        x = library.cast(x, "f32")
        if parameter.value is not None:
            x = step(x, parameter.value)
        elif all(1 in pair for pair in zip(parameter.shape, parameter.groups, strict=True)):
            x = step(x, given[name])
        else:
            split = [
                n for pair in zip(parameter.shape, parameter.groups, strict=True) for n in pair
            ]
            values = given[name].reshape([n for count in parameter.shape for n in (count, 1)])
            x = step(x.reshape(split), values).reshape(x.shape)
    x = activated(library, x, problem.activation) if problem.activation else x
    to = problem.dst.type
    if to in LIMITS and (problem.parameters or to != problem.srcs[part].type):
        x = (x if to == "f8_e4m3" else x.round()).clip(*LIMITS[to])
        x = library.cast(library.cast(x, "s8"), "u8") if to in ("s4", "u4") else library.cast(x, to)
    return x


def parts(
    library: Library, problem: Problem, srcs: list[Array], given: dict[str, Array]
) -> list[Array]:
    """The converted sources, with their dims in the logical order."""
    logical = [to_logical(library, x, src) for x, src in zip(srcs, problem.srcs, strict=True)]
    return [convert(library, problem, x, at, given) for at, x in enumerate(logical)]


def result(library: Library, problem: Problem, srcs: list[Array], given: dict[str, Array]) -> Array:
    """The destination's array, maybe as a view and in another type. `given` has the old one."""
    each, dst = parts(library, problem, srcs, given), problem.dst
    if problem.axis is not None and not dst.blocks:
        each = [library.permute(x, [*dst.order]) for x in each]
        return library.concat(each, dst.order.index(problem.axis))
    x = each[0] if problem.axis is None else library.concat(each, problem.axis)
    x = to_physical(library, x, dst)
    return x if problem.sum is None else given["dst"] * problem.sum + x
