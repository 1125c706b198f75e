"""Tuning a peer: a search along each of its settings in turn, which goes on until the best lies inside."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

Settings = dict[str, Any]


def climbed(error: Callable[..., float], ladders: Mapping[str, Sequence[Any]], start: Settings) -> Settings:
    """Settings at which a step up or down any one ladder is no better."""
    error, best = cache(error), None
    while start != best:
        best = start
        for key, ladder in ladders.items():
            while better := next(
                (s for s in _beside(start, key, ladder) if error(**s) < error(**start)), None
            ):
                start = better
    return best


def described(settings: Settings, ladders: Mapping[str, Sequence[Any]]) -> str:
    at_end = {key for key, ladder in ladders.items() if settings[key] in (ladder[0], ladder[-1])}
    return ", ".join(
        f"{key} {value}" + " (the last tried)" * (key in at_end) for key, value in settings.items()
    )


def _beside(settings: Settings, key: str, ladder: Sequence[Any]) -> Iterator[Settings]:
    place = ladder.index(settings[key])
    return (settings | {key: ladder[other]} for other in (place + 1, place - 1) if 0 <= other < len(ladder))
