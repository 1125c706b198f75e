"""An array in a file, which is read only where it is indexed."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io.labels import Labels

Index = tuple[slice, ...]
NUMERIC = "biufc"


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    read: Callable[[Index], np.ndarray]  # unpacked, with NaN where the file has no value
    chunks: tuple[int, ...] | None = None  # the box of values stored together; None for C order
    dims: tuple[str, ...] | None = None  # the axes' names, where the file has them
    flagged: bool = False  # the file says how it marks missing values
    valid: tuple[float, float] | None = None  # the file says that values outside this range are missing
    describe: Callable[[], Labels] = Labels

    @functools.cached_property
    def labels(self) -> Labels:
        """Read on first use, which must be while the file is open."""
        return self.describe()

    def whole(self) -> np.ndarray:
        return np.asarray(self.read(tuple(slice(0, size) for size in self.shape)))


@contextmanager
def reading(name: object) -> Iterator[None]:
    """The libraries raise a dozen kinds of error on a damaged file, and few of them name it."""
    try:
        yield
    except UserError:
        raise
    except (PermissionError, BlockingIOError) as error:
        raise UserError(f"cannot open {name}: {error.strerror}") from error
    except Exception as error:
        cause = str(error).strip().split("\n")[0][:200] or type(error).__name__
        raise UserError(
            f"cannot read {name}: it is truncated, damaged or not in the format of its suffix ({cause})"
        ) from error
