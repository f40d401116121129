"""Checks `restride reorder` on large files: its values, its time beside a plain copy of the same
file, and its memory apart from mapped files.

Usage: large_files.py RESTRIDE FOLDER GIB...
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

MOST_MIB = 256
MOST_TIMES_A_COPY = 5
"""The disk and the page cache set both times, so this holds for files of any size."""
COLUMNS = 1 << 14
ROWS_IN_A_GIB = 1 << 14
CAST, TRANSPOSE = "--ddt=f32", "--dtag=ba"


@dataclass
class Cost:
    seconds: float
    mib: float
    """The most memory in use that was not a file's."""


def write_source(path: Path, rows: int) -> None:
    """The element at (row, column) is 7 * row + column."""
    array = open_memmap(path, "w+", np.int32, (rows, COLUMNS))
    for first in range(0, rows, 1024):
        array[first : first + 1024] = np.arange(first, first + 1024)[:, None] * 7
        array[first : first + 1024] += np.arange(COLUMNS, dtype=np.int32)
    array.flush()


def copy_seconds(src: Path, dst: Path) -> float:
    """Reads and writes every byte, which a clone would not, and waits for the disk."""
    start = time.monotonic()
    with src.open("rb") as reader, dst.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 1 << 20)
        writer.flush()
        os.fsync(writer.fileno())
    seconds = time.monotonic() - start
    dst.unlink()
    return seconds


def reorder(restride: str, src: Path, dst: Path, option: str) -> Cost:
    start, most_kib = time.monotonic(), 0
    process = subprocess.Popen([restride, "reorder", src, dst, option])
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        kib = sum(map(int, re.findall(r"(?:RssAnon|VmPTE):\s*(\d+)", status)))
        most_kib = max(most_kib, kib)
        time.sleep(0.005)
    if process.returncode != 0:
        sys.exit(f"restride ended with status {process.returncode}")
    return Cost(time.monotonic() - start, most_kib / 1024)


def has_right_values(path: Path, rows: int, option: str) -> bool:
    result, rng = np.load(path, mmap_mode="r"), np.random.default_rng(0)
    row, column = rng.integers(0, rows, 2000), rng.integers(0, COLUMNS, 2000)
    actual = result[column, row] if option == TRANSPOSE else result[row, column]
    return np.array_equal(actual, 7 * row + column)


def failures(restride: str, folder: Path, gib: int) -> list[str]:
    src, dst, rows = folder / "in.npy", folder / "out.npy", gib * ROWS_IN_A_GIB
    write_source(src, rows)
    found = []
    for option in CAST, TRANSPOSE:
        plain_seconds = copy_seconds(src, dst)
        cost = reorder(restride, src, dst, option)
        name, ratio = f"{gib} GiB {option}", cost.seconds / plain_seconds
        print(
            f"{name}: {cost.seconds / gib:.2f} s a GiB, {ratio:.2f} times a copy's,"
            f" {cost.mib:.0f} MiB",
            flush=True,
        )
        if not has_right_values(dst, rows, option):
            found.append(f"{name} has wrong values")
        if ratio > MOST_TIMES_A_COPY:
            found.append(f"{name} took over {MOST_TIMES_A_COPY} times as long as a copy")
        if not 0 < cost.mib < MOST_MIB:
            found.append(f"{name} used {cost.mib:.0f} MiB, which is not between 0 and {MOST_MIB}")
        dst.unlink()
    return found


def main() -> None:
    restride, parent, *sizes = sys.argv[1:]
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        found = [line for gib in sizes for line in failures(restride, Path(folder), int(gib))]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
