"""Why one case's readings are refused."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.inference.readings.attempts import Attempt, attempt
from hsidsl.runtime.inference.readings.given import Given
from hsidsl.runtime.inference.readings.prior import Prior
from hsidsl.runtime.inference.readings.stacked import Readings
from hsidsl.runtime.randomness import Key

TRIED_DRAWS = 8


def fault_in(given: Given, prior: Prior, readings: Readings, found: Attempt, key: Key) -> str:
    """It names the fewest conditions that cannot hold together."""
    names = list(given.asked)
    for name in given.asked:
        if others := [other for other in names if other != name]:
            fewer = readings.among(given.entries(readings, others))
            tried = attempt(prior, fewer, TRIED_DRAWS, [(*key, "without", name)], particles=False)
            if tried.surprised or not tried.good.any():
                names, readings, found = others, fewer, tried
    if len(names) > 1:
        return (
            f"the conditions `{'`, `'.join(names[:-1])}` and `{names[-1]}` contradict one another: the model "
            "finds them all but impossible together. Check them, or give them more noise"
        )
    misses = (found.misfit[0].abs() / readings.variance[0].sqrt()).nan_to_num(math.inf).median(0).values
    worst = readings.picked(torch.argmax(found.surprise[0] if found.surprised else misses)[None])
    if found.surprised:
        return impossible(given, worst, prior.shown(prior.mean), prior.simulator.target)
    name, entry = _worst(given, worst)
    return (
        f"no draw can meet the readings of `{name}`, of which the worst is {entry}. They contradict one "
        "another, or the values that the field can take. Check them, or give them more noise"
    )


def impossible(given: Given, worst: Readings, mean: Tensor, target: FieldSet) -> str:
    (name, entry), usual = _worst(given, worst), float(worst.predicted(target.physical(mean)))
    return (
        f"the model finds the readings of `{name}` all but impossible, alone or together. The worst is "
        f"{entry}, which is {usual:.6g} for the model's mean. Check its units and position, or give it "
        "more noise"
    )


def _worst(given: Given, worst: Readings) -> tuple[str, str]:
    name, entry = given.entry(int(worst.places))
    return name, f"{entry} = {float(worst.values):.6g}"
