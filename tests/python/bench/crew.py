"""Processes that compile the frameworks' cases side by side, and then time them one by one."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier, Lock

from .problem import Unsupported, WrongOutput

MOST_WORKERS = 6
"""Each holds a case's tensors and temporaries on the GPU, up to 11 GiB."""
PATIENCE_SECONDS = 60

barrier: Barrier
turn: Lock


def join(shared_barrier: Barrier, shared_turn: Lock) -> None:
    global barrier, turn
    barrier, turn = shared_barrier, shared_turn
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    signal.signal(signal.SIGALRM, give_up)
    from . import frameworks  # noqa: F401, since it takes long


def give_up(*_: object) -> None:
    raise TimeoutError(f"it compiled for {PATIENCE_SECONDS} seconds")


def work(case: str | None) -> dict[str, float]:
    from .frameworks import prepare

    timers = {}
    try:
        signal.alarm(PATIENCE_SECONDS)
        for name, timer in prepare(case) if case else []:
            timers[name] = timer
    except WrongOutput:
        raise
    except Unsupported:
        pass
    except Exception as error:
        print(f"after {[*timers]}, a peer failed on {case:.120}: {error!r:.300}", file=sys.stderr)
    finally:
        # The other workers wait here, even if this one has failed.
        signal.alarm(0)
        barrier.wait()
    with turn:
        return {name: timer() for name, timer in timers.items()}


def tiny_calls() -> str:
    from . import frameworks

    return frameworks.tiny_calls()


class Crew:
    def __init__(self, on_cpu: bool) -> None:
        if on_cpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        context = multiprocessing.get_context("spawn")
        # On the CPU, even a worker that waits would take threads from the one that is timed.
        self.size = 1 if on_cpu else min(MOST_WORKERS, os.cpu_count() or 1)
        self.pool = context.Pool(self.size, join, (context.Barrier(self.size), context.Lock()))
        # Nothing is timed while they start.
        self.pool.map(work, [None] * self.size, 1)

    def times(self, cases: list[str]) -> Iterator[dict[str, float]]:
        """Each peer's microseconds on each case."""
        for first in range(0, len(cases), self.size):
            own = cases[first : first + self.size]
            yield from self.pool.map(work, [*own, *[None] * (self.size - len(own))], 1)[: len(own)]

    def tiny_calls(self) -> str:
        return self.pool.apply(tiny_calls)
