"""The cases that a model cannot answer for: those that the data's guard refuses, and those that it does."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.novelty import novelty
from hsidsl.runtime.bridges.simulation import Ensemble
from hsidsl.runtime.data import Inputs
from hsidsl.runtime.data.held_inputs import HeldInputs
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields.envelope import LEAST_MARGIN
from hsidsl.runtime.fields.guard import Refusal, Refusals, add, beyond
from hsidsl.runtime.inference.distant import distant_cases
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.resolution import Regridding
from hsidsl.runtime.randomness import Rows, members

CHUNK_VALUES = 2**22
LEAST_TOLERATED = 0.01  # standard deviations; interpolating from another grid can lose about this much
LARGEST_COVERED = 0.5  # standard deviations
OWN_ERRORS = 3.0  # or this many times the model's own error, if that is more: a rollout's steps add up


@dataclass(frozen=True)
class Verdicts:
    refused: dict[int, str]  # each case's reason
    disturbed: dict[int, float]  # the size of each case's disturbance, which its spread is to cover
    extrapolated: int = 0  # cases that lie beyond the training data, and are answered


def verdicts_on(
    bridge: Ensembles, inputs: Inputs | HeldInputs, cases: Sequence[int] | None = None
) -> Verdicts:
    """A model that steps a field forward passes a small disturbance on at about its size, and refuses none.

    Its own results are disturbed by its errors, and must be fit to be given back to it.
    """
    cases = range(len(inputs)) if cases is None else cases
    refusals, source = {case: inputs.refusals[case] for case in cases if case in inputs.refusals}, inputs.side
    _add_novelties(refusals, bridge, inputs, cases)
    stepped = stepped_keys(bridge)
    largest, model = LARGEST_COVERED, bridge.model
    if isinstance(model, ConditionalModel):
        own = OWN_ERRORS * float((model.mean_square_error.sqrt() * model.inflation).max())
        largest = min(max(largest, own), 1.0)  # noise as large as the field leaves nothing to forecast from
    disturbed = {
        case: one.size
        for case, one in refusals.items()
        if one.channel is not None and source.scales[one.channel].key in stepped and one.size <= largest
    }
    refused = {case: refusals[case].reason for case in refusals.keys() - disturbed}
    distant = distant_cases(bridge, inputs, [case for case in cases if case not in refused], stepped)
    refused |= {case: reason for case, reason in distant.items() if reason}
    covered = {case: size for case, size in disturbed.items() if case not in refused}
    return Verdicts(dict(sorted(refused.items())), covered, len(distant.keys() - refused))


def stepped_keys(bridge: Ensembles) -> set[str]:
    """Of the inputs that may be the model's own results."""
    source = bridge.source
    if not source or source.sparse or bridge.simulator.bridge.given != "x0":
        return set()
    return {channel.key for channel in bridge.target.scales} & {channel.key for channel in source.scales}


def covering(
    bridge: Ensembles, found: Ensemble, grid: Grid, disturbed: Mapping[int, float], seed: int, cases: range
) -> Ensemble:
    """With the model's own noise added to each case's draws, at the size of that case's disturbance."""
    samples, inner = found.samples, tuple(range(1, grid.ndim + 3))
    sizes = samples.new_tensor([disturbed.get(case, 0.0) for case in cases])
    random = Rows(("disturbed", seed), members(cases, samples.shape[1]).flatten(0, 1), bridge.device)
    noise = bridge.grid.move(bridge.noise.draw(random, samples.shape[-1]), grid).reshape(samples.shape)
    scales = sizes.view(-1, *[1] * len(inner)) / noise.square().mean(inner, keepdim=True).sqrt()
    widened = bridge.target.confined(bridge.simulator.admissible(samples + scales * noise))
    laws = bridge.invariants
    widened = laws.restored(widened, samples) if grid == bridge.grid else laws.pinned(widened, grid)
    return replace(found, samples=widened.masked_fill(samples.isnan(), math.nan))


def _add_novelties(
    refusals: Refusals, bridge: Ensembles, inputs: Inputs | HeldInputs, cases: Sequence[int]
) -> None:
    model, source, outside = bridge.model, inputs.side, Regridding(bridge.simulator, inputs.grid)
    open_cases = [case for case in cases if case not in refusals or refusals[case].channel is not None]
    if not (open_cases and isinstance(model, ConditionalModel) and model.features):
        return
    step = max(CHUNK_VALUES // (inputs.grid.size * source.channels), 1)
    parts: Iterator[Tensor] = (
        outside.entering(inputs.take(part)) for part in torch.tensor(open_cases).split(step)
    )
    if bridge.extrapolation:
        parts = map(bridge.extrapolation.shown, parts)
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
