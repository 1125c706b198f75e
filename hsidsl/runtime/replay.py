"""On a GPU, a function that is called again and again is recorded once and replayed as one CUDA graph.

Our kernels are small, so launching them one by one would take longer than they do. The recipe is that of
"Whole-network capture" in PyTorch's notes on CUDA. A graph repeats whatever Python decided while it was
recorded, so a function is first rehearsed, and is recorded only if it launches the very same work twice.
"""

import gc
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import register_pytree_node, tree_flatten, tree_leaves, tree_map_only

from hsidsl.runtime import ranks
from hsidsl.runtime.console import warn
from hsidsl.runtime.tracing import every_branch

WARM_CALLS = 2  # The first fills caches and chooses kernels, and the last must not wait for the GPU.
WARM_CALLS_TOGETHER = 11  # as DistributedDataParallel needs
REHEARSALS = 2


@dataclass(frozen=True)
class Bound:
    """As `functools.partial`, but a Replay sees the tensors among the arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self, *more: Any) -> Any:
        return self.function(*self.arguments, *more)


def see_into(*classes: type) -> None:
    """Lets a Replay find the tensors in these objects' attributes. Its function is then given copies."""
    for kind in classes:

        def rebuilt(values: Iterable[Any], names: list[str], kind: type = kind) -> Any:
            made: Any = object.__new__(kind)
            made.__dict__.update(zip(names, values, strict=True))
            return made

        register_pytree_node(kind, lambda x: (list(vars(x).values()), list(vars(x))), rebuilt)


see_into(Bound)


class Rehearsal(TorchDispatchMode):
    """Notes all that a graph would freeze: operators, shapes, numbers, and where older tensors lie."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: list[tuple[Any, ...]] = []
        self.older: dict[int, Tensor] = {}  # A graph holds addresses, so these must outlive it.
        self.crossed = False
        self._made: dict[int, bool] = {}  # by address, whether the GPU's own operator made it

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = operator(*arguments, **keywords or {})
        taken, made = tree_leaves((arguments, keywords)), _tensors(tree_leaves(result))
        on_device = not all(map(_on_host, made))
        if operator is torch.ops.aten.lift_fresh.default:  # a tensor of Python's numbers
            self.launches.append((operator, repr(result.tolist())))
        else:
            self.crossed |= on_device and any(_on_host(x) and x.ndim for x in _tensors(taken))
            self.launches.append((operator, *(self._described(x, on_device) for x in taken)))
        self._made |= {place: on_device for place in map(_address, made) if place not in self.older}
        return result

    def _described(self, x: Any, for_device: bool) -> Any:
        if not isinstance(x, Tensor):
            return repr(x) if isinstance(x, int | float | complex | str) else type(x)
        # A kernel takes this as a number. Attention's own seeds on the CPU are the GPU's in a graph.
        if for_device and _on_host(x) and not x.ndim and not self._made.get(_address(x)):
            return repr(x.item())
        if _address(x) in self._made:
            return x.shape
        self.older[_address(x)] = x.detach()
        return x.shape, _address(x), x.storage_offset()

    def obstacle(self, earlier: "Rehearsal") -> str | None:
        if self.crossed:
            return "it copies from the CPU"
        return None if self.launches == earlier.launches else "its operations change from call to call"


@dataclass
class Take:
    """What is known of a function for one kind of arguments."""

    signature: Any
    inputs: list[Any]  # whose tensors each call's are copied into
    calls: int = 0
    waited: bool = False
    rehearsals: list[Rehearsal] = field(default_factory=list)
    obstacle: str | None = None
    graph: torch.cuda.CUDAGraph | None = None
    outputs: Any = None


class Replay:
    """Calls a function of tensors, which tuples may hold. It and its other arguments pick the graph.

    The function may change older tensors in place, and draw from torch's own generator or from `generators`.
    Where ranks run it `together`, all record it or none does.
    """

    def __init__(
        self,
        what: str,
        device: torch.device,
        generators: Sequence[torch.Generator] = (),
        kept: int = 1,
        together: bool = False,
    ) -> None:
        """`kept` is the number of graphs, each of which holds the memory of a call."""
        self.what, self.device, self.generators, self.kept = what, device, generators, kept
        self.together = together and ranks.size() > 1
        self.enabled = device.type == "cuda" and os.environ.get("TORCH_COMPILE_DISABLE") != "1"
        self.takes: list[Take] = []  # the latest last
        self.replays = 0

    def __getstate__(self) -> dict[str, Any]:
        """A graph works on this model's memory, so a copy of the model must record its own."""
        return vars(self) | {"takes": []}

    @property
    def recorded(self) -> bool:
        return bool(self.takes and self.takes[-1].graph)

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.enabled:
            return function(*arguments)
        leaves, structure = tree_flatten(arguments)
        take = self._take(leaves, (function, structure))
        if take.obstacle:
            return function(*arguments)
        for own, given in zip(_tensors(take.inputs), _tensors(leaves), strict=True):
            own.copy_(given)

        def call() -> Any:
            with every_branch():
                return function(*structure.unflatten(take.inputs))

        if not take.graph:
            with _aside(self.device):
                if len(take.rehearsals) < REHEARSALS:
                    return _copied(self._prepare(take, call))
                found = (
                    "it waits for the GPU"
                    if take.waited
                    else take.rehearsals[-1].obstacle(take.rehearsals[0])
                )
                take.obstacle = self._agreed(found)
                take.obstacle = take.obstacle or self._agreed(self._record(take, call))
        if take.obstacle or not take.graph:
            warn(f"{self.what} cannot run as one CUDA graph, and goes on more slowly: {take.obstacle}")
            take.graph, take.rehearsals = None, []
            return function(*arguments)
        take.graph.replay()
        self.replays += 1
        return _copied(take.outputs)

    def _take(self, leaves: list[Any], call: Any) -> Take:
        modes = torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cuda")
        signature = call, modes, [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves]
        take = next((each for each in self.takes if each.signature == signature), None)
        take = take or Take(signature, _copied(leaves))
        self.takes = [*(each for each in self.takes if each is not take), take][-self.kept :]
        return take

    def _prepare(self, take: Take, call: Callable[[], Any]) -> Any:
        take.calls += 1
        if take.calls <= (WARM_CALLS_TOGETHER if self.together else WARM_CALLS):
            outputs, take.waited = _listened_to(call) if take.calls > 1 else (call(), False)
            return outputs
        with torch.compiler.set_stance("force_eager"), Rehearsal() as rehearsal:
            outputs = call()
        take.rehearsals.append(rehearsal)
        # The tensors in any other object could not be copied out, and the next replay would overwrite them.
        assert all(x is None or isinstance(x, Tensor | int | float | str) for x in tree_leaves(outputs))
        return outputs

    def _record(self, take: Take, call: Callable[[], Any]) -> str | None:
        """Recording computes nothing. Returns the reason if it fails."""
        gc.collect()  # Freeing an older graph meanwhile would spoil it.
        graph = torch.cuda.CUDAGraph()
        for generator in self.generators:
            graph.register_generator_state(generator)
        try:
            with torch.cuda.graph(
                graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"
            ):
                take.outputs = call()
        except RuntimeError as error:  # such as a library's kernel that cannot be recorded
            return str(error).strip().partition("\n")[0]
        take.graph = graph
        return None

    def _agreed(self, obstacle: str | None) -> str | None:
        return next(filter(None, ranks.gather(obstacle)), None) if self.together else obstacle


def _listened_to(call: Callable[[], Any]) -> tuple[Any, bool]:
    """Its result, and whether it waited. Under a Rehearsal, torch takes other paths that may not."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            outputs = call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return outputs, any("called a synchronizing" in str(each.message) for each in heard)


@contextmanager
def _aside(device: torch.device) -> Iterator[None]:
    """Warming up and recording need a stream other than the default, and solvers other than MAGMA's."""
    usual, side = torch.cuda.current_stream(device), _side_stream(device)
    library = torch.backends.cuda.preferred_linalg_library()
    torch.backends.cuda.preferred_linalg_library("cusolver")
    side.wait_stream(usual)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        usual.wait_stream(side)
        torch.backends.cuda.preferred_linalg_library(library)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _copied(values: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.clone(), values)


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [x for x in leaves if isinstance(x, Tensor)]


def _on_host(x: Tensor) -> bool:
    return x.is_cpu


def _address(x: Tensor) -> int:
    return x.untyped_storage().data_ptr() if x.layout == torch.strided else id(x)
