"""The error that commands print as a message rather than a traceback."""

from numbers import Integral
from typing import Any


class UserError(Exception):
    """A fault in the user's data, settings or run. The message names the cause and the cure."""


def whole_number(name: str, value: Any, least: int | None = None) -> int:
    """As Python's own: NumPy's integers are spelled differently, and so would seed other numbers."""
    if not isinstance(value, Integral) or (least is not None and int(value) < least):
        wanted = "a whole number" if least is None else f"a whole number of at least {least}"
        raise UserError(f"`{name}` must be {wanted}, not {value!r}")
    return int(value)
