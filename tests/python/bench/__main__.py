"""Runs the cases on restride's engines and on the peers, prints a summary, and draws the charts."""

import argparse
import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from .charts import Rows, chart
from .crew import Crew
from .problem import Unsupported

SMALL_PAGES = "in small pages"


def lines(*words: str, before: Callable[[], object] | None = None) -> list[Any]:
    output = subprocess.check_output(words, text=True, preexec_fn=before)
    return [*map(json.loads, output.splitlines())]


def refuse_huge_pages() -> None:
    """Linux then gives this process and its children only small pages."""
    set_thp_disable = 41
    if ctypes.CDLL(None).prctl(set_thp_disable, 1, 0, 0, 0) != 0:
        raise OSError("the system keeps its huge pages")


def in_small_pages(args: argparse.Namespace, file: Path, case: str) -> float:
    """The microseconds of a case on buffers as a `Vec` or a slice of an array may have them."""
    words = ["bench", "--mode=P", "--json", f"--{file.suffix[1:]}", f"--engine={args.engines}"]
    # Two elements are the least that keeps those of 4 bits in their bytes.
    words += ["--offsets=2:2", *case.split()]
    (line,) = lines(str(args.programs / "restride"), *words, before=refuse_huge_pages)
    return float(line["time_us"])


def note_if_above_limit(line: dict[str, Any], engine: str) -> None:
    if line["above_limit"]:
        fraction = line["copy_us"] / line["time_us"]
        print(f"{line['name']} is above the limit on {engine}, at {fraction:.2f} of copy speed")


def measure_cpu(args: argparse.Namespace, file: Path, crew: Crew | None) -> Rows:
    rows: Rows = {}
    dnnl = [f"--dnnl={args.dnnl}"] if args.dnnl else []
    has_numpy = find_spec("numpy") and find_spec("ml_dtypes")
    for line in lines(str(args.programs / "peers"), f"--engine={args.engines}", *dnnl, str(file)):
        times = {args.engines: line["time_us"], **line["peers"]}
        if sys.platform == "linux":
            times[SMALL_PAGES] = in_small_pages(args, file, line["case"])
        if has_numpy:
            from .numpy_peer import microseconds

            with suppress(Unsupported):
                times["NumPy"] = microseconds(line["case"])
        if crew:
            times.update(*crew.times([line["case"]]))
        note_if_above_limit(line, args.engines)
        rows[line["name"]] = {name: line["copy_us"] / us for name, us in times.items() if us}
    return rows


def measure_gpus(args: argparse.Namespace, file: Path, crew: Crew | None) -> Rows:
    """The peers' fractions are of the first engine's copy."""
    rows: Rows = {}
    firsts: dict[str, Any] = {}
    for engine in args.engines.split(","):
        words = ["bench", "--mode=P", "--json", f"--{file.suffix[1:]}", f"--batch={file}"]
        for line in lines(str(args.programs / "restride"), *words, f"--engine={engine}"):
            if line["status"] != "passed":
                sys.exit(f"{line['name']} is {line['status']} on {engine}: {line['reason']}")
            rows.setdefault(line["name"], {})[engine] = line["copy_us"] / line["time_us"]
            firsts.setdefault(line["name"], line)
            note_if_above_limit(line, engine)
    if crew:
        each = crew.times([line["case"] for line in firsts.values()])
        for (name, line), times in zip(firsts.items(), each, strict=True):
            rows[name].update((peer, line["copy_us"] / us) for peer, us in times.items())
    return rows


def peers_in(rows: Rows, engines: list[str]) -> list[str]:
    names = dict.fromkeys(name for row in rows.values() for name in row)
    return [name for name in names if name not in engines]


def summarize(title: str, rows: Rows, engines: list[str]) -> None:
    peers = peers_in(rows, engines)
    print(f"{title}: geometric mean (worst)")
    for name in engines + peers:
        own = [row[name] for row in rows.values() if name in row]
        print(f"  {name}: {geometric_mean(own):.3f} ({min(own):.3f}) on {len(own)} cases")
    for peer in peers:
        # A few cases on which a peer is very slow raise the mean, but not the median.
        leads = [row[engines[0]] / row[peer] for row in rows.values() if peer in row]
        print(
            f"  {engines[0]}'s lead over {peer}: geometric mean {geometric_mean(leads):.2f},"
            f" median {median(leads):.2f}, least {min(leads):.2f}"
        )
    for case, row in rows.items():
        best = max((row.get(peer, 0) for peer in peers), default=0)
        if best > row[engines[0]] + 0.03 or 0.95 * best > row[engines[0]]:
            print(f"  {case} has {row[engines[0]]:.3f}, and a peer {best:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=Path.cwd(), help="their folder")
    parser.add_argument("--engines", default="cuda,opencl,vulkan", help="GPU engines, or cpu")
    parser.add_argument("--dnnl", default=os.getenv("RESTRIDE_DNNL"), help="oneDNN's library")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the charts")
    parser.add_argument("files", type=Path, nargs="+", help="named *.reorder or *.concat")
    args = parser.parse_args()
    engines = args.engines.split(",")
    on_cpu = engines[0].startswith("cpu")
    engines += [SMALL_PAGES] if on_cpu and sys.platform == "linux" else []
    crew = Crew(on_cpu) if find_spec("torch") else None
    of_models: Rows = {}
    for file in args.files:
        rows = (measure_cpu if on_cpu else measure_gpus)(args, file, crew)
        summarize(file.name, rows, engines)
        if file.stem == "models":
            of_models.update(rows)
        stem = f"{engines[0]}-{file.name}".replace(".", "-").replace(":", "-")
        (args.out / f"{stem}.json").write_text(json.dumps(rows, indent=1))
        drawing = chart(file.name, rows, engines, peers_in(rows, engines))
        (args.out / f"{stem}.svg").write_text(drawing)
    if of_models:
        summarize("all cases from models", of_models, engines)
    if crew:
        print(crew.tiny_calls())


if __name__ == "__main__":
    main()
