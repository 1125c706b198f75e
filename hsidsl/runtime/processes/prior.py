"""The trained bridge behind a frozen process, and the copy that makes that process's run whole."""

from pathlib import Path
from typing import Any

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import write_atomically
from hsidsl.runtime.runs import storage
from hsidsl.runtime.runs.origin import keep_origin

COPY = "bridge"  # a run of the bridge, within the folder of each task that conditions it


class Prior:
    def __init__(self, bridge: Any, weights: Path, program: Path | None = None) -> None:
        """`bridge` was loaded from the file `weights`. To train on it, name the folder of its `program`."""
        self.bridge, self.weights, self.program = bridge, weights, program
        self.checksum = storage.checksum(weights)

    def copy_into(self, task: Path) -> None:
        if storage.checksum(self.weights) != self.checksum:
            raise UserError(f"the bridge in {self.weights.parent} changed while it was being conditioned")
        copy = task / COPY / self.weights.parent.name / self.weights.name
        content = self.weights.read_bytes()
        if not (copy.is_file() and copy.read_bytes() == content):
            write_atomically(copy, content)
        if self.program:
            keep_origin(self.program, copy.parent)
