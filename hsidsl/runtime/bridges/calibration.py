"""What held-out cases say of a finished model, since training's residuals understate real ones."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.features import mean_square
from hsidsl.runtime.bridges.interpolant import Sampler
from hsidsl.runtime.bridges.simulation import Simulator
from hsidsl.runtime.bridges.views import choose_views
from hsidsl.runtime.domains import weighed
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.runs import Json

Pair = tuple[Tensor, Tensor]

TEMPERATURES = (0.8, 1, 1.2, 1.5, 2, 3, 5)
LEAST_KRIGED = 0.7  # draws may be too wide for the declared instrument, and yet right for a poorer one
DRAWS, BISECTIONS = 3, 4
FEW_STEPS, CONVERGED_STEPS, MOST_COMPARED = (3, 4, 5, 6, 8, 12), 20, 256
STEP_ERROR = 0.06  # of the spread, in root mean square. The spread itself is then right to about 1%
OVERSHOT = 0.15  # in the factor's logarithm
HARMED = 1.5  # times the CRPS of the draws as they were trained
SIGNIFICANCE = 3.0  # standard errors, where a factor due to chance would move draws off their shapes


def calibration(
    simulator: Simulator, model: ConditionalModel, chunks: Sequence[Pair], turns: Sequence[int]
) -> Json:
    """Facts for the run, from the pairs in `chunks`. μ was trained in the orientations `turns`."""
    if (step := simulator.bridge.calibration_step) is None:
        raise UserError(f"the bridge `{simulator.name}` is paired, so it needs a calibration_step")
    if model.regression.two_valued:
        _set_temperature(model, chunks)
    choose_views(model, turns, chunks)
    given, truth = (torch.cat(parts) for parts in zip(*chunks, strict=True))
    means, _, scales = (
        torch.cat(parts) for parts in zip(*(model.guess(x0)[:3] for x0, _ in chunks), strict=True)
    )
    sizes = scales.flatten(1, -2).amax(1)
    least = LEAST_KRIGED if model.features and model.features.kriging else 0.0
    margin = SIGNIFICANCE if model.shaped or model.vector else 0.0

    shares = model.space.grid.shares(model.space.grid.place_of(given), given.device)
    _set_steps(simulator, model, given[: simulator.grid.rows_per_chunk(given.device) // 2 or 1], step)

    def lacking(inflation: Tensor) -> Tensor:
        model.inflation.copy_(inflation.clamp_min(least))
        found = simulator.simulate(
            given, DRAWS, Sampler(step, chooses_epsilon=True), simulator.randomness("calibration")
        )
        samples = simulator.admissible(found.samples)
        missed, apart = _distances(samples, truth, sizes, shares)
        scores.append((missed - apart / 2).mean(0))
        return error_over_spread(samples, truth, sizes, margin, shares)

    start, scores = model.inflation.clone(), list[Tensor]()
    inflation = settled(lacking, start).clamp_min(least)
    # Draws that miss by a bias look narrow too, but inflating them only magnifies it, as their CRPS shows.
    # The bias is that of a network that has learned a few cases by heart, so its Wiener filter may do better.
    if (harmed := (inflation > start) & (scores[-1] > HARMED * scores[0])).any():
        model.denoiser.trusted.copy_(~harmed)
        gaussian = settled(lacking, start).clamp_min(least)
        model.denoiser.trusted.copy_(~harmed | (scores[-1] > scores[0]))
        inflation = inflation.where(~harmed, start.where(model.denoiser.trusted, gaussian))
    model.inflation.copy_(inflation)
    # Such draws hardly follow it, and more than μ's error warrants would only blur what x0 fixes.
    if model.intricate:
        learned = model.denoiser.variance + 1e-30
        excess = mean_square(((truth - means) / scales).nan_to_num()) / learned
        model.inflation.clamp_(max=excess.sqrt().clamp_min(1))
    return {
        "inflation": model.inflation.tolist(),
        "enough_steps": model.enough_steps,
        "trusted": model.denoiser.trusted.tolist(),
        "views": [list(view) for view in model.regression.views],
        "discord": {name: values.tolist() for name, values in model.discord.named_buffers()},
    }


def _set_steps(
    simulator: Simulator, model: ConditionalModel, given: Tensor, step: Callable[..., Tensor]
) -> None:
    """The fewest with which the ODE ends where it does with many, from the same noise, if any will do."""
    model.enough_steps = None
    if model.shaped:
        return

    def residuals(steps: int) -> Tensor:
        model.enough_steps, noise = steps, simulator.randomness("steps")
        found = simulator.simulate(given[:MOST_COMPARED], 1, Sampler(step, start="noise"), noise).samples[
            :, 0
        ]
        return (found - guess.mean) / guess.scale * model.varies

    guess = model.guess(given[:MOST_COMPARED])
    converged = residuals(CONVERGED_STEPS)
    allowed = STEP_ERROR**2 * (mean_square(converged) + 1e-6 * mean_square(converged).max())
    close = (n for n in FEW_STEPS if (mean_square(residuals(n) - converged) <= allowed).all())
    model.enough_steps = next(close, None)


def settled(lacking: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """The inflation at which no factor is `lacking`.

    Draws that keep to their shapes follow it less than in proportion, so it takes a second step. Rare flips
    between two values follow it far more, so a step that overshot is taken back by bisection.
    """
    first = lacking(start)
    near, far = start, start * first
    second = lacking(far)
    overshot = (first.log() * second.log() < 0) & (second.log().abs() > OVERSHOT)
    for _ in range(BISECTIONS if overshot.any() else 0):
        middle = (near * far).sqrt()
        short = lacking(middle).log() * first.log() > 0
        near, far = middle.where(short, near), far.where(short, middle)
    return torch.where(overshot, (near * far).sqrt(), start * first * second)


def error_over_spread(
    samples: Tensor, truth: Tensor, sizes: Tensor, margin: float = 0.0, shares: Tensor | None = None
) -> Tensor:
    """For each channel. Calibrated draws are as far from the truth as from one another, whatever their law.

    Distances are not squared, and are relative to the cases' `sizes`, so that no few cases decide for all.
    It is 1 where the two distances are within `margin` standard errors.
    """
    missed, apart = _distances(samples, truth, sizes, shares)
    factor = (2 * (missed.mean(0) / apart.mean(0)) ** 2 - 1).clamp(0.2**2, 100**2).sqrt()  # exact if Gaussian
    excess = missed - apart
    return factor.masked_fill(
        excess.mean(0).abs() < margin * excess.std(0, correction=0) / len(excess) ** 0.5, 1
    )


def _distances(samples: Tensor, truth: Tensor, sizes: Tensor, shares: Tensor | None) -> tuple[Tensor, Tensor]:
    """Of draws from the truth and from one another, (case, channel)."""
    known = ~truth.isnan()[:, None]
    missed, apart = (
        weighed((samples - other).abs().where(known, 0).mean(1), shares).flatten(1, -2).mean(1) / sizes
        + 1e-30
        for other in (truth[:, None], samples.roll(1, 1))
    )
    return missed, apart


def _set_temperature(model: ConditionalModel, chunks: Sequence[Pair]) -> None:
    temperature, errors = model.regression.temperature, []
    for candidate in TEMPERATURES:
        temperature.fill_(candidate)
        missed = torch.cat([model.regression(given).mean - truth for given, truth in chunks])
        errors.append(mean_square(missed.nan_to_num()))
    temperature.copy_(temperature.new_tensor(TEMPERATURES)[torch.stack(errors).argmin(0)])
