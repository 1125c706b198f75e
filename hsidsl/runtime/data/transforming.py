"""The data in one bridge's own units, with the bounds, warps and angles that suit its use of each side."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from hsidsl.runtime.data.dataset import Dataset
from hsidsl.runtime.data.fitting import with_envelopes
from hsidsl.runtime.data.pairs import Cases, Pairs, Store
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.channels import Channel, physical_places
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.field_set import pack_mask
from hsidsl.runtime.fields.observations import ReadingNoise
from hsidsl.runtime.fields.survey import Survey, survey
from hsidsl.runtime.fields.transform_choice import choose, describe, refuse_breaches
from hsidsl.runtime.fields.transforms import StoredTransform

MOST_DESCRIBED = 8

# By side and by the channel's place, as JSON. A channel that is not listed stays plainly standardised.
Transforms = dict[str, dict[str, list[dict[str, Any]]]]


def find_transforms(data: Dataset, given: Collection[str], drawn: Collection[str]) -> Transforms:
    """From all that training sees, so that no validation case lies beyond a bound."""
    _refuse_contradictions(data)
    surveys = {column: survey(column, rows) for column, rows in _seen_rows(data).items()}
    found: Transforms = {}
    for name, side in data.sides.items():
        columns = [store.column for store in data.train.sides[name].stores]
        surveyed: list[tuple[Column, Survey]] = [
            (column, own) for column in columns for own in surveys[column]
        ]
        for place, (channel, (column, own)) in enumerate(zip(side.scales, surveyed, strict=True)):
            noise = side.noise[place] * channel.unit if name in given else 0.0
            if chosen := choose(
                channel, column.layout.field, own, column.labels.period, noise, name in drawn
            ):
                found.setdefault(name, {})[str(place)] = _ADAPTER.dump_python(list(chosen), mode="json")
    return found


def transformed(data: Dataset, transforms: Transforms) -> Dataset:
    """`data` is as it was loaded, and so plainly standardised."""
    if not transforms:
        return data
    stores: dict[tuple[Column, tuple[Channel, ...]], Store] = {}

    def restored(store: Store, name: str, first: int) -> Store:
        channels = _channels(store.channels, transforms[name], first)
        if (key := (store.column, channels)) not in stores:
            if _same_values(channels):
                stores[key] = copy.copy(store)
                stores[key].channels = channels
            else:
                stores[key] = Store(store.column, channels, store.device)
        return stores[key]

    def moved(cases: Cases, name: str) -> Cases:
        firsts = np.cumsum([0, *(len(store.channels) for store in cases.stores)]).tolist()
        return replace(
            cases, stores=[restored(s, name, n) for s, n in zip(cases.stores, firsts, strict=False)]
        )

    def part(pairs: Pairs) -> Pairs:
        return replace(
            pairs, sides=pairs.sides | {name: moved(pairs.sides[name], name) for name in transforms}
        )

    train, validation, test = map(part, (data.train, data.validation, data.test))
    own_parts = (train, validation, test)[: 2 + data.test_is_held_out]
    sides = {
        name: _side(data.sides[name], own, [pairs.sides[name] for pairs in own_parts])
        for name, own in transforms.items()
    }
    return replace(data, train=train, validation=validation, test=test, sides=data.sides | sides)


def summary(data: Dataset, transforms: Transforms) -> str:
    phrases = list(dict.fromkeys(_descriptions(data, transforms)))
    listed = "; ".join(phrases[:MOST_DESCRIBED]) + "; …" * (len(phrases) > MOST_DESCRIBED)
    return f"{listed}. To change one, set that key in its `field`, or set it to `none`."


def _descriptions(data: Dataset, transforms: Transforms) -> Iterator[str]:
    """One phrase for each field, or for each of its channels where they differ."""
    for name, own in transforms.items():
        channels = data.sides[name].scales
        phrases = {int(place): describe(_ADAPTER.validate_python(found)[0]) for place, found in own.items()}
        for place, phrase in phrases.items():
            key = channels[place].key
            alike = all(phrases.get(i) == phrase for i, other in enumerate(channels) if other.key == key)
            yield f"`{key if alike else channels[place].name}` has {phrase}"


_ADAPTER: TypeAdapter[list[StoredTransform]] = TypeAdapter(list[StoredTransform])


def _refuse_contradictions(data: Dataset) -> None:
    """In any case, so that a test case's does not wait until training is over."""
    parts = (data.train, data.test)
    for store in {store: None for pairs in parts for cases in pairs.sides.values() for store in cases.stores}:
        column, field = store.column, store.column.layout.field
        if column.layout.complex and (field.limited or field.turn(None)):
            raise UserError(f"`{field.key}` is complex, so it can have no bound, logarithm or period")
        if field.limited:
            for channel, own in zip(store.channels, survey(column, np.arange(len(column))), strict=True):
                refuse_breaches(channel.name, field, own)


def _seen_rows(data: Dataset) -> dict[Column, np.ndarray]:
    """Both ends of a time series read one column, and so get the same warp."""
    rows: dict[Column, list[np.ndarray]] = {}
    for cases in (*data.train.sides.values(), *data.validation.sides.values()):
        for store, own in zip(cases.stores, cases.rows, strict=True):
            rows.setdefault(store.column, []).append(own[cases.frames])
    return {column: np.unique(np.concatenate(parts)) for column, parts in rows.items()}


def _channels(plain: tuple[Channel, ...], own: dict[str, Any], first: int = 0) -> tuple[Channel, ...]:
    return tuple(
        replace(channel, transform=transform)
        for place, channel in enumerate(plain, first)
        for transform in _ADAPTER.validate_python(own.get(str(place), [])) or [channel.transform]
    )


def _same_values(channels: tuple[Channel, ...]) -> bool:
    """Bounds without a gap leave the data as they were, so they need no second copy."""
    return all(channel.transform.affine and not channel.period for channel in channels)


def _side(plain: FieldSet, own: dict[str, Any], parts: list[Cases]) -> FieldSet:
    scales = _channels(plain.scales, own)
    if _same_values(scales):
        return replace(plain, scales=scales)
    places = physical_places(scales)
    std = tuple(plain.noise[i] * plain.scales[i].unit / c.unit for i, c in zip(places, scales, strict=True))
    noise = ReadingNoise(std, tuple(channel.scalar for channel in scales))
    side = replace(
        plain,
        scales=scales,
        observation=replace(plain.observation, noise=noise),  # type: ignore[type-var]
        packed_mask=None if plain.mask is None else pack_mask(plain.mask[..., places].numpy()),
    )
    return with_envelopes(side, *parts)
