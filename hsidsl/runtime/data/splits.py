"""Dealing cases into training, validation and test, so that no frame is in two of them."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.randomness import generator


@dataclass(frozen=True)
class Split:
    parts: list[np.ndarray]  # the frames at which the pairs of training, validation and test begin
    description: str


def pair_starts(sample: np.ndarray, lag: int) -> np.ndarray:
    """The frames whose own trajectory goes on for `lag` more."""
    starts = np.flatnonzero(sample[: max(len(sample) - lag, 0)] == sample[lag:])
    if not len(starts):
        raise UserError(f"lag = {lag} needs over {lag} times, and the data has {np.bincount(sample).max()}")
    return starts


def split_pairs(
    starts: np.ndarray,
    sample: np.ndarray,
    lag: int,
    wanted: tuple[float, ...] | None,
    tested: bool,
    mix: bool,
    lost: np.ndarray | None = None,
) -> Split:
    """`sample` gives each frame's trajectory. `tested` says that the test cases come from elsewhere.

    Cases keep their order, because neighbours in a file are often neighbours in time. `mix` is for sets that
    are likelier to be sorted by a parameter, whose extremes training would otherwise never see. Counts may
    include the pairs that were `lost`, which training then goes without.
    """
    samples = np.unique(sample[starts])
    lost = starts[:0] if lost is None else lost
    if lag and len(samples) < 3:
        gaps = lag * (1 if tested else 2)
        sizes = _sizes(len(starts) - gaps, "pairs of times", wanted, tested, len(lost))
        firsts = np.cumsum([0, sizes[0] + lag, sizes[1] + lag])
        parts = [starts[first : first + size] for first, size in zip(firsts, sizes, strict=True)]
        return Split(parts, _describe(sizes, "pairs", "in order of time, sharing no frame"))
    unit = "trajectories" if lag else "cases"
    sizes = _sizes(len(samples), unit, wanted, tested, len(np.setdiff1d(sample[lost], samples)))
    mix = mix and not _are_counts(wanted)
    if mix:
        samples = samples[torch.randperm(len(samples), generator=generator("split")).numpy()]
    parts = [starts[np.isin(sample[starts], chosen)] for chosen in np.split(samples, np.cumsum(sizes))[:3]]
    return Split(parts, _describe(sizes, unit, "at random" if mix else "in the data's order"))


def _are_counts(wanted: tuple[float, ...] | None) -> bool:
    return wanted is not None and sum(wanted) > 1.5 and all(share == int(share) for share in wanted)


def _held_out(total: int) -> int:
    """A tenth, but up to a fifth of a small set, since the ensemble's spread is set on these cases."""
    return min(max(total // 10, min(total // 5, 24), 1), 1000)


def _sizes(total: int, unit: str, wanted: tuple[float, ...] | None, tested: bool, lost: int) -> list[int]:
    if wanted and _are_counts(wanted) and 0 < (short := sum(wanted) - total) <= min(lost, wanted[0] - 1):
        wanted = (wanted[0] - short, *wanted[1:])
    if wanted is None:
        test = 0 if tested else _held_out(total)
        train, validation = total - test, 0
    else:
        sizes = _counts(total, unit, wanted)
        # Two shares that use everything are training and test; otherwise the test is what is left.
        if len(sizes) == 2:
            rest = total - sum(sizes)
            sizes = [*sizes, rest] if rest or tested else [sizes[0], 0, sizes[1]]
        train, validation, test = sizes[0], sizes[1], 0 if tested else sizes[2]
    if not validation:
        validation = _held_out(train + test)
        train -= validation
    if train < 1:
        raise UserError(
            f"{max(total, 0)} {unit} leave none to train on once some are held out for validation and test. "
            "If the data has more, check which axis is `sample` or `time` in the fields' `axes`"
        )
    return [train, validation, test]


def _counts(total: int, unit: str, wanted: tuple[float, ...]) -> list[int]:
    written = f"split = [{', '.join(f'{share:.10g}' for share in wanted)}]"
    if len(wanted) not in (2, 3) or min(wanted) < 0 or not (_are_counts(wanted) or sum(wanted) < 1 + 1e-6):
        raise UserError(f"{written} must be two or three counts, or fractions that add up to at most 1")
    if _are_counts(wanted):
        if sum(wanted) > total:
            raise UserError(f"{written} asks for {int(sum(wanted)):,} {unit}, but the data has {total:,}")
        return [int(share) for share in wanted]
    held = [max(round(share * total), math.ceil(share)) for share in wanted[1:]]
    return [round(sum(wanted) * total) - sum(held), *held]


def _describe(sizes: list[int], unit: str, how: str) -> str:
    test = f" and {sizes[2]:,} to test" if sizes[2] else ""
    return f"{sizes[0]:,} {unit} to train, {sizes[1]:,} to validate{test}, taken {how}"
