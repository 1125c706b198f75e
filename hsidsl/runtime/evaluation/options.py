"""evaluate.py's options for bridges, and how much it draws when they are not given."""

from argparse import ArgumentParser, Namespace

import torch

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.ranks import FEWEST_FOR_COVERAGE

WORK = {"cpu": 2**24, "cuda": 2**29}  # for each sampler: grid points times network evaluations
FEWEST_CASES, MOST_CASES = 4, 256
FEW_DRAWS = 4
LARGEST_CASE = 2**28  # values in one case's draws, which are held together


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--sampler", action="append", help="may be repeated (default: all)")
    parser.add_argument(
        "--cases", type=int, help="test cases to draw ensembles for (default: as many as are quick; 0: none)"
    )
    parser.add_argument(
        "--draws",
        type=int,
        help=f"for each case (default: {FEWEST_FOR_COVERAGE}, the fewest that give coverage)",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the draws and sensors (default: %(default)s)")


def refuse_bad_sizes(options: Namespace, values: int) -> None:
    """`values` is the size of one draw."""
    if options.cases is not None and options.cases < 0:
        raise UserError(f"--cases cannot be negative, but is {options.cases}")
    most = max(LARGEST_CASE // values, FEWEST_FOR_COVERAGE)
    if options.draws is not None and not 1 <= options.draws <= most:
        raise UserError(f"--draws must be between 1 and {most:,} on this grid, but is {options.draws:,}")


def allowance(device: torch.device) -> int:
    return WORK.get(device.type, WORK["cpu"])


def affordable(work: int, device: torch.device) -> int:
    """How many cases are quick at this `work` for each. No clock is read, so a report can be reproduced."""
    return min(max(allowance(device) // max(work, 1), FEWEST_CASES), MOST_CASES)


def default_draws(work: int, device: torch.device, main: bool) -> int:
    """For this `work` a draw. Other samplers than the main one give up coverage before they give up cases."""
    quick = affordable(FEWEST_FOR_COVERAGE * work, device) > FEWEST_CASES
    return FEWEST_FOR_COVERAGE if main or quick else FEW_DRAWS


def pictured_draws(work: int, device: torch.device) -> int:
    """For one case's histograms, which need more than the scores do: an eighth as many as all of theirs."""
    return max(affordable(FEWEST_FOR_COVERAGE * work, device) // 8, 1) * FEWEST_FOR_COVERAGE
