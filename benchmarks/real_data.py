"""Default settings on other people's data.

python benchmarks/real_data.py FOLDER [--cases darcy burgers air sea]

FOLDER holds neuraloperator's small Darcy and Burgers files. The climate fields come with iris-sample-data.
"""

import json
from argparse import Namespace
from pathlib import Path

import iris_sample_data
from harness import Experiment, figure, main, parser_of, percent

from hsidsl.runtime.report import Table

CLIMATE = Path(iris_sample_data.path)
SPARSE = "x0 = observe(x1, fraction = 0.03, noise = 0.1)"
# The domain, the fields, the minutes, and the training file followed by the test files.
CASES = {
    "darcy": (
        "box(16, 16, points = left)",
        'x0 = field("x"), x1 = field("y")',
        1,
        ["darcy_train_16.pt", "darcy_test_16.pt", "darcy_test_32.pt"],
    ),
    "burgers": (
        "torus(16)",
        'x0 = x1, x1 = field("y", axes = [sample, time, x]), lag = 1',
        1,
        ["burgers_train_16.pt", "burgers_test_16.pt"],
    ),
    "air": ("box(37, 49)", f'x1 = field("air_temperature"), {SPARSE}', 2, [CLIMATE / "A1B_north_america.nc"]),
    "sea": (
        "box(18) × torus(432)",
        f'x1 = field("surface_temperature"), {SPARSE}',
        2,
        [CLIMATE / "ostia_monthly.nc"],
    ),
}
ERROR = "relative_l2_physical"
BASELINES = ("training_mean", "linear_regression")


def scores(options: Namespace) -> list[Table]:
    rows = []
    for name in options.cases:
        domain, fields, minutes, files = CASES[name]
        data, *tests = (f"file({json.dumps(str((options.folder / file).resolve()))})" for file in files)
        for test, label in zip(tests or [None], files[1:] or files, strict=True):
            # The test file is no part of the run, so the second one finds it trained.
            (options.runs / f"{name}.hsi").write_text(
                f"space {{ D = {domain} }}\ntraining {{ minutes = {minutes} }}\n"
                f"coupling {{ data = {data}, {fields}{f', test = {test}' if test else ''} }}\n",
                encoding="utf-8",
            )
            metrics = Experiment(str(options.runs / name), "forward", [], options).evaluate()
            drawn, baselines = metrics["samplers"]["ensemble"], metrics["baselines"]
            rows.append(
                [
                    Path(label).name,
                    minutes,
                    *(percent(row, ERROR) for row in (metrics["mean"], *map(baselines.get, BASELINES))),
                    figure(drawn, "spread_over_skill", "calibration"),
                    percent(drawn, "coverage_90", "calibration"),
                ]
            )
            if rollout := metrics.get("rollout"):
                step, last = max(rollout["steps"].items())
                average, mean = (percent(last, ERROR, key) for key in ("average", "training_mean"))
                spread = figure(last, "spread_over_skill", "calibration")
                rows.append([f"– after {step} steps", None, average, mean, None, spread, None])
    header = ["tested on", "minutes", "mean", "training mean", "linear", "spread over skill", "90% coverage"]
    return [Table(header, rows, "Relative L² error in %, in physical units; one seed.")]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    main(parser, scores)
