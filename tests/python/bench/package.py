"""Times the Python package on the CPU beside NumPy and PyTorch, with the same number of threads.

Usage: python -m bench.package CASE_FILE...

It takes the cases that only permute, cast and join. Each is timed with a new result, and into an
array that exists. NumPy's copy is cut into a slice for each thread.
"""

import math
import os
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

import restride

from .formula import Array
from .numpy_peer import THREADS, check, copy_in_threads, is_plain, logical, varied
from .problem import TYPES, Problem

Ways = dict[str, Callable[[], Any]]


def seconds(ways: Ways) -> dict[str, float]:
    """The best of four runs of each, in turns. A way that takes long gets only two."""
    best = dict.fromkeys(ways, math.inf)
    for turn in range(4):
        for name in [name for name in ways if turn < 2 or best[name] < 0.2]:
            start = time.perf_counter()
            result = ways[name]()
            best[name] = min(best[name], time.perf_counter() - start)
            del result
    return best


def as_tensor(array: Array) -> Any:
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def ways(problem: Problem, srcs: list[Array], dst: Array) -> dict[str, Ways]:
    """Each library's way with a new result and into `dst`. The arrays have the dims of `dst`."""
    axis = problem.dst.order.index(problem.axis or 0)
    tensors, out = [as_tensor(src) for src in srcs], as_tensor(dst)
    dtype = getattr(torch, TYPES[problem.dst.type])

    def ours(xs: list[Any], into: Any) -> Any:
        if len(xs) > 1:
            return restride.concat(xs, axis, problem.dst.type, out=into)
        if into is None:
            return restride.contiguous(xs[0], problem.dst.type)
        return restride.copy(into, xs[0])

    def theirs(into: Any) -> Any:
        if len(tensors) > 1:
            # A new result of `cat` may have the order of its inputs, so it is given one.
            return torch.cat(tensors, axis, out=into)
        return into.copy_(tensors[0])

    return {
        "new": {
            "restride on NumPy": lambda: ours(srcs, None),
            "NumPy": lambda: copy_in_threads(np.empty_like(dst), srcs, axis),
            "restride on PyTorch": lambda: ours(tensors, None),
            "PyTorch": lambda: theirs(torch.empty(dst.shape, dtype=dtype)),
        },
        "into": {
            "NumPy": lambda: copy_in_threads(dst, srcs, axis),
            "PyTorch": lambda: theirs(out),
            "restride on PyTorch": lambda: ours(tensors, out),
            "restride on NumPy": lambda: ours(srcs, dst),
        },
    }


def leads(problem: Problem) -> dict[str, float]:
    """How many times as fast as each peer restride is, on that peer's own arrays."""
    arrays, dst = [varied(src, 0) for src in problem.srcs], varied(problem.dst, 20)
    pairs = zip(arrays, problem.srcs, strict=True)
    srcs = [logical(array, src).transpose(problem.dst.order) for array, src in pairs]
    all_ways, found = ways(problem, srcs, dst), {}
    all_ways["into"]["restride on NumPy"]()
    check(problem, arrays, dst)
    for kind, own in all_ways.items():
        times = seconds(own)
        for peer in "NumPy", "PyTorch":
            found[f"{peer} {kind}"] = times[peer] / times[f"restride on {peer}"]
    return found


def tiny_calls() -> None:
    array = np.ones((4, 4), np.float32)
    for name, x in ("NumPy", array), ("PyTorch", torch.from_numpy(array)):
        names = {"restride": restride, "x": x.T, "out": x + 1, "both": [x, x]}
        for call in "contiguous(x)", "copy(out, x)", "concat(both)":
            best = min(timeit.repeat(f"restride.{call}", number=20_000, globals=names))
            print(f"{call} on {name}: {best / 20_000 * 1e6:.2f} us")


def main() -> None:
    os.environ["RAYON_NUM_THREADS"] = str(THREADS)
    torch.set_num_threads(THREADS)
    tiny_calls()
    lines = [line for file in sys.argv[1:] for line in Path(file).read_text().splitlines()]
    rows = []
    for line in (line for line in lines if line.startswith("--")):
        if is_plain(problem := Problem.parse(line)):
            rows.append(leads(problem))
            figures = ", ".join(f"{name} {lead:.2f}" for name, lead in rows[-1].items())
            print(line.split('"')[1], figures, flush=True)
    for name in rows[0]:
        own = [row[name] for row in rows]
        print(f"lead over {name}: geometric mean {geometric_mean(own):.2f}, least {min(own):.2f}")


if __name__ == "__main__":
    main()
