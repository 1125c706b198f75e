"""A stand-in for a CUDA device: the CPU computes the values, and each storage remembers where it would be.

Inside `stand_in()`, torch reports a GPU, so the product takes its CUDA branches, and every call to torch is
held to CUDA's rules. It says nothing of kernels, streams, memory, torch.compile or a custom backward pass.
Its CUDA graphs are those of recordings.py.
"""

import warnings
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch
from devices.recordings import graphs
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Not the first GPU, so that a cache keyed by device never hands these tensors to a real one.
DEVICE, HOST = torch.device("cuda", 7), torch.device("cpu")

# Elementwise kernels take a 0-dimensional CPU tensor as a number. Others, such as `stack`, refuse it.
TAKE_HOST_SCALARS = {
    *("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "remainder", "pow"),
    *("radd", "rsub", "rmul", "rdiv", "rtruediv", "rpow", "iadd", "isub", "imul", "idiv", "itruediv"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "maximum", "minimum", "where", "fill", "masked_fill"),
}
FOLLOW_THEIR_FIRST = {"expand_as", "view_as", "reshape_as", "deepcopy", "has_compatible_shallow_copy_type"}
CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor"}
HOST_ONLY = {"array", "numpy", "apply", "histogram", "histogramdd"}
FLOATING_ONLY = {"matmul", "rmatmul", "mm", "bmm", "mv", "dot", "einsum", "tensordot"}
WAITING = {
    *("item", "tolist", "bool", "int", "float", "index", "equal", "allclose"),
    *("nonzero", "argwhere", "masked_select", "unique", "bincount"),
    *("linalg_cholesky", "linalg_inv", "linalg_solve", "linalg_eigh", "linalg_svd", "linalg_pinv"),
}
CASTS = {"bool", "int", "float"}  # `x.float()` is a cast, and only `float(x)` waits


class WrongDevice(AssertionError):
    """Not a RuntimeError, which the product might catch and explain as something else."""


class Generator(torch.Generator):
    """As on a GPU, a seed gives other numbers than it does on the CPU."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_device = _is_device(device)

    @property
    def device(self):
        return DEVICE if self.on_device else HOST

    def manual_seed(self, seed):
        return super().manual_seed(seed ^ self.on_device)


class Rules(TorchFunctionMode):
    on_wait = "default"
    there = False  # whether the call that is under way launches work on the device

    def __init__(self):
        super().__init__()
        self.waits, self.copies = [], []  # the names of the calls that waited, and that copied to the device

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), function.__name__
        self.there = False
        if name == "__get__":
            return self._attribute(function, *arguments)
        if name == "__set__":
            return function(*arguments)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *arguments, **keywords)
        if name == "pin_memory":
            _require(not _on_device(arguments[0]), "only a CPU tensor can be pinned")
            return arguments[0].clone()
        if name == "numpy" and keywords.get("force"):
            return self._move("cpu", arguments[0]).numpy(force=True)
        if name == "grad":
            inputs = _tensors(arguments[1:2] or keywords["inputs"])
            self.there = any(map(_on_device, inputs))
            gradients = zip(function(*arguments, **keywords), inputs, strict=True)
            return tuple(_placed(gradient, _on_device(x)) for gradient, x in gradients)

        there = self.there = self._place_of_result(name, arguments, keywords)
        if (generator := keywords.get("generator")) is not None:
            mine = getattr(generator, "on_device", False)
            _require(mine == there, f"`{name}` has a generator of another device than its result's")
        if keywords.get("device") is not None:
            keywords["device"] = HOST
        result = function(*arguments, **keywords)
        if name.strip("_") in CONSTRUCTORS and there != any(map(_on_device, _tensors(arguments[-1:]))):
            result = result.clone()  # or it might share the memory of an array that stays where it is
        return _placed(result, there)

    def set_sync_debug_mode(self, mode):
        self.on_wait = mode

    def _wait(self, name):
        self.waits.append(name)
        _require(self.on_wait != "error", f"`{name}` waits for the device")
        if self.on_wait == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    def _copy(self, name, to_device, non_blocking=False):
        self.copies += [name] * to_device
        if not non_blocking:
            self._wait(name)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", None)
        if name in ("device", "is_cuda", "is_cpu") and _on_device(tensor):
            return DEVICE if name == "device" else name == "is_cuda"
        return _placed(getter(tensor), _on_device(tensor)) if name == "grad" else getter(tensor)

    def _move(self, name, tensor, *arguments, copy=False, **keywords):
        if name in ("cpu", "cuda"):
            arguments = (name,)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **keywords)
        if arguments and isinstance(arguments[0], Tensor):
            there = _on_device(arguments[0])
        else:
            there = _on_device(tensor) if device is None else _is_device(device)
        crosses = there != _on_device(tensor)
        if crosses:
            self._copy(name, there, non_blocking)
        self.there = there
        layout = layout or torch.preserve_format
        return _placed(tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=layout), there)

    def _place_of_result(self, name, arguments, keywords):
        """Whether it is on the device. Raises WrongDevice where CUDA would refuse the call."""
        word, asked = name.strip("_"), keywords.get("device")
        if word in CONSTRUCTORS:
            source = isinstance(arguments[-1], Tensor) and _on_device(arguments[-1])
            usual = _on_device(arguments[0]) if word == "new_tensor" else source
            there = usual if asked is None else _is_device(asked)
            if there != source:
                self._copy(name, there)
            return there
        if asked is not None:
            return _is_device(asked)
        if word in FOLLOW_THEIR_FIRST:
            return _on_device(arguments[0])
        operands = [*arguments, *keywords.values()]
        tensors = _tensors(operands)
        host = [tensor for tensor in tensors if not _on_device(tensor)]
        if len(host) == len(tensors) and word not in ("getitem", "setitem"):
            return False
        if word in ("getitem", "setitem"):
            return self._index(name, *arguments)
        if word == "copy":
            if host:
                self._copy(name, _on_device(arguments[0]), keywords.get("non_blocking"))
            return _on_device(arguments[0])

        _require(word not in HOST_ONLY, f"`{name}` needs a tensor on the CPU")
        _require(not any(isinstance(x, np.ndarray) for x in operands), f"`{name}` mixes in a NumPy array")
        if word in FLOATING_ONLY:
            _require(all(x.is_floating_point() or x.is_complex() for x in tensors), f"`{name}` of integers")
        if host:
            in_place = name == f"{word}_" or (word[0] == "i" and word[1:] in TAKE_HOST_SCALARS)
            numbers = word in TAKE_HOST_SCALARS and all(tensor.ndim == 0 for tensor in host)
            _require(
                numbers and not (in_place and not _on_device(arguments[0])),
                f"`{name}` mixes the device with CPU tensors of shapes {[tuple(x.shape) for x in host]}",
            )
        if word in WAITING and name not in CASTS:
            self._wait(name)
        return True

    def _index(self, name, tensor, index, value=None):
        there, parts = _on_device(tensor), index if isinstance(index, tuple) else (index,)
        arrays = [x for x in parts if isinstance(x, list | np.ndarray) or (isinstance(x, Tensor) and x.ndim)]
        placed = [isinstance(x, Tensor) and _on_device(x) for x in arrays]
        _require(there or not any(placed), "a CPU tensor is indexed by a tensor on the device")
        crosses = isinstance(value, Tensor) and value.ndim > 0 and _on_device(value) != there
        # Slices are copied into, which may cross devices. Arrays of indices are not.
        _require(not (crosses and arrays), "values are put at an array of indices from another device")
        read = any(_on_device(x) and (x.ndim == 0 or x.dtype == torch.bool) for x in _tensors(parts))
        if crosses or read or (there and not all(placed)):
            self._copy(name, there and not read)
        return there


@contextmanager
def stand_in(rules=None):
    rules = rules or Rules()
    answers = {
        "is_available": True,
        "device_count": DEVICE.index + 1,
        "current_device": DEVICE.index,
        "get_device_name": "stand-in",
        "get_device_capability": (9, 0),
        "mem_get_info": (2**30, 2**30),
        "set_device": None,
        "manual_seed": None,
        "synchronize": None,
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, answer=answer: answer))
        stack.enter_context(patch.object(torch.cuda, "set_sync_debug_mode", rules.set_sync_debug_mode))
        stack.enter_context(patch.object(torch, "Generator", Generator))
        stack.enter_context(graphs(rules))
        stack.enter_context(rules)
        yield DEVICE


def _is_device(name):
    device = torch.device(name)
    _require(device.index in (None, DEVICE.index), f"{device} is not the device that was asked for")
    return device.type == "cuda"


def _on_device(tensor):
    return hasattr(tensor.untyped_storage(), "on_device")


def _placed(result, on_device):
    """The mark is on the storage, so that views, parameters and `.data` share it."""
    if on_device:
        for tensor in _tensors([result]):
            tensor.untyped_storage().on_device = True
    return result


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _require(allowed, fault):
    if not allowed:
        raise WrongDevice(fault)
