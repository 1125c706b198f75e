"""Telling whether a run was trained with these settings, and naming what differs."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.runs.migrations.contents import UNKNOWN

LONGEST_VALUE = 40
ROUNDING = 1e-5  # between processors, of a list that was computed in float32


def probe(function: Callable[[Tensor], Tensor], low: float = 0.0, high: float = 1.0) -> list[float]:
    """A function as a setting: its values at points inside (low, high) that no simple fraction meets."""
    shares = (torch.arange(1, 34, dtype=torch.float64) * (math.sqrt(5) - 1) / 2) % 1
    return function(low + (high - low) * shares).flatten().tolist()


def differences(stored: Any, current: Any) -> list[str]:
    """One phrase for each key that differs. Floats agree to 1e-6, since libraries round differently."""
    return list(_differences(stored, json.loads(json.dumps(current)), ""))


def _differences(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif _are_records(old) and _are_records(new) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(pair[0], pair[1], f"{key}[{index}]")
    elif old != UNKNOWN and not _same(old, new):
        was, now = json.dumps(old), json.dumps(new)
        brief = max(len(was), len(now)) <= LONGEST_VALUE
        yield f"{key} was {was} and is now {now}" if brief else f"{key} has changed"


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _same(old: Any, new: Any, rounding: float = 0.0) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        # A function's values may be sums that cancel, so their rounding follows their usual size.
        sizes = sorted(abs(x) for x in old if isinstance(x, float) and math.isfinite(x))
        rounding = ROUNDING * sizes[len(sizes) // 2] if sizes else 0.0
        return len(old) == len(new) and all(_same(a, b, rounding) for a, b in zip(old, new, strict=True))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-6, abs_tol=rounding) or (math.isnan(old) and math.isnan(new))
    return old == new
