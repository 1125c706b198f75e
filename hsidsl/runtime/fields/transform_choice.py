"""Giving a channel the bounds, warp or period that its field declares, or that its data show."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.bound_finding import bound_at, find_lower, rounding
from hsidsl.runtime.fields.channels import Channel
from hsidsl.runtime.fields.settings import Field
from hsidsl.runtime.fields.survey import Survey
from hsidsl.runtime.fields.transforms import Angle, Bound, Shaped, Transform
from hsidsl.runtime.fields.warp_finding import find_warp, fitted_asinh
from hsidsl.runtime.fields.warps import Warp

NOISE_WIDTHS = 3.0  # a warp is linear over this many standard deviations of an instrument's noise


def choose(
    channel: Channel, field: Field, survey: Survey, period: float | None, noise: float, drawn: bool
) -> tuple[Transform, ...]:
    """The transforms that replace the channel's plain one, if any. An angle has two.

    `period` is the file's, and `noise` that of the instrument if the channel is an input. Only a channel
    that is `drawn` gets bounds.
    """
    plain = channel.transform
    if plain.values or not plain.std:
        return ()
    if turn := field.turn(period):
        return _angle(survey, turn)
    warp = _warp(field, survey, noise)
    lower = _bound(field.lower, survey, warp, 1) if drawn else None
    upper = _bound(field.upper, survey.mirrored(), warp, -1) if drawn else None
    if warp.name == "log" and lower and lower.value <= 0:
        lower = None
    if warp.name == "none":
        bounded = Shaped(plain.mean, plain.std, plain.std, warp, plain.mean, plain.std, lower, upper)
        return (bounded,) if lower or upper else ()
    values = torch.from_numpy(survey.values)
    centre, spread = float(warp(values).mean()), float(warp(values).std(correction=0)) or 1.0
    unit = spread / float(warp.slope(values).median())
    return (Shaped(plain.mean, plain.std, unit, warp, centre, spread, lower, upper),)


def describe(transform: Transform) -> str:
    """As the keys of a `field` that would say the same."""
    if isinstance(transform, Angle):
        return f"period = {transform.period:g}"
    assert isinstance(transform, Shaped)
    keys = [f"transform = {transform.warp.name}"] * (transform.warp.name != "none")
    for key, bound in (("lower", transform.lower), ("upper", transform.upper)):
        keys += [f"{key} = {bound.value:.7g}{' (with values on it)' * bool(bound.gap)}"] if bound else []
    return ", ".join(keys)


def refuse_breaches(name: str, field: Field, survey: Survey) -> None:
    if not len(survey.lows):
        return
    low, high = float(survey.lows.min()), float(survey.highs.max())
    for key, stated, excess in (("lower", field.lower, -survey.lows), ("upper", field.upper, survey.highs)):
        if isinstance(stated, int | float):
            slack = max(rounding(survey), 1e-7 * abs(stated))
            if cases := np.count_nonzero(excess > (stated if key == "upper" else -stated) + slack):
                raise UserError(
                    f"`{name}` is declared with {key} = {stated:g}, but runs from {low:.7g} to {high:.7g}, "
                    f"and passes that bound in {cases:,} of {len(excess):,} cases. Change the bound, mend "
                    "the data, or if such a value marks a gap, set `fill`"
                )
    if field.transform == "log" and low <= 0:
        raise UserError(
            f"`{name}` is declared with transform = log, but it goes down to {low:.7g}, which has no "
            "logarithm. Use transform = asinh"
        )


def _warp(field: Field, survey: Survey, noise: float) -> Warp:
    if field.transform is None:
        warp = find_warp(survey)
    else:
        warp = fitted_asinh(survey) if field.transform == "asinh" else Warp(field.transform)
    if not noise or warp.name == "none":
        return warp
    # Noisy readings of a positive field can be negative, and a warp must not magnify their noise.
    width = warp.width if warp.name == "asinh" else 0.0
    return Warp("asinh", warp.origin, max(width, NOISE_WIDTHS * noise))


def _bound(stated: float | Literal["none"] | None, survey: Survey, warp: Warp, sign: int) -> Bound | None:
    if stated == "none":
        return None
    bound = find_lower(survey, warp.name == "log") if stated is None else bound_at(sign * stated, survey)
    return bound and replace(bound, value=sign * bound.value + 0.0)


def _angle(survey: Survey, period: float) -> tuple[Angle, ...]:
    low, high, per_radian = float(survey.lows.min()), float(survey.highs.max()), period / math.tau
    slack = 1e-6 * period
    usual = (s for s in (0.0, -period / 2, -period) if s - slack <= low and high <= s + period + slack)
    start = next(usual, (low + high - period) / 2)
    mean = float(np.angle(np.exp(1j * survey.values / per_radian).mean()))
    turned = np.exp(1j * (survey.values / per_radian - mean))
    std = float(np.sqrt(np.mean(np.angle(turned) ** 2))) * per_radian or period
    # The cosine is scaled as the sine is, or it would magnify the noise of an angle that varies little.
    spread = float(np.sqrt(turned.var() / 2)) or 1.0
    centre = turned.mean()
    cosine = Angle(mean * per_radian, std, spread * per_radian, period, start, "cosine", centre.real, spread)
    return cosine, replace(cosine, part="sine", centre=centre.imag)
