"""Room on disk for what does not fit in memory. The system removes it however the process ends."""

import tempfile
from typing import IO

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


def no_room(error: OSError) -> UserError:
    return UserError(
        f"cannot write working data in {cache_folder()}: {error}. Set HSIDSL_CACHE to a folder with room"
    )
