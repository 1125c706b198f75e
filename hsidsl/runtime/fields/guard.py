"""Refusing inputs on which a network would be confidently wrong."""

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.channels import Channel
from hsidsl.runtime.fields.envelope import ROUNDING, Envelope, extremes, high_pass, noise_floor, variation
from hsidsl.runtime.fields.side import Side
from hsidsl.runtime.fields.transforms import Shaped, model_value, physical_value
from hsidsl.runtime.fields.warps import TINY

CURE = "Convert it to the training data's units, mark gaps with NaN, or train on data like it"


def refuse_unfamiliar(x: Tensor, side: Side, grid: Grid, first: int = 0) -> None:
    """Raise if measured, standardised cases are unlike training's. `first` numbers them in messages."""
    for values, channel, envelope, noise in zip(
        x.unbind(-1), side.scales, side.envelopes, side.noise, strict=True
    ):
        refuse_gaps(values, channel, envelope, first, side)
        refuse_range(values, channel, envelope, first, exact=not noise)
        refuse_roughness(values, channel, envelope, first, grid, side.grid)


def refuse_gaps(values: Tensor, channel: Channel, envelope: Envelope, first: int, side: Side) -> None:
    gaps, case = (int(worst) for worst in values.isnan().flatten(1).sum(1).max(0))
    points, which = values[0].numel(), f"`{channel.name}` of case {first + case}"
    if side.sparse and not channel.scalar:
        trained = round((1 - envelope.missing) * side.grid.size)
        if points - gaps < max(1, trained * side.observation.fewest):
            raise UserError(
                f"{which} has {points - gaps} readings that the model can use, far fewer than the "
                f"{side.readings} sensors that it was trained for. Give more, or train for these in `observe`"
            )
    elif gaps > side.gappy * points * min(1.25 * envelope.missing + 0.05, 0.5 + envelope.missing / 2):
        usual = f"at most {envelope.missing:.0%}" if side.gappy else "none"
        raise UserError(
            f"{which} is missing (NaN) at {gaps:,} of {points:,} points, and training cases lacked "
            f"{usual}. Fill the gaps, or train for them with `observe`"
        )


def refuse_range(x: Tensor, channel: Channel, envelope: Envelope, first: int, exact: bool) -> None:
    """`exact` says that training added no noise to the channel."""

    def span(*ends: Tensor | float) -> str:
        return " to ".join(f"{physical_value(channel.transform, end):.6g}" for end in ends)

    lows, highs = (ends[:, 0] for ends in extremes(x[..., None]))
    if (case := _first((lows < envelope.allowed[0]) | (highs > envelope.allowed[1]))) is not None:
        which = f"`{channel.name}` of case {first + case}"
        if channel.period:
            raise UserError(f"{which} points far from every direction in the training data. {CURE}")
        if _is_logarithmic(channel) and lows[case] < model_value(channel.transform, 1e10 * TINY):
            raise UserError(
                f"{which} has values of 0 or less, but the training data were positive, and the model takes "
                f'their logarithm. Mark gaps with NaN, or use field("{channel.key}", transform = asinh)'
            )
        raise UserError(
            f"{which} runs from {span(lows[case], highs[case])}, "
            f"far outside the training data's range, {span(*envelope.seen)}. {CURE}"
        )
    if (values := channel.transform.values) and exact:
        # Only the ends are compared, because interpolation to another grid leaves values between them.
        ends, levels = torch.stack([lows.min(), highs.max()]), torch.tensor(envelope.seen, device=x.device)
        near = (ends[:, None] - levels).abs() < 0.02 * levels.diff()
        if not (near.diagonal().all() or (near.any() and ends.diff() < ROUNDING)):
            raise UserError(
                f"`{channel.name}` runs from {span(*ends)}, but the training data's range is just two "
                f"values, {values[0]:g} and {values[1]:g}. Convert it to those units, "
                "or if it is noisy, train with `noise = …` in its field"
            )
        return
    # Where amplitudes vary widely, one faint case is ordinary; many together are not.
    leeway = (envelope.faintest / max(envelope.usual, ROUNDING)) ** (2 / len(x))
    if (found := float(variation(x).nanmedian())) < leeway * envelope.faintest / 4:
        raise UserError(
            f"`{channel.name}` varies by only {found * channel.unit:.3g} over the grid, far below the "
            f"training data's range, where the least was {envelope.faintest * channel.unit:.3g}. {CURE}"
        )


def refuse_roughness(
    x: Tensor, channel: Channel, envelope: Envelope, first: int, grid: Grid, trained: Grid
) -> None:
    for known in envelope.roughness:
        # The same physical lag or a shorter one, over which a familiar field is no rougher.
        lag = int(known.lag * trained.axes[known.axis].spacing / grid.axes[known.axis].spacing + 0.05)
        if 0 < lag * known.order < grid.shape[known.axis]:
            floors = noise_floor(high_pass(x, known.axis, lag, known.order))
            if (case := _first(floors > known.limit)) is not None:
                noise = f"{float(floors[floors > known.limit].median()) * channel.unit:.2g}"
                raise UserError(
                    f"`{channel.name}` of case {first + case} has far more fine detail in its spectrum than "
                    f"the training data, like noise of standard deviation {noise} from an instrument, "
                    "rounding or interpolation. This model would amplify it. Train with that noise: "
                    f'field("{channel.key}", noise = {noise})'
                )


def _is_logarithmic(channel: Channel) -> bool:
    return isinstance(channel.transform, Shaped) and channel.transform.warp.name == "log"


def _first(cases: Tensor) -> int | None:
    return int(cases.nonzero()[0]) if cases.any() else None
