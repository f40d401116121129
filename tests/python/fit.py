"""Fits the weights of the GPU cost model to timed tilings, starting from those in its source."""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SOURCE = Path(__file__).parents[2] / "crates/restride-gpu/src/schedule/weights.rs"
WEIGHT = re.compile(r"^    (\w+) = ([\d.]+),$", re.MULTILINE)
NOISE = 0.02
"""About how much two timings of one tiling differ."""
TIE = 0.008
"""Costs this close count as a toss-up."""


def read(files: list[Path], names: list[str]) -> list[tuple[Floats, Floats]]:
    """Each case's terms and fractions. Hopeless tilings say nothing about the good ones."""
    cases = defaultdict(list)
    for file in files:
        for line in map(json.loads, file.read_text().splitlines()):
            if line["terms"]:
                terms = dict(line["terms"])
                cases[file, line["name"]].append([*(terms[x] for x in names), line["fraction"]])
    tables = [np.array(rows) for rows in cases.values()]
    kept = [table[table[:, -1] > 0.35 * table[:, -1].max()] for table in tables]
    return [(table[:, :-1], table[:, -1]) for table in kept]


def gradient(weights: Floats, terms: Floats, fractions: Floats) -> Floats:
    """That of the error in the fast tilings' times, plus the time lost by the model's pick."""
    costs, relative = terms @ weights, fractions / fractions.max()
    shares = relative**4 / (relative**4).sum()
    errors = costs - 1 / fractions
    errors -= shares @ errors
    slopes = shares * errors / np.hypot(errors, NOISE)
    picks = np.exp((costs.min() - costs) / TIE)
    picks /= picks.sum()
    lost = -np.log(relative)
    lost += 8 * np.minimum(lost, 0.25) ** 2
    slopes -= slopes.sum() * shares + 1.5 * picks * (lost - picks @ lost) / TIE
    return np.asarray(slopes @ terms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="what `sweep --terms-of` printed")
    parser.add_argument("--stiffness", type=float, default=4e-4, help="the pull of the old weights")
    args = parser.parse_args()
    source = SOURCE.read_text()
    old = {name: float(weight) for name, weight in WEIGHT.findall(source)}
    cases, start = read(args.files, [*old]), np.array([*old.values()])
    # Each weight changes by a factor, so that none turns negative.
    logs = np.zeros(len(start))
    for _ in range(1500):
        weights = start * np.exp(logs)
        slope = np.mean([gradient(weights, *case) for case in cases], axis=0)
        logs -= 5 * (slope * weights + 2 * args.stiffness * logs)
    for label, values in (("before", start), ("after", weights)):
        picked = [
            fractions[np.argmin(terms @ values)] / fractions.max() for terms, fractions in cases
        ]
        print(f"{label}: the picks reach {np.exp(np.log(picked).mean()):.3f} of the best")
    new = {
        x: np.format_float_positional(w, 2, False, False, "0")
        for x, w in zip(old, weights, strict=True)
    }
    SOURCE.write_text(WEIGHT.sub(lambda found: f"    {found[1]} = {new[found[1]]},", source))


main()
