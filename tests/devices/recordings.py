"""CUDA graphs without a GPU: operators are recorded once, and replayed on the very same memory.

As on a GPU, recording leaves tensors and generators as they were, and may not wait. Replaying runs no Python
of the program's and nothing that the host computed, so whatever the program has frozen by mistake shows.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import Mock, patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hsidsl.runtime import replay

REPLAYED = []  # the graph of each replay


class Graph(TorchDispatchMode):
    def __init__(self, rules):
        super().__init__()
        self.rules, self.generators = rules, [torch.default_generator]
        self.launches, self.overwritten = [], []

    def register_generator_state(self, generator):
        self.generators.append(generator)

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        free = operator.is_view or torch.Tag.inplace_view in operator.tags or operator.namespace == "profiler"
        if free or not self.rules.there:
            return operator(*arguments, **keywords)
        if (generator := keywords.get("generator")) is not None:
            assert generator._cdata in [each._cdata for each in self.generators], "an unregistered generator"
        call = _aliases((arguments, keywords))
        self.overwritten += [(x, x.clone()) for x in _written(operator, *call)]
        result = operator(*arguments, **keywords)
        self.launches.append((operator, *call, _aliases(result)))
        return result

    @contextmanager
    def recording(self, **options):
        states = [generator.get_state() for generator in self.generators]
        with patch.object(self.rules, "on_wait", "error"), self:
            yield
        with _plainly():
            for x, before in reversed(self.overwritten):
                x.copy_(before)
        self.overwritten.clear()
        for generator, state in zip(self.generators, states, strict=True):
            generator.set_state(state)

    def replay(self):
        REPLAYED.append(self)
        with _plainly():
            for operator, arguments, keywords, places in self.launches:
                found = operator(*arguments, **keywords)
                for place, value in zip(tree_leaves(places), tree_leaves(found), strict=True):
                    if isinstance(place, Tensor) and place.data_ptr() != value.data_ptr():
                        place.copy_(value)
                    elif operator.namespace == "c10d" and isinstance(value, torch.ScriptObject):
                        torch.distributed.Work.unbox(value).wait()


@contextmanager
def graphs(rules):
    """`rules.there` tells whether an operator runs on the device."""
    stream = Mock(spec=["wait_stream"])
    fakes = {
        "CUDAGraph": lambda: Graph(rules),
        "graph": Graph.recording,
        "current_stream": lambda *_: stream,
        "stream": nullcontext,
    }
    with ExitStack() as stack:
        for name, fake in fakes.items():
            stack.enter_context(patch.object(torch.cuda, name, fake))
        stack.enter_context(patch.object(torch.backends.cuda, "preferred_linalg_library", lambda *_: None))
        stack.enter_context(patch.object(replay, "_side_stream", lambda _: stream))
        stack.enter_context(patch.object(replay, "gc"))  # Collecting would take most of a test's time.
        # Among operators, every tensor looks like the CPU's.
        stack.enter_context(patch.object(replay, "_on_host", lambda _: False))
        stack.callback(REPLAYED.clear)
        yield


@contextmanager
def _plainly():
    with (
        torch._C.DisableTorchFunction(),
        torch.no_grad(),
        torch.utils._python_dispatch._disable_current_modes(),
    ):
        yield


def _aliases(values):
    """They keep today's shapes, whatever is done in place to the tensors' own."""
    return tree_map_only(Tensor, lambda x: x.data, values)


def _written(operator, arguments, keywords):
    named = dict(zip((each.name for each in operator._schema.arguments), arguments, strict=False)) | keywords
    changed = [
        each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write
    ]
    return [x for x in tree_leaves([named.get(name) for name in changed]) if isinstance(x, Tensor)]
