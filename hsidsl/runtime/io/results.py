"""What a writer is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hsidsl.runtime.io.labels import Coordinate, Labels


@dataclass(frozen=True)
class Results:
    arrays: Mapping[str, np.ndarray]  # mapped from disk, so that they need not fit in memory
    axes: Mapping[str, Sequence[str]]  # the names of each array's dimensions
    coordinates: Mapping[str, Coordinate]  # by dimension
    labels: Mapping[str, Labels]  # by key

    def along(self) -> dict[str, Coordinate]:
        """Each dimension's coordinate, whether it was given for the dimension or among an array's labels."""
        labelled = {key: labels.axes for key, labels in self.labels.items() if key in self.arrays}
        own = {self.axes[key][axis]: one for key, axes in labelled.items() for axis, one in axes.items()}
        return own | dict(self.coordinates)
