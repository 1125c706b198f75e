"""The values that --parameter names."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from hsidsl.runtime.errors import UserError

MOST_SETTINGS = 10_000
FORM = "Write --parameter a=1.2, or a=0.5:2:16 for 16 values from 0.5 to 2"


def read_parameters(texts: Sequence[str] | None) -> list[dict[str, float]]:
    """Every combination of the values, the last name changing fastest."""
    values: dict[str, list[float]] = {}
    for text in texts or ():
        name, _, numbers = (part.strip() for part in text.partition("="))
        if name in values:
            raise UserError(f"--parameter gives `{name}` twice. {FORM}")
        values[name] = _numbers(text, numbers.replace("−", "-").split(":"))
    if math.prod(map(len, values.values())) > MOST_SETTINGS:
        raise UserError(f"--parameter gives more than {MOST_SETTINGS:,} combinations")
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def _numbers(text: str, parts: list[str]) -> list[float]:
    try:
        if len(parts) == 1:
            return [float(parts[0])]
        low, high, count = parts
        if 2 <= int(count) <= MOST_SETTINGS:
            return np.linspace(float(low), float(high), int(count)).tolist()
    except ValueError:
        pass
    raise UserError(f"--parameter cannot read `{text}`. {FORM}")
