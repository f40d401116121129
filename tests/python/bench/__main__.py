"""Runs the cases on restride's engines and on the peers, prints a summary, and draws the charts."""

import argparse
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

from .charts import Rows, chart


def measure(restride: str, file: Path, engines: list[str], log: Path) -> Rows:
    """The peers' fractions are of the first engine's copy. `log` always has the rows so far."""
    rows: Rows = {}
    copies = {}
    for engine in engines:
        words = ["bench", "--mode=P", "--json", f"--{file.suffix[1:]}", f"--batch={file}"]
        output = subprocess.check_output([restride, *words, f"--engine={engine}"], text=True)
        for line in map(json.loads, output.splitlines()):
            rows.setdefault(line["name"], {})[engine] = line["fraction"]
            if engine == engines[0]:
                copies[line["name"]] = (line["case"], line["copy_us"])
    log.write_text(json.dumps(rows, indent=1))
    if not find_spec("torch"):
        print("PyTorch is not installed, so there are no peers", file=sys.stderr)
        return rows
    from .gpu_peers import times

    for name, (case, copy_us) in copies.items():
        try:
            rows[name].update((peer, copy_us / time_us) for peer, time_us in times(case))
            log.write_text(json.dumps(rows, indent=1))
        except KeyboardInterrupt:
            print(f"the peers were stopped at {name}", file=sys.stderr)
            break
        except Exception as error:
            print(f"a peer failed on {name}: {error!r:.300}", file=sys.stderr)
    return rows


def summarize(title: str, rows: Rows, engines: list[str], peers: list[str]) -> None:
    print(f"{title}: geometric mean (worst)")
    for name in engines + peers:
        own = [row[name] for row in rows.values() if name in row]
        print(f"  {name}: {geometric_mean(own):.3f} ({min(own):.3f}) on {len(own)} cases")
    for case, row in rows.items():
        best = max((row.get(peer, 0) for peer in peers), default=0)
        if best > row[engines[0]] + 0.03:
            print(f"  {case} has {row[engines[0]]:.3f}, and a peer {best:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--restride", default="restride", help="the command")
    parser.add_argument("--engines", default="cuda,opencl,vulkan")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the charts")
    parser.add_argument("files", type=Path, nargs="+", help="named *.reorder or *.concat")
    args = parser.parse_args()
    engines = args.engines.split(",")
    for file in args.files:
        stem = f"{engines[0]}-{file.name.replace('.', '-')}"
        rows = measure(args.restride, file, engines, args.out / f"{stem}.json")
        names = dict.fromkeys(name for row in rows.values() for name in row)
        peers = [name for name in names if name not in engines]
        summarize(file.name, rows, engines, peers)
        (args.out / f"{stem}.svg").write_text(chart(file.name, rows, engines, peers))


main()
