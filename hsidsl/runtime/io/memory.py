"""Arrays that are in memory already: NumPy's, PyTorch's and xarray's, alone or nested."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from hsidsl.runtime.io.arrays import Array
from hsidsl.runtime.io.conventions import interpret
from hsidsl.runtime.io.datasets import is_xarray, variables_of
from hsidsl.runtime.io.variables import Variable, Variables, held


def in_memory(value: Any, key: str = "") -> dict[str, Array]:
    return interpret(nested(value, key), "the given arrays")


def nested(value: Any, key: str = "") -> Variables:
    """The arrays within dictionaries, lists, and MATLAB's structs and cells."""
    if is_xarray(value):
        return variables_of(value, key)
    if isinstance(value, np.ndarray) and value.dtype.names:
        structs = [{name: struct[name] for name in value.dtype.names} for struct in value.ravel()]
        value = structs[0] if len(structs) == 1 else structs
    elif isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.ravel())
    if isinstance(value, list | tuple) and not (value and isinstance(value[0], int | float | complex | list)):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        parts = (nested(item, f"{key}/{name}".lstrip("/")) for name, item in value.items())
        return {name: variable for variables in parts for name, variable in variables.items()}
    if isinstance(value, torch.Tensor):
        dtype = _to_numpy(value.new_empty(0)).dtype
        return {key: Variable(tuple(value.shape), dtype, lambda index: _to_numpy(value[index]))}
    return {key: held(value)}


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
