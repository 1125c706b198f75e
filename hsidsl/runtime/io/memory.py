"""Arrays that are in memory already: NumPy's, PyTorch's and xarray's, alone or nested."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from hsidsl.runtime.io.arrays import Array, Index
from hsidsl.runtime.io.contents import Contents
from hsidsl.runtime.io.conventions import interpret
from hsidsl.runtime.io.datasets import is_xarray, variables_of
from hsidsl.runtime.io.variables import Variable, Variables, held


def in_memory(value: Any, key: str = "") -> Contents:
    given = value.items() if isinstance(value, dict) else ()
    contents = interpret(nested(value, key), "the given arrays")
    contents.update((name, array) for name, array in given if isinstance(array, Array))
    return contents


def nested(value: Any, key: str = "") -> Variables:
    """The arrays within dictionaries, lists, and MATLAB's structs and cells."""
    if is_xarray(value):
        return variables_of(value, key)
    if isinstance(value, np.ndarray) and value.dtype.names:
        structs = [{name: struct[name] for name in value.dtype.names} for struct in value.ravel()]
        value = structs[0] if len(structs) == 1 else structs
    elif isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.ravel())
    if isinstance(value, torch.Tensor) and value.is_nested:
        value = list(value.unbind())
    if isinstance(value, list | tuple) and not _is_regular(value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        parts = (nested(item, f"{key}/{name}".lstrip("/")) for name, item in value.items())
        return {name: variable for variables in parts for name, variable in variables.items()}
    if isinstance(value, torch.Tensor):
        return {key: _tensor(value)}
    if hasattr(value, "toarray"):
        return {key: sparse_variable(value)}
    return {key: held(value)}


def sparse_variable(matrix: Any) -> Variable:
    """Of one of SciPy's matrices, whose entries that are not stored are zeros."""
    rows = matrix.tocsr()
    return Variable(rows.shape, rows.dtype, lambda index: rows[index].toarray())


def _is_regular(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether it is lists of numbers, nested to one depth and of one length at each."""
    if not (items and isinstance(items[0], int | float | complex | list)):
        return False
    try:
        return np.asarray(items).dtype != object
    except (ValueError, TypeError, RuntimeError):
        return False


def _tensor(tensor: torch.Tensor) -> Variable:
    def read(index: Index) -> np.ndarray:
        part = (tensor if tensor.layout == torch.strided else tensor.to_dense())[index]
        part = part.dequantize() if part.is_quantized else part
        lacking = part.is_floating_point() and part.itemsize < 4 and part.dtype != torch.float16
        return (part.float() if lacking else part).numpy(force=True)  # NumPy has no bfloat16 or float8.

    return Variable(tuple(tensor.shape), np.dtype(complex if tensor.is_complex() else float), read)
