"""Recording what a function does to its arguments as a graph of PyTorch's own operators.

`torch.export` cannot trace sampling itself, which reads the solver's times and steps off the weights as plain
numbers. Here whatever does not depend on the arguments is computed, and enters the graph as a constant.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.tracing import every_branch

aten = torch.ops.aten


def recorded(
    function: Callable[..., Sequence[Tensor]], arguments: Sequence[Tensor]
) -> tuple[fx.GraphModule, list[Tensor]]:
    """A graph for arguments of these shapes, and the constants that it takes after them.

    Raises UserError if the arguments' values decide which steps are taken.
    """
    recorder = _Recorder(arguments)
    # In inference mode, operators such as `linear` arrive whole, which halves the graph.
    with torch.inference_mode(), every_branch(), _NoEscape(recorder), recorder:
        results = function(*arguments)
    recorder.graph.output(tuple(map(recorder.node, results)))
    return fx.GraphModule(nn.Module(), recorder.graph), [x.clone() for x in recorder.constants]


def _refusal(what: object) -> UserError:
    return UserError(
        "this bridge cannot be exported, because the values that it is given decide which steps it takes "
        f"(at `{what}`), as in a network or a method of your own. `bridge.module()` has no such limit."
    )


class _Recorder(TorchDispatchMode):
    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph, self.constants = fx.Graph(), list[Tensor]()
        self.nodes = WeakIdKeyDictionary(
            {x: self.graph.placeholder(f"x{i}") for i, x in enumerate(arguments)}
        )
        self._last_argument = self.nodes[arguments[-1]]
        self._known: dict[tuple, fx.Node] = {}

    def node(self, x: Tensor) -> fx.Node:
        if x in self.nodes:
            return self.nodes[x]
        if repeated := [dim for dim, size in enumerate(x.shape) if size > 1 and not x.stride(dim)]:
            return self.graph.call_function(
                aten.expand.default, (self.node(x.narrow(repeated[0], 0, 1)), [*x.shape])
            )
        # By value, since every step makes its own copies of the weights.
        value = x.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
        key = (value.dtype, value.shape, value.reshape(-1).view(torch.uint8).cpu().numpy().tobytes())
        if key not in self._known:
            self.constants.append(value)
            with self.graph.inserting_after(self._last_argument):
                self._known[key] = self._last_argument = self.graph.placeholder(f"c{len(self._known)}")
        return self._known[key]

    def __torch_dispatch__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if not any(isinstance(x, Tensor) and x in self.nodes for x in tree_leaves((arguments, keywords))):
            return function(*arguments, **keywords)
        if self._hides_values(function, arguments):
            raise _refusal(function)
        call = tree_map_only(Tensor, self.node, (arguments, keywords))
        result = function(*arguments, **keywords)
        if isinstance(result, bool | int | float | complex):
            raise _refusal(function)
        if result is arguments[0] and not function._schema.is_mutable:  # as `to` is, with nothing to convert
            return result
        node = self.graph.call_function(function, *call)
        if isinstance(result, Tensor):
            self.nodes[result] = node
        else:
            for place, part in enumerate(result or ()):
                if isinstance(part, Tensor):
                    self.nodes[part] = self.graph.call_function(operator.getitem, (node, place))
        return result

    def _hides_values(self, function: Any, arguments: Any) -> bool:
        if function._schema.is_mutable and arguments[0] not in self.nodes:
            return True
        if function is aten.index.Tensor:
            return any(x is not None and x.dtype == torch.bool and x in self.nodes for x in arguments[1])
        return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags))


class _NoEscape(TorchFunctionMode):
    """These read a tensor's memory with no operator."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if (
            function in (Tensor.tolist, Tensor.numpy, Tensor.__array__)
            and arguments[0] in self.recorder.nodes
        ):
            raise _refusal(function.__name__)
        return function(*arguments, **keywords or {})
