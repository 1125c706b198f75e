"""The sphere and a stretched box, against the same arrays taken as a plain grid, and against a linear map.

python benchmarks/globe.py
"""

from argparse import Namespace

import numpy as np
import torch
from globe_problems import SPREAD, channel, weather
from harness import Experiment, main, parser_of

from hsidsl.runtime.evaluation.regression import Regression
from hsidsl.runtime.report import Table

CASES, TESTED, DRAWS = 1200, 48, 8
LATITUDES, LONGITUDES = np.linspace(90, -90, 25), np.arange(48) * 7.5
AS_THEY_LIE = "coupling.match = position"
# Each has its problem and its settings.
WAYS = {
    "sphere": ("globe", ["space.D = sphere(25, 48)"]),
    "box-torus": ("globe", ["space.D = box(25) × torus(48)", AS_THEY_LIE]),
    "box": ("globe", ["space.D = box(25, 48)", AS_THEY_LIE]),
    "stretched": ("channel", ["space.D = box(33) × torus(32)"]),
    "even": ("channel", ["space.D = box(33) × torus(32)", AS_THEY_LIE]),
}


def problem(name: str, cases: int, seed: int):
    """The data, the variance of `u` about its mean, and each zone's weights."""
    if name == "globe":
        areas = np.cos(np.radians(LATITUDES)).clip(0.016)[:, None] * np.ones(48)
        polar, seam = abs(LATITUDES)[:, None] > 70, np.isin(np.arange(48), (0, 47))
        zones = {"everywhere": areas, "near the poles": areas * polar, "at the date line": areas * seam}
        return weather(cases, LATITUDES, LONGITUDES, seed), SPREAD**2, zones
    data, many = channel(cases, seed=seed), channel(2000, seed=2)
    widths = np.gradient(data.y.values)[:, None] * np.ones(32)
    zones = {"everywhere": widths, "near the walls": widths * (abs(data.y.values - 0.5) > 0.47)[:, None]}
    return data, (many.u - many["mean"]).var(("case", "x")).values[:, None], zones


def measure(options: Namespace) -> list[Table]:
    tables = []
    for name in dict.fromkeys(WAYS[way][0] for way in options.ways):
        (train, variance, zones), (test, _, _) = problem(name, CASES, 0), problem(name, TESTED, 1)
        train.drop_vars("mean").to_netcdf(path := options.runs / f"{name}.nc")

        def by_zone(squares, reference, zones=zones):
            return [float(np.sqrt((squares * w).sum() / (reference * w).sum())) for w in zones.values()]

        def errors(guess, exact=test["mean"].values):
            return [100 * x for x in by_zone(((guess - exact) ** 2).mean(0), (exact**2).mean())]

        a, u = (torch.from_numpy(train[key].values)[..., None] for key in "au")
        ridge = Regression(a[:-120], u[:-120], sparse=False)
        ridge.tune(a[-120:], u[-120:])
        linear = ridge(torch.from_numpy(test.a.values)[..., None])[..., 0].numpy()
        rows = [["ridge regression", *errors(linear), *[None] * (len(zones) + 1)]]
        for way in (way for way in options.ways if WAYS[way][0] == name):
            settings = [
                *WAYS[way][1],
                f'coupling.data = file("{path}")',
                f"training.minutes = {options.minutes}",
            ]
            settings += [f"{block}.enabled = false" for block in ("global_mean", "arctic_mean", "stations")]
            found = (
                Experiment("globe", "forward", settings, options).load().sample({"a": test.a.values}, DRAWS)
            )
            spread = np.asarray(found.samples).var(1, ddof=1).mean(0)
            off = ((np.asarray(found.samples) - test["mean"].values[:, None]) ** 2).mean((0, 1))
            rows.append(
                [way, *errors(np.asarray(found.mean)), *by_zone(spread, variance), by_zone(off, variance)[0]]
            )
        header = ["", *(f"{score} {zone}" for score in ("error (%)", "spread") for zone in zones), "distance"]
        caption = (
            "The error is the mean's, from the exact one. The draws' spread, and their distance from the "
            "exact mean, are over the exact spread."
        )
        tables.append(Table(header, rows, f"{name}: {CASES:,} cases, {options.minutes:g} min. {caption}"))
    return tables


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--minutes", type=float, default=0.75)
    main(parser, measure)
