"""PyTorch's .pt, loaded so that it can run no code."""

import math
import pickle
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import scratch
from hsidsl.runtime.io.memory import nested
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.variables import Variable, Variables


def open_torch(path: Path, stack: ExitStack) -> Variables:
    mapped = zipfile.is_zipfile(path)

    def load() -> Variables:
        try:
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
        except pickle.UnpicklingError as error:
            raise UserError(
                f"{path} is damaged, or holds Python objects other than tensors, which could run code if "
                "loaded. Save a dictionary of tensors (torch.from_numpy converts an array)"
            ) from error
        return nested(content)

    def remapped(key: str, variable: Variable) -> Variable:
        """Mapped afresh for each read, so that pages once read leave the process's memory."""
        if not mapped or math.prod(variable.shape) <= scratch.LARGE:
            return variable
        return replace(variable, read=lambda index: load()[key].read(index))

    return {key: remapped(key, variable) for key, variable in load().items()}


def write_torch(path: Path, results: Results) -> None:
    """Text becomes lists, since a tensor cannot hold it."""
    content = {
        k: a.tolist() if a.dtype.kind == "U" else torch.from_numpy(a) for k, a in results.arrays.items()
    }
    with path.open("wb") as file:
        torch.save(content, file)
