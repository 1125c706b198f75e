"""How runs of formats 1 and 2 read their data, as they must go on doing.

They go by position, know no valid range, keep cases that diverged, and judge a usual flag in each frame.
`open_arrays` has the rest: HDF5 is not unpacked, and what was never written is not missing.
"""

import numpy as np

from hsidsl.runtime.fields.flags import REACH, USUAL, Flags
from hsidsl.runtime.io import Array
from hsidsl.runtime.io.packing import equals

UNKNOWN_THEN = -2147483647.0


class LiteralFlags(Flags):
    def _remove_undeclared(self, block: np.ndarray, array: Array, name: str, scalar: bool) -> None:
        grid = tuple(range(1, block.ndim - 1))
        low, high = np.fmin.reduce(block, None), np.fmax.reduce(block, None)
        within = (low <= USUAL + 1e-6 * abs(USUAL)) & (USUAL - 1e-6 * abs(USUAL) <= high)
        chosen = within & (USUAL != UNKNOWN_THEN) & (not scalar)
        for flag, reach in zip(USUAL[chosen].tolist(), REACH[chosen].tolist(), strict=True):
            hit = equals(block, flag)
            block[hit & ~(~hit & (block / flag > reach)).any(grid, keepdims=True)] = np.nan
