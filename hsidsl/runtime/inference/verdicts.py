"""The cases that a model cannot answer for: those that the data's guard refuses, and those that it does."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.features import LOUDEST_NOISE
from hsidsl.runtime.bridges.novelty import novelty
from hsidsl.runtime.bridges.objective import per_row
from hsidsl.runtime.bridges.simulation import Ensemble
from hsidsl.runtime.data import Inputs
from hsidsl.runtime.data.held_inputs import HeldInputs
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields.envelope import LEAST_MARGIN
from hsidsl.runtime.fields.guard import Fault, Refusals, add, beyond, faults_in, refusal
from hsidsl.runtime.inference.distant import distant_cases, too_distant
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.resolution import Regridding
from hsidsl.runtime.randomness import Draws, Rows, members

CHUNK_VALUES = 2**22
LEAST_TOLERATED = 0.01  # standard deviations; interpolating from another grid can lose about this much
LARGEST_COVERED = 0.5  # standard deviations
HARMLESS = 0.2  # of μ's usual error, which would then grow by 2%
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
    stepped, largest = stepped_keys(bridge), _largest_covered(bridge)
    small = {case: one for case, one in refusals.items() if one.channel is not None}
    rounded = _rounded_cases(bridge, inputs, {case: one.size for case, one in small.items()})
    disturbed = {
        case: one.size
        for case, one in small.items()
        if source.scales[one.channel or 0].key in stepped and one.size <= largest
    }
    refused = {case: refusals[case].reason for case in refusals.keys() - disturbed - rounded}
    distant = distant_cases(bridge, inputs, [case for case in cases if case not in refused], stepped)
    refused |= {case: reason for case, reason in distant.items() if reason}
    covered = {case: size for case, size in disturbed.items() if case not in refused}
    return Verdicts(dict(sorted(refused.items())), covered, len(distant.keys() - refused))


def verdicts_in_graph(bridge: Ensembles, given: Tensor) -> tuple[Tensor, Tensor]:
    """Which cases are refused, and each one's disturbance, with no reasons and no branches."""
    source, stepped = bridge.source, stepped_keys(bridge)
    assert source is not None
    faults = [*faults_in([given], source, bridge.grid, range(source.channels)), *_novelties(bridge, [given])]
    sizes, coverable = given.new_zeros(len(given)), torch.zeros_like(faults[0].cases)
    for fault in faults:
        own = (torch.full_like(sizes, math.inf) if fault.sizes is None else fault.sizes).where(
            fault.cases, 0.0
        )
        worse = own > sizes
        coverable = coverable | worse if source.scales[fault.channel].key in stepped else coverable & ~worse
        sizes = own.where(worse, sizes)
    covered = coverable & (sizes <= _largest_covered(bridge))
    refused = (sizes > 0) & ~covered & ~_only_rounded(bridge, given, sizes)
    refused = refused | given.isinf().flatten(1).any(1) | too_distant(bridge, given, stepped)
    return refused, sizes.where(covered & ~refused, 0.0)


def _largest_covered(bridge: Ensembles) -> float:
    if not isinstance(model := bridge.model, ConditionalModel):
        return LARGEST_COVERED
    own = OWN_ERRORS * float((model.mean_square_error.sqrt() * model.inflation).max())
    return min(max(LARGEST_COVERED, own), 1.0)  # Noise as large as the field leaves nothing to forecast from.


def _rounded_cases(bridge: Ensembles, inputs: Inputs | HeldInputs, sizes: Mapping[int, float]) -> set[int]:
    found, outside = set[int](), Regridding(bridge.simulator, inputs.grid)
    cases = torch.tensor([case for case, size in sizes.items() if size <= LOUDEST_NOISE], dtype=torch.long)
    for part in cases.split(inputs.grid.rows_per_chunk(bridge.device)) if len(cases) else ():
        given = outside.entering(inputs.take(part))
        own = given.new_tensor([sizes[case] for case in part.tolist()])
        found.update(part[_only_rounded(bridge, given, own).cpu()].tolist())
    return found


@torch.no_grad()
def _only_rounded(bridge: Ensembles, given: Tensor, sizes: Tensor) -> Tensor:
    """Whether each disturbance is as faint as 16 bits leave, and as much again hardly moves μ."""
    model, faint = bridge.model, sizes <= LOUDEST_NOISE
    if not (isinstance(model, ConditionalModel) and (features := model.features)):
        return torch.zeros_like(faint)
    white = Draws([("rounding",)], 1, given.device).normal(*given.shape[1:])
    noisy = given + per_row(sizes.where(faint, 0.0), given) * white
    before, after = (model.regression(features.familiar(x)).mean for x in (given, noisy))
    change = (after - before).square().flatten(1, -2).mean(1)
    return faint & (change <= HARMLESS**2 * model.usual_error).all(1)


def stepped_keys(bridge: Ensembles) -> set[str]:
    """Of the inputs that may be the model's own results."""
    source = bridge.source
    if not source or source.sparse or bridge.simulator.bridge.given != "x0":
        return set()
    return {channel.key for channel in bridge.target.scales} & {channel.key for channel in source.scales}


def covering(
    bridge: Ensembles, found: Ensemble, grid: Grid, sizes: Tensor, seed: int, cases: range
) -> Ensemble:
    """With the model's own noise added to each case's draws, at the size of that case's disturbance."""
    samples = found.samples
    random = Rows(("disturbed", seed), members(cases, samples.shape[1]).flatten(0, 1), bridge.device)
    noise = bridge.grid.move(bridge.noise.draw(random, samples.shape[-1]), grid).reshape(samples.shape)
    scales = sizes.to(samples).view(-1, *[1] * (samples.ndim - 1)) / bridge.noise_rms
    widened = bridge.target.confined(bridge.simulator.admissible(samples + scales * noise))
    laws = bridge.invariants
    widened = laws.restored(widened, samples) if grid == bridge.grid else laws.pinned(widened, grid)
    return replace(found, samples=widened.masked_fill(samples.isnan(), math.nan))


def _add_novelties(
    refusals: Refusals, bridge: Ensembles, inputs: Inputs | HeldInputs, cases: Sequence[int]
) -> None:
    source, outside = inputs.side, Regridding(bridge.simulator, inputs.grid)
    open_cases = [case for case in cases if case not in refusals or refusals[case].channel is not None]
    step = max(CHUNK_VALUES // (inputs.grid.size * source.channels), 1)
    parts = (outside.entering(inputs.take(part)) for part in torch.tensor(open_cases).split(step))
    for fault in _novelties(bridge, parts) if open_cases else ():
        for row in fault.cases.nonzero()[:, 0].tolist():
            add(refusals, open_cases[row], refusal(fault, row, source, f"case {open_cases[row]}"))


def _novelties(bridge: Ensembles, parts: Iterable[Tensor]) -> Iterator[Fault]:
    model, source = bridge.model, bridge.source
    if not (source and isinstance(model, ConditionalModel) and model.features):
        return
    parts = map(bridge.extrapolation.shown, parts) if bridge.extrapolation else parts
    patterns, noises = torch.cat([novelty(model.features, given, source) for given in parts], 1).mT
    # Modes that training never excited are clipped, which is harmless only if little is lost.
    tolerated = max(LEAST_TOLERATED, float(model.mean_square_error.max().sqrt()))
    for i, (channel, envelope) in enumerate(zip(source.scales, source.envelopes, strict=True)):
        known_pattern, known_noise = (LEAST_MARGIN * size for size in envelope.novelty)
        pattern, noise = patterns[i], noises[i]
        yield Fault(
            beyond(pattern / max(tolerated, known_pattern)), i, partial(_new_pattern, pattern), pattern
        )
        yield Fault(beyond(noise / max(known_noise, 1e-30)), i, partial(_noisy, noise * channel.unit), noise)


def _new_pattern(sizes: Tensor, row: int) -> str:
    return (
        f"has a pattern that training never saw, such as an offset or a new wave, of {sizes[row]:.2g} "
        "standard deviations. Check its units and axes, or train on data like it"
    )


def _noisy(sizes: Tensor, row: int) -> str:
    return (
        f"is rougher than the training data, like noise of standard deviation {sizes[row]:.2g} from an "
        f"instrument, rounding or misplaced readings. Train with that noise: `noise = {sizes[row]:.2g}`"
    )
