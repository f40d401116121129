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
Picks = NDArray[np.intp]
"""For each case, the number of a tiling."""

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "crates/restride-gpu/src/schedule/weights.rs"
PRIORS = ROOT / "tests/timings/priors.json"
WEIGHT = re.compile(r"^    (\w+) = \[([\d.]+), ([\d.]+)\],$", re.MULTILINE)
NOISE = 0.02
"""About how much two timings of one tiling differ."""
TIE = 0.01
"""Costs that differ by this share count as a toss-up."""
FIRST_STIFFNESS = 0.01
"""How strongly the priors pull the first weights. The easy cases, which are most, need them."""
REVIEWING_STIFFNESS = 0.0005
"""The same for the weights of a review. With less, cases that were held out gain nothing."""
HARD_COST = 1.35
"""A case is reviewed if its first pick costs more by the weights of a review, as in `review.rs`."""
SLOW = 0.88
"""A review's weights are fitted to the cases whose first pick is below this share of a copy."""
HOPELESS = 0.25
"""A tiling below this share of its case's best speed says nothing about the good ones."""
STEPS = 400


@dataclass
class Timings:
    """Each array is indexed by the case, and then by the tiling."""

    terms: Floats
    """The amount of each term."""
    speeds: Floats
    """The speed, as a fraction of a copy's."""
    exists: NDArray[np.bool_]
    """False where a case has fewer tilings than the longest."""

    def relative_speeds(self) -> Floats:
        return np.asarray(self.speeds / self.speeds.max(axis=1, keepdims=True))

    def costs(self, weights: Floats) -> Floats:
        return np.where(self.exists, self.terms @ weights, 1e6)

    def picks(self, weights: Floats) -> Picks:
        return np.asarray(self.costs(weights).argmin(axis=1))

    def of_cases(self, is_kept: NDArray[np.bool_]) -> "Timings":
        return Timings(self.terms[is_kept], self.speeds[is_kept], self.exists[is_kept])


def picked(values: Floats, picks: Picks) -> Floats:
    """For each case, the value of its picked tiling."""
    return np.asarray(values[np.arange(len(picks)), picks])


def read(files: list[Path], names: list[str]) -> Timings:
    lines = (line for file in files for line in file.read_text().splitlines())
    cases = [tilings for line in lines if len(tilings := json.loads(line)["tilings"]) > 1]
    shape = (len(cases), max(map(len, cases)))
    terms, speeds = np.zeros((*shape, len(names))), np.full(shape, 1e-3)
    for case, tilings in enumerate(cases):
        terms[case, : len(tilings)] = [[own["terms"][name] for name in names] for own in tilings]
        speeds[case, : len(tilings)] = [own["fraction"] for own in tilings]
    return Timings(terms, speeds, speeds > HOPELESS * speeds.max(axis=1, keepdims=True))


def gradient(weights: Floats, timings: Timings) -> Floats:
    """The gradient of the error in the fast tilings' times, plus the time that the picks lose."""

    def total(values: Floats) -> Floats:
        return np.asarray(values.sum(axis=1, keepdims=True))

    costs, relative = timings.costs(weights), timings.relative_speeds()
    shares = relative**4 * timings.exists
    shares /= total(shares)
    errors = costs - 1 / timings.speeds
    errors -= total(shares * errors)
    slopes = shares * errors / np.hypot(errors, NOISE)

    least = costs.min(axis=1, keepdims=True)
    tie = TIE * (1 + least)
    picks = np.exp((least - costs) / tie)
    picks /= total(picks)
    lost = -np.log(relative)
    lost += 8 * np.minimum(lost, 0.25) ** 2
    slopes -= total(slopes) * shares + 1.5 * picks * (lost - total(picks * lost)) / tie
    return np.asarray(np.tensordot(slopes, timings.terms, 2) / len(costs))


def fit(timings: Timings, priors: Floats, stiffness: float) -> Floats:
    """Descends by Adam's rule. Each weight is its prior times a factor, so none turns negative."""
    logs, mean, square = np.zeros((3, len(priors)))
    for step in range(STEPS):
        weights = priors * np.exp(logs)
        slope = gradient(weights, timings) * weights + 2 * stiffness * logs
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        spread = np.sqrt(square / (1 - 0.99 ** (step + 1))) + 1e-6
        logs -= 0.04 * (1 - step / STEPS) * mean / spread
    return np.asarray(priors * np.exp(logs))


def report(which: str, timings: Timings, picks: Picks) -> None:
    share = np.exp(np.log(picked(timings.relative_speeds(), picks)).mean())
    print(f"in {len(picks)} cases, {which} reach {share:.3f} of the best")


def rounded(weights: Floats) -> list[str]:
    return [np.format_float_positional(weight, 3, False, False, "0") for weight in weights]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="what `sweep --terms` printed")
    source, priors = SOURCE.read_text(), json.loads(PRIORS.read_text())
    names = [found[1] for found in WEIGHT.finditer(source)]
    if missing := set(names) - set(priors):
        parser.error(f"{PRIORS} needs a first guess for {', '.join(sorted(missing))}")
    timings = read(parser.parse_args().files, names)
    guesses = np.array([priors[name] for name in names])

    is_estimated = [not name.startswith("Written") for name in names]
    first = fit(timings, guesses * is_estimated, FIRST_STIFFNESS)
    usual = timings.picks(first)
    slow = timings.of_cases(picked(timings.speeds, usual) < SLOW)
    reviewing = fit(slow, guesses, REVIEWING_STIFFNESS)
    is_hard = 1 + picked(timings.costs(reviewing), usual) > HARD_COST
    report("the first picks", timings, usual)
    final = np.where(is_hard, timings.picks(reviewing), usual)
    report(f"the picks after {is_hard.sum()} reviews", timings, final)

    pairs = dict(zip(names, zip(rounded(first), rounded(reviewing), strict=True), strict=True))
    SOURCE.write_text(WEIGHT.sub(lambda at: f"    {at[1]} = [{', '.join(pairs[at[1]])}],", source))


if __name__ == "__main__":
    main()
