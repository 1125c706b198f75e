"""Guessing which arrays are given and which are wanted, and why the others are left out."""

import math
import re
from dataclasses import dataclass, field, replace

import numpy as np

from hsidsl.runtime.drafting.axes import TIMES, Guess, as_history, guess_axes, is_position, like
from hsidsl.runtime.drafting.sides import Side, side_of
from hsidsl.runtime.drafting.survey import Entry, Survey
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.layout import SPACE

FURNITURE = re.compile(
    r".*(_bnds|_bounds|(^|/)grid(/.*)?|coord[a-z]*)|(nav_)?(lat|lon)|(dimensions|boundary_conditions)/.*"
)
CAUSES = re.compile(r"x|a|f|k|nu|x0|u0|.*(in(put)?s?$|source|coeff|forc|init|perm|_a_).*")
UNKNOWNS = re.compile(r"thetas?|θ|param(eter)?s?")
EFFECTS = re.compile(r"y|x1|(target|out(put|come)?|label|response|result)s?")
MOST_FIELDS = 8
FEWEST_CASES = 3
FEWEST_ROWS = 20  # a shorter list of numbers is unlikely to be a set of cases


@dataclass(frozen=True)
class Proposal:
    sources: list[Guess]  # none means sparse readings of the targets, or noise where there is no space
    targets: list[Guess]
    lagged: bool
    sides: list[Side]  # none means vectors
    left_out: dict[str, str]  # by key, a clause that says why
    on_mesh: bool = False
    # By grid, if there are several.
    spaces: dict[tuple[int, ...], list[Side]] = field(default_factory=dict)

    @property
    def spatial(self) -> bool:
        return bool(self.sides) or self.on_mesh


def propose(found: Survey) -> Proposal:
    entries = found.entries
    left_out = found.unusable | {entry.key: why for entry in entries if (why := _why_no_data(entry))}
    guesses = [guess_axes(entry, entries) for entry in entries if entry.key not in left_out]
    proposal = _of_fields(guesses, entries) if any(map(_is_field, guesses)) else _of_vectors(guesses)
    main, used = proposal.targets[0], {guess.entry.key for guess in proposal.sources + proposal.targets}
    if _count(main) < FEWEST_CASES * (2 if main.timed else 1):
        raise UserError(
            f"`{main.entry.key}` {main.entry.shape}, read as [{', '.join(main.axes)}], holds too few cases "
            "to learn from. If there are more files like it, name their folder"
        )
    unused = [like(guess, main) if main.grid else guess for guess in guesses if guess.entry.key not in used]
    return replace(
        proposal, left_out=left_out | {guess.entry.key: _why_unused(guess, main) for guess in unused}
    )


def _count(guess: Guess) -> int:
    return guess.entry.copies * (guess.size("sample") or 1) * (guess.size("time") or 1)


def _is_field(guess: Guess) -> bool:
    return bool(guess.grid) and len(guess.entry.long_axes) >= (1 if guess.entry.copies > 2 else 2)


def _why_no_data(entry: Entry) -> str | None:
    listed = len(entry.long_axes) <= 1 and not entry.tabular
    steps = np.diff(entry.values.real.ravel())
    timed = TIMES.fullmatch(entry.name) and entry.key != "T" and (steps > 0).all()
    furniture = FURNITURE.fullmatch(entry.key.lower()) and not entry.tabular
    if entry.labels.descriptive or furniture or (listed and steps.size and (timed or is_position(entry))):
        return "describes the others"
    if len(entry.long_axes) == 1 and steps.size > 1 and (steps == 1).all():
        return "only numbers its entries"
    return None if np.isfinite(entry.values).any() else "has no values"


def _why_unused(guess: Guess, main: Guess) -> str:
    if not guess.entry.long_axes and guess.entry.copies <= 2:
        return "is a single number"
    if guess.grid and guess.grid != main.grid:
        return f"is not on the grid of `{main.entry.key}`"
    if guess.cases != main.cases or guess.size("time") not in (None, main.size("time")):
        return f"does not have the cases of `{main.entry.key}`"
    if not guess.grid and guess.entry.dtype.kind in "biu":
        return "holds whole numbers, which may be labels or seeds"
    return (
        "has gaps" if not guess.grid and np.isnan(guess.entry.values).any() else "is one too many for a draft"
    )


def _of_fields(guesses: list[Guess], entries: list[Entry]) -> Proposal:
    fields = list(filter(_is_field, guesses))
    main = max(fields, key=lambda g: (_count(g) >= FEWEST_CASES, math.prod(g.grid), math.prod(g.entry.shape)))
    main = next((found for other in fields if (found := as_history(main, other))), main)
    kin = [main if guess.entry is main.entry else like(guess, main) for guess in guesses]
    kin = [guess for guess in kin if guess.cases == main.cases]
    family = [guess for guess in kin if guess.grid == main.grid]
    family = [guess for i, guess in enumerate(family) if i < MOST_FIELDS or guess is main]
    timed = [guess for guess in family if guess.timed and guess.size("time") == main.size("time")]
    still = sorted((g for g in family if not g.timed), key=lambda g: not CAUSES.fullmatch(g.entry.name))
    parameters = [_as_parameter(guess) for guess in kin if _is_parameter(guess, main)][:MOST_FIELDS]
    sides = [side_of([main, *timed, *still], axis, entries) for axis in SPACE[: len(main.grid)]]
    several = main.size("sample") or (main.entry.copies > 2 and (main.size("time") or 0) > 1)
    if len(timed) == 1 and still and several:
        return Proposal(still + parameters, timed, False, sides, {})
    if timed:
        return Proposal(timed + still + parameters, timed, True, sides, {})
    elsewhere = [g for g in kin if _is_field(g) and g.grid != main.grid and not g.timed][:MOST_FIELDS]
    if elsewhere:
        return _of_several_spaces(still + elsewhere, parameters, entries)
    return Proposal(still[:-1] + parameters, still[-1:], False, sides, {})


def _of_several_spaces(fields: list[Guess], parameters: list[Guess], entries: list[Entry]) -> Proposal:
    """The target is the largest field that is not named as a cause."""
    target = max(reversed(fields), key=lambda g: (not CAUSES.fullmatch(g.entry.name), math.prod(g.grid)))
    spaces = {
        grid: [side_of([g for g in fields if g.grid == grid], axis, entries) for axis in SPACE[: len(grid)]]
        for grid in dict.fromkeys(guess.grid for guess in fields)
    }
    sources = [guess for guess in fields if guess is not target] + parameters
    return Proposal(sources, [target], False, spaces[target.grid], {}, spaces=spaces)


def _is_parameter(guess: Guess, main: Guess) -> bool:
    """Real numbers for each case, or each time. Whole numbers are likelier to be labels or seeds."""
    entry = guess.entry
    varies = guess.size("sample") or guess.size("time") or entry.copies > 2
    in_step = guess.size("time") in (None, main.size("time"))
    real = entry.dtype.kind == "f" and np.isfinite(entry.values).all()
    return bool(not guess.grid and varies and in_step and real)


def _as_parameter(guess: Guess) -> Guess:
    """Without the axes of one entry, since MATLAB has no vectors."""
    long_axes = tuple(guess.axes[axis] for axis in guess.entry.long_axes)
    return Guess(guess.entry, long_axes) if len(long_axes) <= 1 and "time" not in guess.axes else guess


def _of_vectors(guesses: list[Guess]) -> Proposal:
    guesses = [_as_parameter(guess) for guess in guesses if not guess.grid]
    guesses = [g for g in guesses if _count(g) >= (FEWEST_CASES if g.entry.tabular else FEWEST_ROWS)]
    if not guesses:
        raise UserError("no array here holds many cases: one needs a shape such as (cases, points)")
    main = max(guesses, key=lambda guess: math.prod(guess.entry.shape))
    family = [g for g in guesses if g.cases == main.cases and g.size("time") in (None, main.size("time"))]
    if timed := [guess for guess in family if guess.timed]:
        return Proposal(family, timed, True, [], {})
    # In a simulator's output the parameters are wanted, though they are the cause.
    named = ([g for g in family if names.fullmatch(g.entry.name)] for names in (UNKNOWNS, EFFECTS))
    ordered = sorted(family, key=lambda guess: not CAUSES.fullmatch(guess.entry.name))
    targets = next(filter(None, named), family[-1:] if main.entry.tabular else ordered[-1:])
    wanted = {guess.entry.key for guess in targets}
    return Proposal([guess for guess in family if guess.entry.key not in wanted], targets, False, [], {})
