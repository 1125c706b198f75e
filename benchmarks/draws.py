"""The time of 32 draws at 64², by the default sampler and with the twelve steps that suit any posterior.

python benchmarks/draws.py --minutes 2.5
"""

import time
from argparse import Namespace
from dataclasses import replace

import torch
from harness import COLUMNS, Experiment, add_columns, main, parser_of

from hsidsl.runtime import data
from hsidsl.runtime.evaluation.cases import Cases
from hsidsl.runtime.report import Table

MEMBERS, CASES, REPEATS = 32, 2, 5


def timed(options: Namespace) -> list[Table]:
    rows = []
    for column in map(COLUMNS.__getitem__, options.columns):
        settings = [*column.data(options.pairs), f"training.minutes = {options.minutes}", "training.seed = 0"]
        experiment = Experiment(column.spec, column.bridge, settings, options)
        bridge, program = experiment.load(), experiment.program
        pairs = data.load(program.coupling, program.grid, options.device)
        given = Cases(pairs, program.bridges[column.bridge].given, seed=0).chunk(torch.arange(CASES)).given
        samplers = bridge.simulator.bridge.samplers
        samplers["twelve"] = replace(samplers["ensemble"], steps=12)
        rows.append([column.title])
        for sampler in ("ensemble", "twelve"):
            seconds = []
            for _ in range(REPEATS):
                started = time.perf_counter()
                drawn = bridge.ensemble(given, bridge.grid, MEMBERS, sampler)
                spread = float(drawn.samples.var(1).mean().sqrt())  # which waits for a GPU
                seconds.append((time.perf_counter() - started) / CASES)
            rows[-1] += [drawn.evaluations, min(seconds), spread]
    header = ["task", "evaluations", "seconds a case", "spread", "evaluations", "seconds a case", "spread"]
    return [Table(header, rows, f"{MEMBERS} draws, the best of {REPEATS} times.")]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--minutes", type=float, default=2.5, help="of each training (default: %(default)s)")
    add_columns(parser)
    main(parser, timed)
