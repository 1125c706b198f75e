"""What a training step and a solver's step ask of a GPU, for every kind of program. It needs no GPU.

python benchmarks/launches.py                 every kind, in under a minute
python benchmarks/launches.py 2d kriged       some kinds of tests/devices/kinds.py
python benchmarks/launches.py --spec specs/darcy.hsi --set "coupling.data = darcy_2d(samples = 100)"

It counts PyTorch's operators on the tests' stand-in, once the step has been taken often enough to be
recorded. Views are free, and an operator on a list of tensors is one launch where CUDA fuses it.
"""

import contextlib
import io
import sys
import tempfile
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from harness import compiled
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from devices import kinds, recordings, stand_in  # noqa: E402

from hsidsl.runtime import replay  # noqa: E402
from hsidsl.runtime.report import Table  # noqa: E402

WARM_CALLS = replay.WARM_CALLS + replay.REHEARSALS + 1
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "lift_fresh", "scalar_tensor"}
COUNTS = ["in graphs", "outside", "waits", "copies", "breaks"]
CAPTION = (
    "Operators replayed in graphs, launched outside them, waits for the device, copies to it, and graphs "
    "beyond the first. `-` breaks means no graph. A solve is every step for one chunk of draws, after μ, "
    "which is a graph of its own. For a process it is one pool of paths."
)


class Counter(TorchDispatchMode):
    def __init__(self, rules: stand_in.Rules) -> None:
        super().__init__()
        self.rules, self.launches = rules, 0

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        self.launches += self.rules.there and launches(operator, arguments)
        return operator(*arguments, **keywords or {})


def launches(operator: Any, arguments: Any) -> int:
    name = operator.overloadpacket.__name__
    if operator.is_view or name in FREE or torch.Tag.inplace_view in operator.tags:
        return 0
    lists = [each for each in arguments if isinstance(each, list | tuple) and each]
    if name.startswith("_foreach"):
        layouts = [[(x.shape, x.dtype) for x in each] for each in lists if isinstance(each[0], Tensor)]
        fused = all(each == layouts[0] for each in layouts) and len({x.dtype for x in lists[0]}) == 1
        return 1 if fused else len(lists[0])
    return 1


def counted(call: Callable[[int], Any], rules: stand_in.Rules) -> list[Any]:
    for number in range(WARM_CALLS):
        call(number)
    rules.waits.clear(), rules.copies.clear(), recordings.REPLAYED.clear()
    with Counter(rules) as counter:
        call(WARM_CALLS)
    graphs = recordings.REPLAYED
    inside = sum(launches(*launch[:2]) for graph in graphs for launch in graph.launches)
    return [inside, counter.launches, len(rules.waits), len(rules.copies), len(graphs) - 1 if graphs else "-"]


def row(make: Callable[[Path, torch.device], Any], batch: int | None) -> list[Any]:
    rules = stand_in.Rules()
    with tempfile.TemporaryDirectory() as folder, stand_in.stand_in(rules) as device:
        learner = kinds.new_learner(make(Path(folder), device), device, batch=batch)
        return counted(lambda step: learner.step(step, 0.01), rules) + counted(
            kinds.drawing(learner)[1], rules
        )


def main(names: list[str], spec: Path | None, settings: list[str]) -> None:
    rows = []
    with contextlib.redirect_stdout(io.StringIO()):
        if spec:
            rows.append([spec.stem, *row(lambda folder, _: compiled(spec, folder, settings), None)])
        for name in names or (() if spec else kinds.KINDS):
            rows.append([name, *row(lambda *place, name=name: kinds.ready(kinds.KINDS[name], *place), 7)])
    header = ["kind", *(f"{stage}: {count}" for stage in ("step", "solve") for count in COUNTS)]
    print(Table(header, rows, CAPTION).markdown())


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="KIND")
    parser.add_argument("--spec", type=Path)
    parser.add_argument("--set", action="append", default=[], dest="settings")
    main(**vars(parser.parse_args()))
