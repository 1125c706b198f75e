"""Room on disk for what does not fit in memory. The system removes it however the process ends."""

import math
import tempfile
from typing import IO

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import cache_folder

LARGE = 1 << 22  # values; a larger array is never held whole


def scratch_file() -> IO[bytes]:
    """It lies beside the cache, because /tmp is often held in memory."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_folder())
    except OSError as error:
        raise no_room(error) from error


def room(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array to be filled in any order, which is mapped from disk if it is large."""
    if math.prod(shape) <= LARGE:
        return np.empty(shape, dtype)
    with scratch_file() as file:
        try:
            # A mapped file that finds the disk full kills the process, so its blocks are claimed first.
            size = math.prod(shape) * dtype.itemsize
            for start in range(0, size, LARGE):
                file.write(bytes(min(LARGE, size - start)))
            file.flush()
        except OSError as error:
            raise no_room(error) from error
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def no_room(error: OSError) -> UserError:
    return UserError(
        f"cannot write working data in {cache_folder()}: {error}. Set HSIDSL_CACHE to a folder with room"
    )
