"""An array as a format stores it, before any convention is applied."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hsidsl.runtime.io.arrays import Index


@dataclass(frozen=True)
class Variable:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], np.ndarray]  # a masked array where the file holds nothing for some entries
    attrs: Mapping[str, Any] = field(default_factory=dict)
    dims: tuple[str, ...] | None = None
    chunks: tuple[int, ...] | None = None
    packing: Mapping[str, Any] = field(default_factory=dict)  # attributes that xarray has applied already
    fault: str | None = None  # why it cannot be read, as a clause
    alias_of: str | None = None  # its own key, if this one leads through a link to its group

    def text(self, name: str) -> str | None:
        """An attribute that is text and not blank."""
        value = self.attrs.get(name)
        value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        return (str(value).strip("\0 \t\n") or None) if isinstance(value, str) else None

    def numbers(self, name: str) -> np.ndarray:
        """An attribute's real numbers. Some writers store them as text."""
        if text := self.text(name):
            try:
                return np.array(text.replace(",", " ").split(), float)
            except ValueError:
                return np.empty(0)
        values = np.ravel(self.attrs.get(name, self.packing.get(name, ())))
        return values if values.dtype.kind in "iuf" else np.empty(0)


Variables = dict[str, Variable]


def held(values: Any, attrs: Mapping[str, Any] | None = None) -> Variable:
    """Of values that are in memory."""
    array = np.asanyarray(values)
    return Variable(array.shape, array.dtype, array.__getitem__, attrs or {})


def unreadable(fault: str) -> Variable:
    """It is refused only if a field asks for it."""
    return replace(held(None), fault=fault)


def attributes(group: str, attrs: Mapping[str, Any]) -> Variables:
    """The attributes of a group that are one number or one text, under keys such as `run@Nu`."""
    single = {
        name: np.asarray(value).reshape(())
        for name, value in attrs.items()
        if isinstance(value, np.generic | str | bytes | int | float)
        or (isinstance(value, np.ndarray) and value.size == 1)
    }
    return {f"{group}@{name}": held(value) for name, value in single.items()}
