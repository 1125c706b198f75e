"""The Hilbert-space paper's experiments on regenerated data, beside its published figures.

python benchmarks/paper.py time-changes    Table 1
python benchmarks/paper.py finite          Table 2, finite against infinite dimensions
python benchmarks/paper.py solvers         Table 3
python benchmarks/paper.py roughness       Appendix E.3
"""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from harness import (
    COLUMNS,
    CONVENTIONS,
    SHORT_RECIPE,
    Experiment,
    add_columns,
    main,
    parser_of,
    percent,
)

from hsidsl.runtime.report import Table
from hsidsl.runtime.report.document import spelled

DIRECTIONS = ("forward", "inverse")
ERROR = "relative_l2_standardised"
# Each row's sampler, and the paper's figures.
TIME_CHANGES = {
    "ODE, θ′ = 1": ("ode_unchanged", 9433.4, 2500.5),
    "ODE, t(1−t)": ("ode", 3.8, 17.4),
    "ODE, exp(−1/(t(1−t)))": ("ode_flat", 57.4, 44.3),
    "SDE, θ′ = 1": ("sde_unchanged", 1395.8, 266.3),
    "SDE, 1−t": ("sde", 3.3, 22.1),
    "SDE, exp(−1/(1−t))": ("sde_flat_end", 4.3, 23.7),
    "SDE, t(1−t)": ("sde_both_ends", 3.9, 23.6),
    "SDE, exp(−1/(t(1−t)))": ("sde_flat", 48.4, 39.7),
}
FINITE = {
    "U-Net, white noise, ODE": ("ode", 1.1, 1.1, 2.4, 8.3),
    "U-Net, white noise, SDE": ("sde", 1.5, 4.9, 1.7, 7.1),
}
INFINITE = {
    "U-NO, RBF noise, ODE": ("ode", 1.9, 2.7, 1.0, 4.6),
    "U-NO, RBF noise, SDE": ("sde", 2.3, 3.7, 1.4, 6.1),
}
SOLVERS = {
    "euler, ODE": ("euler_ode", 2.0, 2.8, 1.2, 4.6),
    "euler, SDE": ("euler_sde", 2.3, 3.4, 1.6, 6.3),
    "em2, ODE": INFINITE["U-NO, RBF noise, ODE"],
    "em2, SDE": INFINITE["U-NO, RBF noise, SDE"],
    "heun, ODE": ("heun_ode", 2.1, 2.9, 1.2, 4.6),
    "heun, SDE": ("heun_sde", 2.3, 6.3, 1.5, 6.2),
}
LENGTHS = (0.005, 0.02, 0.05, 0.2)


def budget(options: Namespace, steps: int) -> tuple[list[str], str]:
    """The settings of each training, and the same in words."""
    if options.minutes:
        return [f"training.minutes = {options.minutes}"], f"{options.minutes:g} minutes"
    return [f"training.steps = {options.steps or steps}"], f"{options.steps or steps:,} steps"


def beside(measured: float | None, published: float) -> str:
    return f"{'diverged' if measured is None else spelled(measured)} ({published:,})"


def time_changes(options: Namespace) -> list[Table]:
    (settings, words), cases = budget(options, 1000), options.cases or 100
    found = [
        Experiment("paper/time_changes", bridge, [*settings, f"training.objective = {objective}"], options)
        for objective in ("velocity_denoiser", "target")
        for bridge in DIRECTIONS
    ]
    drawn = [experiment.evaluate(cases=cases, draws=1)["samplers"] for experiment in found]
    rows = []
    for label, (sampler, *published) in TIME_CHANGES.items():
        errors = [percent(samplers.get(sampler), ERROR) for samplers in drawn]
        rows.append([label, *map(beside, errors, published), *errors[2:]])
    caption = (
        "Table 1: one draw's relative L² error in %, with the paper's in brackets; `em2` at 50 steps. The "
        f"last two columns use `objective = target`. {words} of batch 32 for each bridge, {cases} test cases."
    )
    return [Table(["sampler and θ′", *DIRECTIONS, *(f"{d}, target" for d in DIRECTIONS)], rows, caption)]


def roughness(options: Namespace) -> list[Table]:
    (settings, words), cases, rows = budget(options, 1000), options.cases or 100, []
    for length in LENGTHS:
        row: list[Any] = [f"{length:g}"]
        for bridge in DIRECTIONS:
            experiment = Experiment("paper/roughness", bridge, [*settings, f"ℓ = {length}"], options)
            metrics = experiment.evaluate(cases=cases, draws=1)
            row += [percent(metrics["samplers"].get(sampler), ERROR) for sampler in ("ode", "sde")]
        rows.append(row)
    header = ["ℓ", *(f"{bridge}, {kind}" for bridge in DIRECTIONS for kind in ("ODE", "SDE"))]
    caption = (
        "Appendix E.3: one draw's relative L² error in % against the RBF noise's length; the paper prints no "
        f"figures for it. {words} of batch 32 for each bridge, {cases} test cases."
    )
    return [Table(header, rows, caption)]


def two_dimensional(family: str, published: dict[str, Sequence[Any]], options: Namespace) -> list[list[str]]:
    """A row for each sampler, and a column for each task."""
    rows, samplers = [[label] for label in published], [entry[0] for entry in published.values()]
    for name in options.columns:
        column, place = COLUMNS[name], 1 + list(COLUMNS).index(name)
        settings = column.data(options.pairs)
        if not options.published:
            settings += [*SHORT_RECIPE, "training.rate = 5e-3", *budget(options, 300)[0]]
        experiment = Experiment(f"paper/{family}_{column.spec}", column.bridge, settings, options)
        drawn = experiment.evaluate(samplers, options.cases or 8, draws=1)["samplers"]
        for row, entry in zip(rows, published.values(), strict=True):
            row.append(beside(percent(drawn.get(entry[0]), column.convention), entry[place]))
    return rows


def table_of(title: str, rows: list[list[str]], options: Namespace) -> list[Table]:
    words = "The published training" if options.published else f"{budget(options, 300)[1]} of batch 4"
    caption = (
        f"{title}, with the paper's figures in brackets. {CONVENTIONS} {words} on {options.pairs:,} pairs "
        f"for each column (the paper: 9.8 million samples of 49,000), {options.cases or 8} test cases."
    )
    return [Table(["", *(COLUMNS[name].title for name in options.columns)], rows, caption)]


def finite(options: Namespace) -> list[Table]:
    rows = two_dimensional("finite", FINITE, options) + two_dimensional("solvers", INFINITE, options)
    return table_of("Table 2", rows, options)


def solvers(options: Namespace) -> list[Table]:
    return table_of("Table 3", two_dimensional("solvers", SOLVERS, options), options)


if __name__ == "__main__":
    tables = {"time-changes": time_changes, "finite": finite, "solvers": solvers, "roughness": roughness}
    parser = parser_of(__doc__)
    parser.add_argument("table", choices=tables)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--steps", type=int, help="of each training (default: 1,000 in 1D, 300 in 2D)")
    length.add_argument("--minutes", type=float, help="of each training")
    length.add_argument("--published", action="store_true", help="in 2D, the paper's whole training")
    parser.add_argument("--cases", type=int, help="to draw for (default: 100 in 1D, 8 in 2D)")
    add_columns(parser)
    main(parser, lambda options: tables[options.table](options))
