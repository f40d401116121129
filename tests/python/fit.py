"""Fits the weights of the GPU cost model to timed tilings, and writes them into its source.

The result depends only on the timings and the priors in `tests/timings`, and on the model's terms.
"""

import argparse
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "crates/restride-gpu/src/schedule/weights.rs"
PRIORS = ROOT / "tests/timings/priors.json"
WEIGHT = re.compile(r"^    (\w+) = ([\d.]+),$", re.MULTILINE)
NOISE = 0.02
"""About how much two timings of one tiling differ."""
TIE = 0.008
"""Costs this close count as a toss-up."""
STIFFNESS = 0.01
"""How strongly the priors pull. With less, the picks are no better on cases that were held out."""
HOPELESS = 0.35
"""A tiling below this share of its case's best speed says nothing about the good ones."""
STEPS = 600


@dataclass
class Case:
    terms: Floats
    """A row for each tiling, with its amount of each term."""
    speeds: Floats
    """Each tiling's speed, as a fraction of a copy's."""


def read(files: list[Path], names: list[str]) -> list[Case]:
    cases = []
    for line in (line for file in files for line in file.read_text().splitlines()):
        if tilings := json.loads(line)["tilings"]:
            terms = np.array([[tiling["terms"][name] for name in names] for tiling in tilings])
            speeds = np.array([tiling["fraction"] for tiling in tilings])
            kept = speeds > HOPELESS * speeds.max()
            cases.append(Case(terms[kept], speeds[kept]))
    return cases


def gradient(weights: Floats, case: Case) -> Floats:
    """The gradient of the error in the fast tilings' times, plus the time that the pick loses."""
    costs, relative = case.terms @ weights, case.speeds / case.speeds.max()
    shares = relative**4 / (relative**4).sum()
    errors = costs - 1 / case.speeds
    errors -= shares @ errors
    slopes = shares * errors / np.hypot(errors, NOISE)
    picks = np.exp((costs.min() - costs) / TIE)
    picks /= picks.sum()
    lost = -np.log(relative)
    lost += 8 * np.minimum(lost, 0.25) ** 2
    slopes -= slopes.sum() * shares + 1.5 * picks * (lost - picks @ lost) / TIE
    return np.asarray(slopes @ case.terms)


def fit(cases: list[Case], priors: Floats) -> Floats:
    # Each weight is its prior times a factor, so that none turns negative.
    logs = np.zeros(len(priors))
    for _ in range(STEPS):
        weights = priors * np.exp(logs)
        slope = np.mean([gradient(weights, case) for case in cases], axis=0)
        logs -= 5 * (slope * weights + 2 * STIFFNESS * logs)
    return priors * np.exp(logs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="what `sweep --terms` printed")
    source, priors = SOURCE.read_text(), json.loads(PRIORS.read_text())
    names = [name for name, _ in WEIGHT.findall(source)]
    if missing := set(names) - set(priors):
        parser.error(f"{PRIORS} needs a first guess for {', '.join(sorted(missing))}")
    cases = read(parser.parse_args().files, names)
    weights = fit(cases, np.array([priors[name] for name in names]))
    picked = [case.speeds[np.argmin(case.terms @ weights)] / case.speeds.max() for case in cases]
    print(f"in {len(cases)} cases, the picks reach {np.exp(np.log(picked).mean()):.3f} of the best")
    text = {
        name: np.format_float_positional(weight, 3, False, False, "0")
        for name, weight in zip(names, weights, strict=True)
    }
    SOURCE.write_text(WEIGHT.sub(lambda found: f"    {found[1]} = {text[found[1]]},", source))


main()
