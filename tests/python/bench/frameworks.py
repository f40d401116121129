"""PyTorch eager and `torch.compile`, and on a GPU also JAX."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from . import formula
from .formula import Array
from .problem import TYPES, Problem, WrongOutput
from .quantize import quantized
from .timing import microseconds_on_cpu

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SAMPLE = 100_000
torch.set_num_threads(os.cpu_count() or 1)

Call = Callable[[], Array]
Peer = tuple[Callable[[Problem, list[Array], dict[str, Array]], Call], Callable[[Array], object]]


class Torch:
    def cast(self, x: Array, type: str) -> Array:
        return x.to(getattr(torch, TYPES[type]))

    def permute(self, x: Array, axes: list[int]) -> Array:
        return x.permute(axes)

    def pad(self, x: Array, ends: list[int]) -> Array:
        return torch.nn.functional.pad(x, [n for end in reversed(ends) for n in (0, end)])

    def concat(self, parts: list[Array], axis: int) -> Array:
        return torch.cat(parts, axis)

    def function(self, name: str) -> Callable[[Array], Array]:
        functions: dict[str, Callable[[Array], Array]] = {
            "gelu_erf": torch.nn.functional.gelu,
            "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
            "log": torch.log,
            "swish": torch.nn.functional.silu,
            "tanh": torch.tanh,
        }
        return functions[name]


def varied(shape: tuple[int, ...], type: str, low: float, high: float) -> Array:
    if type[0] in "su":
        least = 0 if type != "s8" else -128
        dtype = getattr(torch, TYPES[type])
        return torch.randint(least, least + 256, shape, dtype=dtype, device=DEVICE)
    return Torch().cast(torch.empty(shape, device=DEVICE).uniform_(low, high), type)


def wait_for_torch(_: Array) -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def eager(problem: Problem, srcs: list[Array], given: dict[str, Array]) -> Call:
    if problem.quantize:
        return lambda: quantized(problem, srcs[0])[0]
    out, dst, axis = given["dst"].clone(), problem.dst, problem.axis
    if axis is None or dst.blocks:
        return lambda: out.copy_(formula.result(Torch(), problem, srcs, given))
    joined = dst.order.index(axis)
    if not problem.parameters and all(src.order == dst.order for src in problem.srcs):
        return lambda: torch.cat(srcs, joined, out=out)
    return lambda: torch.cat(
        [x.permute(dst.order) for x in formula.parts(Torch(), problem, srcs, given)],
        joined,
        out=out,
    )


def compiled(problem: Problem, srcs: list[Array], given: dict[str, Array]) -> Call:
    def function(srcs: list[Array], given: dict[str, Array]) -> list[Array]:
        if problem.quantize:
            return quantized(problem, srcs[0])
        x = Torch().cast(formula.result(Torch(), problem, srcs, given), problem.dst.type)
        if DEVICE == "cuda":
            # For a plain copy, `contiguous` would give back the source itself and copy nothing.
            return [x.clone(memory_format=torch.contiguous_format)]
        # On the CPU a new result would have fresh pages each time, which take longer than the work.
        return [given["out"].copy_(x)]

    if DEVICE != "cuda" and not problem.quantize:
        given = given | {"out": torch.empty_like(given["dst"])}

    # A user writes the tensor operations alone, so the Python around them is traced away.
    torch.compiler.reset()
    operations = make_fx(function, tracing_mode="fake")(srcs, given)
    optimized = torch.compile(operations, dynamic=False, fullgraph=True)
    return lambda: optimized(srcs, given)[0]


def jitted(problem: Problem, srcs: list[Array], given: dict[str, Array]) -> Call:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp

    class Jax:
        def cast(self, x: Array, type: str) -> Array:
            return x.astype(getattr(jnp, TYPES[type]))

        def permute(self, x: Array, axes: list[int]) -> Array:
            return x.transpose(axes)

        def pad(self, x: Array, ends: list[int]) -> Array:
            return jnp.pad(x, [(0, end) for end in ends])

        def concat(self, parts: list[Array], axis: int) -> Array:
            return jnp.concatenate(parts, axis)

        def function(self, name: str) -> Callable[[Array], Array]:
            functions: dict[str, Callable[[Array], Array]] = {
                "gelu_erf": partial(jax.nn.gelu, approximate=False),
                "gelu_tanh": jax.nn.gelu,
                "log": jnp.log,
                "swish": jax.nn.silu,
                "tanh": jnp.tanh,
            }
            return lambda x: functions[name](x.astype(jnp.float32))

    def function(srcs: list[Array], given: dict[str, Array]) -> Array:
        return Jax().cast(formula.result(Jax(), problem, srcs, given), problem.dst.type)

    arguments, optimized = jax.tree.map(jnp.from_dlpack, (srcs, given)), jax.jit(function)
    return lambda: optimized(*arguments)


def microseconds(call: Call, wait: Callable[[Array], object], runs: int = 20) -> float:
    """The median of five batches, after a warm-up."""

    def batch(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            last = call()
        wait(last)
        return (time.perf_counter() - start) * 1e6 / runs

    batch(3)
    return statistics.median(batch(runs) for _ in range(5))


def inputs(problem: Problem) -> dict[str, Array]:
    given = {"dst": varied(problem.dst.shape, problem.dst.type, -8, 8)}
    for name, parameter in problem.parameters.items():
        if parameter.value is None:
            given[name] = varied(parameter.shape, parameter.type, 0.5, 2)
    return given


def sample(problem: Problem, result: Array) -> Array:
    """Some of a result's bytes, or of its values if they come from an activation."""
    stored = torch.from_dlpack(result).flatten()
    stored = stored if problem.activation else stored.view(torch.uint8)
    return stored[:: len(stored) // SAMPLE | 1].to(torch.float32, copy=True)


def agree(problem: Problem, first: Array, second: Array) -> bool:
    # Each library has its own formula for an activation, and near 0 their last bits all differ.
    if problem.activation:
        return bool(torch.allclose(first, second, rtol=0.01, atol=1e-4))
    return bool((first != second).float().mean() <= 0.01)


def prepare(case: str) -> Iterator[tuple[str, Callable[[], float]]]:
    """Each peer's timer. They must agree, but for the few values that they round differently."""
    if DEVICE == "cuda":
        torch.cuda.empty_cache()
    problem = Problem.parse(case)
    is_positive = problem.activation and problem.activation.name in ("log", "pow")
    srcs = [varied(src.shape, src.type, 0.01 if is_positive else -8, 8) for src in problem.srcs]
    given = {} if problem.quantize else inputs(problem)
    peers: dict[str, Peer] = {"PyTorch": (eager, wait_for_torch)}
    # JAX would take f64 for f32.
    suits_jax = not problem.quantize and problem.dst.type != "f64"
    if DEVICE == "cuda" and find_spec("jax") and suits_jax:
        peers["JAX"] = (jitted, lambda x: x.block_until_ready())
    peers["torch.compile"] = (compiled, wait_for_torch)
    samples: list[Array] = []
    for name, (build, wait) in peers.items():
        call = build(problem, srcs, given)
        samples.append(sample(problem, call()))
        if not agree(problem, samples[0], samples[-1]):
            raise WrongOutput(f"{name} and PyTorch disagree on {case}")
        on_gpu = partial(microseconds, call, wait)
        yield name, on_gpu if DEVICE == "cuda" else partial(microseconds_on_cpu, call)


def tiny_calls() -> str:
    """The calls that `latency` times on restride."""
    src, dst, both = (torch.rand(8, width, device=DEVICE) for width in (8, 8, 16))
    transposed = src.T
    copy = microseconds(lambda: dst.copy_(transposed), wait_for_torch, 512)
    cat = microseconds(lambda: torch.cat([src, src], 1, out=both), wait_for_torch, 512)
    return f"PyTorch takes {copy:.2f} us for a tiny copy_ and {cat:.2f} us for a tiny cat"
