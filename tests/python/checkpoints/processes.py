"""Works on each model in a process of its own, since models patch globals, hang and take all
memory."""

import multiprocessing
import os
import resource
import signal
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

import torch

from .common import Failed

MOST_SECONDS = 300
MOST_BYTES = 10 << 30


@dataclass
class _Child:
    name: str
    process: Any


def _work_in_child(work: Callable[[str], Any], name: str, pipe: Any) -> None:
    signal.alarm(MOST_SECONDS)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    torch.set_num_threads(1)
    try:
        pipe.send(work(name))
    except Failed as error:
        pipe.send(error)
    except Exception as error:
        pipe.send(Failed(f"{error!r:.300}"))


def each_apart(names: Iterable[str], work: Callable[[str], Any]) -> Iterator[tuple[str, Any]]:
    """Gives each name with its result, which is a `Failed` where the work raised or died."""
    waiting, running = list(names), dict[Any, _Child]()
    while waiting or running:
        while waiting and len(running) < len(os.sched_getaffinity(0)):
            name, (results, pipe) = waiting.pop(0), multiprocessing.Pipe(duplex=False)
            fork = multiprocessing.get_context("fork")
            running[results] = _Child(
                name, fork.Process(None, _work_in_child, name, (work, name, pipe))
            )
            running[results].process.start()
            pipe.close()
        ready: list[Any] = wait(list(running))
        for results in ready:
            child = running.pop(results)
            try:
                result = results.recv()
            except EOFError:
                result = Failed("its process died")
            child.process.join()
            yield child.name, result
