"""The cases that a model cannot answer for: those that the data's guard refuses, and those that it does."""

import torch

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.novelty import novelty
from hsidsl.runtime.data import Inputs
from hsidsl.runtime.fields.envelope import LEAST_MARGIN
from hsidsl.runtime.fields.guard import Refusal, Refusals, add, beyond
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.resolution import Regridding

CHUNK_VALUES = 2**22
LEAST_TOLERATED = 0.01  # standard deviations; interpolating from another grid can lose about this much
TRIAL_DRAWS = 4
COVERED = 2.0  # times the spread; a draw is √2 times its spread from the truth


def refused_cases(bridge: Ensembles, inputs: Inputs) -> dict[int, str]:
    """Each with its reason."""
    refusals = dict(inputs.refusals)
    _add_novelties(refusals, bridge, inputs)
    covered = _covered(refusals, bridge, inputs)
    return {case: refusals[case].reason for case in sorted(refusals) if case not in covered}


def _add_novelties(refusals: Refusals, bridge: Ensembles, inputs: Inputs) -> None:
    model, source, outside = bridge.model, inputs.side, Regridding(bridge.simulator, inputs.grid)
    open_cases = [
        case for case in range(len(inputs)) if case not in refusals or refusals[case].channel is not None
    ]
    if not (open_cases and isinstance(model, ConditionalModel) and model.features):
        return
    step = max(CHUNK_VALUES // (inputs.grid.size * source.channels), 1)
    parts = (outside.entering(inputs.take(part)) for part in torch.tensor(open_cases).split(step))
    patterns, noises = torch.cat([novelty(model.features, given, source).cpu() for given in parts], 1)
    # Modes that training never excited are clipped, which is harmless only if little is lost.
    tolerated = max(LEAST_TOLERATED, float(model.mean_square_error.max().sqrt()))
    for i, (channel, envelope) in enumerate(zip(source.scales, source.envelopes, strict=True)):
        known_pattern, known_noise = (LEAST_MARGIN * size for size in envelope.novelty)
        for row in beyond(patterns[:, i] / max(tolerated, known_pattern)):
            case, size = open_cases[row], float(patterns[row, i])
            reason = (
                f"`{channel.name}` of case {case} has a pattern that training never saw, such as an offset "
                f"or a new wave, of {size:.2g} standard deviations. Check its units and axes, or train on "
                "data like it"
            )
            add(refusals, case, Refusal(reason, i, size))
        for row in beyond(noises[:, i] / max(known_noise, 1e-30)):
            case, size = open_cases[row], float(noises[row, i])
            reason = (
                f"`{channel.name}` of case {case} is rougher than the training data, like noise of standard "
                f"deviation {size * channel.unit:.2g} from an instrument, rounding or misplaced readings. "
                f"Train with that noise: `noise = {size * channel.unit:.2g}`"
            )
            add(refusals, case, Refusal(reason, i, size))


def _covered(refusals: Refusals, bridge: Ensembles, inputs: Inputs) -> set[int]:
    """A model that steps a field forward passes a disturbance on, so its spread covers a small one.

    Its own results are disturbed by as much as their spread, and must be fit to be given back to it.
    """
    source, target = inputs.side, bridge.target
    stepped = {
        i: [j for j, other in enumerate(target.scales) if other.key == channel.key]
        for i, channel in enumerate(source.scales)
    }
    forward = bridge.simulator.bridge.given == "x0" and not source.sparse
    doubtful = [
        case for case, one in refusals.items() if forward and one.channel is not None and stepped[one.channel]
    ]
    step = max(CHUNK_VALUES // (inputs.grid.size * target.channels * TRIAL_DRAWS), 1)
    covered = set()
    for first in range(0, len(doubtful), step):
        cases = doubtful[first : first + step]
        draws = bridge.ensemble(inputs.take(cases), inputs.grid, TRIAL_DRAWS).samples
        spreads = draws.var(1).flatten(1, -2).nanmean(1).sqrt().tolist()
        for case, spread in zip(cases, spreads, strict=True):
            refusal = refusals[case]
            assert refusal.channel is not None
            widest = max(spread[j] * target.scales[j].unit for j in stepped[refusal.channel])
            if refusal.size * source.scales[refusal.channel].unit <= COVERED * widest:
                covered.add(case)
    return covered
