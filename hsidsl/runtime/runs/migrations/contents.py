"""What a migration works on: the tensors and the record of a weights file or a checkpoint."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

# A checkpoint holds the model three times, and the optimiser's moments under each parameter's name.
MODELS = ("model/", "average/", "best/")
UNKNOWN = "(not recorded)"  # a setting that an earlier format lacks, and that any value fits


@dataclass
class Contents:
    tensors: dict[str, Tensor]
    record: dict[str, Any]

    @property
    def kind(self) -> str:
        return "process" if "process" in self.record["settings"] else "bridge"

    def rename(self, names: Mapping[str, str]) -> None:
        """Each key is a tensor or a module of the model itself, and not of one of its parts."""
        pattern = re.compile(f"^((?:{'|'.join(MODELS)}|optimiser/)?)({'|'.join(names)})(?=[./]|$)")
        self.tensors = {
            pattern.sub(lambda match: match[1] + names[match[2]], key): tensor
            for key, tensor in self.tensors.items()
        }
