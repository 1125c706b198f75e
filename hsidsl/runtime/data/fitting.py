"""Fitting a side to its training cases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from hsidsl.runtime.data.pairs import Cases
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, FieldSet, Observe
from hsidsl.runtime.fields.channels import Channel
from hsidsl.runtime.fields.envelope import RISK, extremes, fit_envelope
from hsidsl.runtime.fields.field_set import pack_mask
from hsidsl.runtime.fields.observations import Observation, ReadingNoise, WholeField
from hsidsl.runtime.fields.sensors import FixedSensors, place_sensors
from hsidsl.runtime.fields.spaces import sensors_on_host
from hsidsl.runtime.io import scratch
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.subsets import spread_out

SAME_VALUE = 1e-4  # standard deviations


def fit_field_set(
    cases: Cases,
    fields: Sequence[Field],
    observe: Observe | None,
    masks: Sequence[np.ndarray],
    held_out: Sequence[Cases],
) -> FieldSet:
    grid = cases.grid
    own = zip(cases.stores, masks, strict=True)
    mask = np.concatenate([store.column.spread(torch.from_numpy(x)[None], grid)[0] for store, x in own], -1)
    mask &= grid.pooled(torch.from_numpy(mask).float()).numpy() == 1
    scales = _named_apart([channel for store in cases.stores for channel in store.channels])
    deviations = tuple(
        (observe.noise if observe and observe.noise and not channel.scalar else field.noise) / channel.unit
        for field, store in zip(fields, cases.stores, strict=True)
        for channel in store.channels
    )
    noise = ReadingNoise(deviations, tuple(channel.scalar for channel in scales))
    present = torch.from_numpy((~mask & ~np.array(noise.scalar)).any(-1))
    side = FieldSet(
        grid,
        layouts=tuple(store.column.layout for store in cases.stores),
        scales=_joined(scales, cases),
        observation=_instrument(observe, noise, cases, present) if observe else WholeField(noise),
        gappy=observe is not None or any(store.column.gappy for store in cases.stores),
        packed_mask=pack_mask(mask),
    )
    return with_envelopes(side, cases, *held_out)


def _joined(scales: tuple[Channel, ...], cases: Cases) -> tuple[Channel, ...]:
    some = cases.take(spread_out(len(cases), 8)).nan_to_num()
    if (joined := cases.grid.joined(some)) is some:
        return scales
    alike = ((joined - some).abs().flatten(0, -2).amax(0) < SAME_VALUE).tolist()
    return tuple(replace(channel, joined=same) for channel, same in zip(scales, alike, strict=True))


def _instrument(observe: Observe, noise: ReadingNoise, cases: Cases, present: torch.Tensor) -> Observation:
    columns = [store.column for store in cases.stores if not store.column.selection.scalar]
    spaces = list(dict.fromkeys(space for column in columns if (space := column.layout.field.space)))
    if not spaces:
        return place_sensors(observe, noise, cases.grid, present)
    if len(spaces) > 1:
        raise UserError(f"`observe` reads one space, and not both `{spaces[0].name}` and `{spaces[1].name}`")
    found = place_sensors(observe, noise, spaces[0].own, spaces[0].picked(present[..., None])[..., 0])
    return sensors_on_host(found, spaces[0]) if isinstance(found, FixedSensors) else found


def _named_apart(channels: list[Channel]) -> tuple[Channel, ...]:
    """Two fields may share a key, at different times, and results are reported by name."""
    counts = Counter(channel.name for channel in channels)
    return tuple(
        replace(c, name=f"{c.name}#{i}") if counts[c.name] > 1 else c for i, c in enumerate(channels)
    )


def with_envelopes(side: FieldSet, *parts: Cases) -> FieldSet:
    """From the held-out cases too, since a time series drifts, and a run must not refuse its own data.

    The range comes from every case, and the dearer statistics from an even selection of them.
    """
    cases = replace(parts[0], frames=np.concatenate([part.frames for part in parts]))
    values = side.grid.size * side.channels
    step = max(1, scratch.LARGE // 16 // values)
    # Filled in place: small results kept between the large blocks would fragment the heap without bound.
    lows, highs = torch.empty(2, len(cases), side.channels)
    for start in range(0, len(cases), step):
        block = slice(start, start + step)
        lows[block], highs[block] = extremes(cases.take(block))
    count = min(len(cases), max(8, scratch.LARGE // 4 // values), 2000)
    measured = side.measure(cases.placed(spread_out(len(cases), count)).cpu(), Draws([("envelope",)], count))
    envelopes = []
    for i, (channel, noise) in enumerate(zip(side.scales, side.noise, strict=True)):
        known = lows[:, i].isfinite()
        smooth = not (side.sparse or channel.scalar or (channel.transform.values and not noise))
        smooth &= side.grid.regular
        envelopes.append(
            fit_envelope(
                measured[..., i],
                lows[known, i] - 4 * noise,
                highs[known, i] + 4 * noise,
                smooth,
                RISK / side.channels,
            )
        )
    return replace(side, envelopes=tuple(envelopes))
