"""From weighted paths to what the control is trained on."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.processes.condition import Condition
from hsidsl.runtime.processes.control import Control
from hsidsl.runtime.processes.estimator import conditional_scores
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.sampler import Paths


def examples(
    observation: Observation, condition: Condition, model: Control, paths: Paths, y: Tensor, weights: Tensor
) -> tuple[list[Tensor], Tensor]:
    """The arguments of `Control.forward` for the recorded steps, each (steps, rows, ...), and weights."""
    chain, records = observation.chain_for(y), paths.records
    steps, root = [record.step for record in records], math.sqrt(chain.steps)

    def whitened(values: Tensor) -> Tensor:
        return (
            torch.stack([r.proposal.whiten(values[r.step] - r.proposal.mean) for r in records]) * root
        ).float()

    inputs = [torch.stack(column) for column in zip(*(record.inputs for record in records), strict=True)]
    noise, seeking = whitened(paths.noises), paths.ends > paths.ends.new_tensor(steps)[:, None]
    if observation.chain.degenerate or chain.bounds:
        # σ has no inverse, so the target is the step's own noise. The network's own paths are subtracted
        # from the weighted ones, which changes no mean, and leaves no noise once the two laws agree.
        baseline = paths.aided * (weights.mean() ** 2 / weights.square().mean()) * (weights > 0)
        push = torch.stack([record.push for record in records]).float() * root
        gain = ((weights - baseline) / (weights + baseline)).nan_to_num().float()[:, None]
        return [*inputs, noise, push.lerp(noise, gain), 0 * noise[..., :1]], (weights + baseline) * seeking

    until = [stop.step for stop in observation.ahead] + [chain.steps] * (chain.steps - len(observation.ahead))
    window = condition.window or 2 * float(model.statistics.relaxation)
    base = condition.weight.on(chain, window, first=-1, until=chain.times[until, None])
    # Nothing is carried back across a reading or an event's edge, where p(Y | X) has no gradient to carry.
    cut = (
        (torch.arange(1, chain.steps + 1).to(y) == y.new_tensor(until))[:, None, None]
        .to(y)
        .repeat(1, len(y), 1)
    )
    if observation.any_time:
        cut[steps] = torch.stack([record.nearness for record in records if record.nearness is not None])
    shares = torch.ones_like(paths.noises)  # a step that lands has no record
    shares[steps] = model.share(base[steps, None], torch.stack([record.odds for record in records])).to(y)
    noises = paths.noises * (paths.ends > torch.arange(chain.steps, device=y.device)[:, None])[..., None]
    if chain.process.denoising and steps[-1] == chain.steps - 1 and condition.guided:
        # The last noise is by far the largest term of the score, and most of it has nothing to do with Y.
        noises[-1] = records[-1].proposal.mean
    found = conditional_scores(condition.adjoint, chain, paths.states, noises, shares + cut * (1 - shares))
    # The slides regress on S itself, which differs from the conditioned step's mean by O(dt).
    ahead, base = (found.ahead, base) if condition.guided or model.learned else (found.own, 0 * base)
    ahead = ahead.lerp(paths.noises, cut) if condition.guided else ahead
    base = base[steps, None].float().expand(-1, len(y), -1)
    return [*inputs, noise, whitened(ahead), base], weights * seeking
