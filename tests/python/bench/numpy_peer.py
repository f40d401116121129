"""NumPy, whose copies are cut into a slice for each thread."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np

from .formula import TYPES, Array
from .problem import Problem, Tensor

THREADS = os.cpu_count() or 1
LEAST_SHARED = 1 << 18
POOL = ThreadPoolExecutor(THREADS)


def logical(tensor: Tensor) -> Array:
    """A view with the dims in their logical order, of values that are not all alike."""
    name = TYPES[tensor.type]
    array = np.empty(tensor.shape, getattr(ml_dtypes, name, None) or name)
    pattern = np.arange(100).astype(array.dtype).view(np.uint8)
    flat = array.reshape(-1).view(np.uint8)
    rows = flat[: len(flat) // len(pattern) * len(pattern)].reshape(-1, len(pattern))
    [*POOL.map(lambda part: np.copyto(part, pattern), np.array_split(rows, THREADS))]
    return array.transpose(np.argsort(tensor.order))


def microseconds(case: str) -> float | None:
    """None unless the case only permutes, casts and joins. The timing is that of `peers`."""
    problem = Problem.parse(case)
    tensors = [*problem.srcs, problem.dst]
    if problem.parameters or problem.sum or any(x.blocks or x.type[1:] == "4" for x in tensors):
        return None
    *srcs, dst = map(logical, tensors)
    axis = problem.axis or 0
    copies: list[tuple[Array, ...]] = []
    windows = np.split(dst, np.cumsum([src.shape[axis] for src in srcs])[:-1], axis)
    for pair in zip(windows, srcs, strict=True):
        cut = max(problem.dst.order, key=lambda dim: min(pair[0].shape[dim], 4 * THREADS))
        count = THREADS if pair[0].size >= LEAST_SHARED else 1
        copies += zip(*(np.array_split(x, count, cut) for x in pair), strict=True)
    each = POOL.map if len(copies) > 1 else map

    def batch(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            [*each(lambda pair: np.copyto(pair[0], pair[1], casting="unsafe"), copies)]
        return (time.perf_counter() - start) * 1e6 / runs

    first = batch(1)
    runs = min(max(int(2e4 / first), 1), 1000)
    warm = batch(runs)
    return min(first, warm) if warm > 1e5 else statistics.median(batch(runs) for _ in range(5))
