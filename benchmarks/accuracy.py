"""The default route's errors on the paper's four 2D tasks, as medians over seeds.

python benchmarks/accuracy.py --minutes 5 --seeds 3
python benchmarks/accuracy.py --sparse        from 500 readings of 128², beside FunDPS
"""

from argparse import Namespace
from dataclasses import replace
from statistics import median

from harness import (
    COLUMNS,
    CONVENTIONS,
    HELD_OUT,
    Column,
    Experiment,
    add_columns,
    figure,
    main,
    parser_of,
    percent,
)

from hsidsl.runtime.report import Table

PUBLISHED = {
    "the paper's ODE": (1.9, 2.7, 1.0, 4.6),
    "the paper's SDE": (2.3, 3.7, 1.4, 6.1),
}
PUBLISHED_SPARSE = {"FunDPS, one draw in physical units": (2.49, 5.18, 3.32, 8.48)}


def measured(column: Column, seed: int, options: Namespace) -> dict[str, float | None]:
    if options.sparse:
        inverse = "_inverse" * (column.bridge == "inverse")
        column = replace(column, spec=f"{column.spec}_sparse{inverse}", bridge="forward")
    settings = [
        *column.data(options.pairs),
        f"training.minutes = {options.minutes}",
        f"training.seed = {seed}",
    ]
    experiment = Experiment(column.spec, column.bridge, settings, options)
    metrics = experiment.evaluate(["ensemble"], options.cases)
    mean, drawn = metrics["mean"], metrics["samplers"].get("ensemble")
    physical = "wrong_points" if column.convention == "wrong_points" else "relative_l2_physical"
    return {
        "mean": percent(mean, column.convention),
        "one draw": percent(drawn, column.convention),
        "mean, in physical units": percent(mean, physical),
        "one draw, in physical units": percent(drawn, physical),
        "spread over skill": figure(drawn, "spread_over_skill", "calibration"),
        "90% coverage": percent(drawn, "coverage_90", "calibration"),
        "training steps": experiment.summary["steps"],
    }


def accuracy(options: Namespace) -> list[Table]:
    runs = [
        [measured(COLUMNS[name], seed, options) for seed in range(options.seeds)] for name in options.columns
    ]

    def middle(values: list) -> float | None:
        return None if None in values else median(values)

    rows = [[key, *(middle([run[key] for run in seeds]) for seeds in runs)] for key in runs[0][0]]
    for label, figures in (PUBLISHED_SPARSE if options.sparse else PUBLISHED).items():
        rows.append([label, *(str(figures[list(COLUMNS).index(name)]) for name in options.columns)])
    caption = (
        f"{CONVENTIONS} Regenerated data: {options.pairs:,} pairs, {options.minutes:g} minutes a column, "
        f"median of {options.seeds} seeds. The mean is scored on {HELD_OUT} cases, draws on {options.cases}."
    )
    return [Table(["", *(COLUMNS[name].title for name in options.columns)], rows, caption)]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--minutes", type=float, default=5, help="of each training (default: %(default)s)")
    parser.add_argument("--seeds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--cases", type=int, default=32, help="to draw for (default: %(default)s)")
    parser.add_argument("--sparse", action="store_true", help="the sparse specs")
    add_columns(parser)
    main(parser, accuracy)
