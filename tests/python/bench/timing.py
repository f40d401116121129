"""Times a peer on the CPU, as the program `peers` does."""

import statistics
import time
from collections.abc import Callable


def microseconds_on_cpu(call: Callable[[], object]) -> float:
    """The median of five batches of about 20 ms. A call of over 0.1 s gets the better of two."""

    def batch(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            call()
        return (time.perf_counter() - start) * 1e6 / runs

    first = batch(1)
    runs = min(max(int(2e4 / first), 1), 1000)
    warm = batch(runs)
    return min(first, warm) if warm > 1e5 else statistics.median(batch(runs) for _ in range(5))
