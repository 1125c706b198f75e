"""The cases that lie beyond the reach of the training law, and whether a spread can cover them."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from hsidsl.runtime.bridges.extrapolation import Extrapolation
from hsidsl.runtime.data import Inputs
from hsidsl.runtime.data.held_inputs import HeldInputs
from hsidsl.runtime.fields.transforms import Shaped, physical_value
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.resolution import Regridding
from hsidsl.runtime.randomness import members

CHUNK_VALUES = 2**20
PROBES = 16  # draws, the same for every case and seed
LARGEST_DOUBT = 1.0  # times the target's own spread


@torch.no_grad()
def distant_cases(
    bridge: Ensembles, inputs: Inputs | HeldInputs, cases: list[int], stepped: set[str]
) -> dict[int, str]:
    """Each has the reason for its refusal, which is empty if it can be answered.

    The fields with the keys `stepped` may be the model's own results, so none is refused for their sake.
    """
    if not (cases and (extrapolation := bridge.extrapolation)):
        return {}
    outside, ranges = Regridding(bridge.simulator, inputs.grid), extrapolation.ranges
    found: dict[int, str] = {}
    others = _judged(extrapolation, stepped)
    values = max(inputs.grid.size, bridge.grid.size) * max(inputs.side.channels, bridge.target.channels)
    for part in torch.tensor(cases).split(max(CHUNK_VALUES // values, 1)):
        given = outside.entering(inputs.take(part))
        implausible = ranges.implausible(extrapolation.description.values(given))
        found |= dict.fromkeys(part[implausible.any(1).cpu()].tolist(), "")
        if not (far := implausible[:, others].any(1)).any():
            continue
        given, numbers = given[far], part[far.cpu()].tolist()
        for faulty, fault in _faults(bridge, extrapolation, given):
            for row in faulty.nonzero()[:, 0].tolist():
                found[numbers[row]] = f"{_place(extrapolation, given[row, None], numbers[row])}. {fault}"
    return found


def too_distant(bridge: Ensembles, given: Tensor, stepped: set[str]) -> Tensor:
    """Which cases `distant_cases` refuses, found with no branches."""
    refused = given.new_zeros(len(given), dtype=torch.bool)
    if not ((extrapolation := bridge.extrapolation) and (others := _judged(extrapolation, stepped))):
        return refused
    for faulty, _ in _faults(bridge, extrapolation, given):
        refused = refused | faulty
    return refused & extrapolation.ranges.implausible(extrapolation.description.values(given))[:, others].any(
        1
    )


def _judged(extrapolation: Extrapolation, stepped: set[str]) -> list[int]:
    """The coordinates for whose sake a case may be refused."""
    own = [extrapolation.source.scales[c].key not in stepped for c in extrapolation.description.channels]
    combined = len(extrapolation.ranges.centre)
    return [place for place, judged in enumerate(own + [all(own[:combined])] * combined) if judged]


def _faults(bridge: Ensembles, extrapolation: Extrapolation, given: Tensor) -> Iterator[tuple[Tensor, str]]:
    """The gravest last."""
    # A bound that was found in the training data need not hold beyond them, and no draw could pass it.
    scales = bridge.target.scales
    shaped = [(i, one.transform) for i, one in enumerate(scales) if isinstance(one.transform, Shaped)]
    mean = extrapolation.mean(given) if shaped else given
    for i, transform in shaped:
        passed = (transform.confined(mean[..., i]) - mean[..., i]).flatten(1).square().mean(1)
        fault = (
            f"There the model takes `{scales[i].name}` past its bounds. If they do not hold there, set "
            "`lower = none` and `upper = none` in its field. Or train on data like it"
        )
        yield passed > 4**2 * extrapolation.model.usual_error[i], fault
    if (shifts := extrapolation.shifts(given, ("probe",), members(range(1), PROBES))) is not None:
        doubts = extrapolation.sizes(shifts).square().mean(1).flatten(1).amax(1).sqrt()
        fault = "There the model's error may be as large as all that it predicts. Train on data like it"
        yield doubts > LARGEST_DOUBT, fault


def _place(extrapolation: Extrapolation, given: Tensor, case: int) -> str:
    """Which of the one case's values is furthest out, and how far."""
    description, ranges, source = extrapolation.description, extrapolation.ranges, extrapolation.source
    values = description.values(given)
    own, (low, high), count = ranges.coordinates(values)[0], ranges.seen, values.shape[1]
    excess = (own - own.clamp(low, high)).abs()
    beyond = excess / (high - low) * ranges.implausible(values)[0]
    channels, taken = description.channels, len(description.places)
    if not beyond[:count].any():
        worst = int(beyond.argmax())
        loudest = ranges.components[:, worst - count].abs().argsort(descending=True)[:2].tolist()
        names = " and ".join(dict.fromkeys(f"`{source.names[channels[i]]}`" for i in loudest))
        noise = float(ranges.noise(values)) * source.scales[channels[loudest[0]]].unit
        return (
            f"case {case} has a combination of values of {names} outside its training range, "
            f"by {excess[worst]:.2g} standard deviations"
        ) + f" (if that is noise, declare `noise = {noise:.2g}`)" * (noise > 0)
    worst = int(beyond[:count].argmax())
    channel = source.scales[channels[worst]]
    if worst < taken:
        value, least, most = (physical_value(channel.transform, x[worst]) for x in (own, low, high))
        digits = 2 - math.floor(math.log10(abs(most - least) or 1))
        span = " to ".join(f"{round(end, digits):.12g}" for end in (least, most))
        return f"`{channel.name}` of case {case} has the value {value:.6g}, and training had {span}"
    what = "an average" if worst < taken + len(description.fields) else "an amplitude"
    return f"`{channel.name}` of case {case} has {what} outside its training range by {beyond[worst]:.0%}"
