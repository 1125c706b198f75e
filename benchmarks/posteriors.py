"""Whether whole draws follow the posterior, on a fixed suite of small problems, and what each part adds.

python benchmarks/posteriors.py [PROBLEM ...] [--minutes M | --steps N] [--without PART ...]
python benchmarks/posteriors.py --ablate [PART ...]
"""

from argparse import Namespace
from contextlib import ExitStack

import numpy as np
from harness import main, parser_of
from posterior_parts import PARTS
from posterior_problems import PROBLEMS, SIZES, Figures, Trial

from hsidsl.runtime.report import Table


def figures(name: str, without: list[str], options: Namespace, budget: str = "") -> Figures:
    """Averages over the seeds. A run is trained once, however many parts it is compared with."""
    (steps, cases), each = SIZES[PROBLEMS[name]], []
    untrained = [part for part in without if PARTS[part].trained]
    if options.minutes:
        budget = f"minutes = {options.minutes}"
    elif options.steps or not budget:
        budget = f"steps = {options.steps or steps}"

    def attempt(trial: Trial, lacking: list[str]) -> Figures:
        with ExitStack() as patches:
            for part in lacking:
                patches.enter_context(PARTS[part].off)
            return PROBLEMS[name](trial)

    for seed in options.seeds:
        folder = options.runs / f"{name}-{budget.replace(' = ', '-')}-{seed}-without-{listed(untrained)}"
        trial = Trial(folder, f"{budget}, seed = {seed}", options.cases or cases, options.draws)
        trained = folder.exists()
        folder.mkdir(exist_ok=True)
        if not trained and untrained != without:  # the run is calibrated with the parts that act after it
            attempt(trial, untrained)
        each.append(attempt(trial, without))
        found = ", ".join(f"{key} {value:.3g}" for key, value in each[-1].items())
        print(f"{name} without {listed(without)}, seed {seed}: {found}", flush=True)
    return {key: float(np.mean([one[key] for one in each])) for key in each[0]}


def listed(parts: list[str]) -> str:
    return "+".join(parts) or "nothing"


def ablation(options: Namespace) -> Table:
    whole: dict[tuple[str, str], Figures] = {}
    rows = []
    for name in options.ablate or PARTS:
        _, problem, figure, _, budget = PARTS[name]
        if (problem, budget) not in whole:
            whole[problem, budget] = figures(problem, [], options, budget)
        lacking = figures(problem, [name], options, budget)
        rows.append([name, problem, figure, whole[problem, budget][figure], lacking[figure]])
    return Table(["part", "problem", "figure", "with", "without"], rows, "Each part switched off alone.")


def measure(options: Namespace) -> list[Table]:
    if options.ablate is not None:
        return [ablation(options)]
    rows = [
        [name, *item]
        for name in options.problems or PROBLEMS
        for item in figures(name, options.without, options).items()
    ]
    return [Table(["problem", "figure", "value"], rows, "Coverage is of the central 90% of the draws.")]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(PROBLEMS))
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help="of each training")
    budget.add_argument("--steps", type=int, help="default: a few hundred, by the problem")
    parser.add_argument("--cases", type=int, help="to test on; default: by the problem")
    parser.add_argument("--draws", type=int, default=19, help="for each case (default: %(default)s)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="of training, to average over")
    parser.add_argument(
        "--without", nargs="+", default=[], choices=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--ablate", nargs="*", choices=PARTS, metavar="PART", help="default: every part")
    if unknown := set(parser.parse_args().problems) - set(PROBLEMS):
        parser.error(f"there is no problem {', '.join(unknown)}. Choose from {', '.join(PROBLEMS)}.")
    main(parser, measure)
