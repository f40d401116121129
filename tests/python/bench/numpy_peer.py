"""NumPy, whose copies are cut into a slice for each thread."""

import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np

from .formula import Array
from .problem import TYPES, Problem, Tensor, WrongOutput
from .timing import microseconds_on_cpu

THREADS = os.cpu_count() or 1
LEAST_SHARED = 1 << 18
POOL = ThreadPoolExecutor(THREADS)
PERIOD = 101
"""A prime, so that no stride is likely to match it."""
SAMPLE = 100_000


def varied(tensor: Tensor, least: int) -> Array:
    """The tensor's array, filled with the whole numbers from `least` on, again and again."""
    name = TYPES[tensor.type]
    array = np.empty(tensor.shape, getattr(ml_dtypes, name, None) or name)
    pattern = np.arange(least, least + PERIOD).astype(array.dtype).view(np.uint8)
    flat = array.reshape(-1).view(np.uint8)
    whole, rest = divmod(len(flat), len(pattern))
    rows = flat[: len(flat) - rest].reshape(whole, len(pattern))
    [*POOL.map(lambda part: np.copyto(part, pattern), np.array_split(rows, THREADS))]
    flat[len(flat) - rest :] = pattern[:rest]
    return array


def logical(array: Array, tensor: Tensor) -> Array:
    """A view with the dims in their logical order."""
    return array.transpose(np.argsort(tensor.order))


def check(problem: Problem, srcs: list[Array], dst: Array) -> None:
    """Compares a sample of each source with the destination, without the views that were timed."""
    rng, axis, start = np.random.default_rng(0), problem.axis or 0, 0
    for array, src in zip(srcs, problem.srcs, strict=True):
        index = [rng.integers(0, size, SAMPLE // len(srcs) + 1) for size in src.dims]
        expected = array[tuple(index[dim] for dim in src.order)].astype(dst.dtype)
        index[axis] += start
        start += src.dims[axis]
        if not np.array_equal(dst[tuple(index[dim] for dim in problem.dst.order)], expected):
            raise WrongOutput(f"NumPy's output is wrong for {problem}")


def is_plain(problem: Problem) -> bool:
    """Whether it only permutes, casts and joins."""
    has_blocks = any(x.blocks or x.type[1:] == "4" for x in [*problem.srcs, problem.dst])
    computes = problem.parameters or problem.sum or problem.activation or problem.quantize
    return not (computes or has_blocks)


def slices(dst: Array, srcs: list[Array], axis: int) -> list[tuple[Array, ...]]:
    """A destination and a source for each of the copies that the threads share."""
    copies: list[tuple[Array, ...]] = []
    windows = np.split(dst, np.cumsum([src.shape[axis] for src in srcs])[:-1], axis)
    outermost_first = sorted(range(dst.ndim), key=lambda dim: -dst.strides[dim])
    for pair in zip(windows, srcs, strict=True):
        cut = max(outermost_first, key=lambda dim: min(pair[0].shape[dim], 4 * THREADS))
        count = THREADS if pair[0].size >= LEAST_SHARED else 1
        copies += zip(*(np.array_split(x, count, cut) for x in pair), strict=True)
    return copies


def copy_slices(copies: list[tuple[Array, ...]]) -> None:
    each = POOL.map if len(copies) > 1 else map
    [*each(lambda pair: np.copyto(pair[0], pair[1], casting="unsafe"), copies)]


def copy_in_threads(dst: Array, srcs: list[Array], axis: int) -> Array:
    copy_slices(slices(dst, srcs, axis))
    return dst


def microseconds(case: str) -> float | None:
    """None unless the case only permutes, casts and joins."""
    problem = Problem.parse(case)
    tensors = [*problem.srcs, problem.dst]
    if not is_plain(problem):
        return None
    src_arrays, dst_array = [varied(src, 0) for src in problem.srcs], varied(problem.dst, 20)
    *srcs, dst = map(logical, [*src_arrays, dst_array], tensors)
    copies = slices(dst, srcs, problem.axis or 0)
    result = microseconds_on_cpu(lambda: copy_slices(copies))
    check(problem, src_arrays, dst_array)
    return result
