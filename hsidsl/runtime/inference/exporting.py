"""A trained bridge as a `torch.export` program, which needs PyTorch alone."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._higher_order_ops.map import map_impl
from torch.fx.experimental import _config as tracing_settings

from hsidsl.runtime.bridges.objective import per_row
from hsidsl.runtime.data.named_outputs import key_of
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import atomic, writing
from hsidsl.runtime.inference.bridge import TrainedBridge
from hsidsl.runtime.inference.module import BridgeModule
from hsidsl.runtime.inference.recording import recorded
from hsidsl.runtime.progress import stage
from hsidsl.runtime.threads import on_free_cores

MOST_ROWS = {"cpu": 64, "cuda": 1024}  # in a block. The smallest call costs a whole one
DESCRIPTION = "hsidsl.json"


class Loop(nn.Module):
    """Any number of rows, through a function that was recorded for one block of them."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], block: Sequence[Tensor]) -> None:
        super().__init__()
        graph, constants = recorded(function, block)
        self.rows, self.body = len(block[0]), (graph,)  # not a submodule, since it is traced as the body
        for number, constant in enumerate(constants):
            self.register_buffer(f"constant_{number}", constant)

    def forward(self, by_case: Sequence[Tensor], by_draw: Tensor | None = None) -> list[Tensor]:
        """Each result as (case, draw, …)."""
        first, size = by_case[0] if by_draw is None else by_draw, self.rows
        cases, draws, device = first.shape[0], 1 if by_draw is None else first.shape[1], first.device

        def table(rows: Any, columns: Any) -> Tensor:
            return torch.arange(rows, device=device)[:, None] * columns + torch.arange(columns, device=device)

        # The last block is filled up with rows from the first.
        rows = table((cases * draws + size - 1) // size, size) % (cases * draws)
        blocks = [x[rows // draws] for x in by_case]
        blocks += [] if by_draw is None else [by_draw[rows // draws, rows % draws]]
        places = table(cases, draws)
        return [
            x[places // size, places % size] for x in map_impl(self.body[0], blocks, list(self.buffers()))
        ]


class Exported(nn.Module):
    """Judges each case once, and then draws. A refused case's results are NaN."""

    def __init__(self, module: BridgeModule, drawing: bool) -> None:
        super().__init__()
        example, bridge = module.example() or {}, module.bridge
        self.keys, self.drawing, self.names = list(example), drawing, list[str]()
        self.means = {key_of(part, "mean"): part.label for part in module.apart} or {"mean": ""}
        # Sparse readings are filled in case by case, so a larger block would only be a larger graph.
        sparse = bridge.source and bridge.source.sparse
        fitting = max(bridge.grid.rows_per_chunk(bridge.device) // 16, 1)
        rows = 1 if sparse else min(fitting, MOST_ROWS[bridge.device.type])

        def judged(*inputs: Tensor) -> Sequence[Tensor]:
            return module.recorded_verdicts(dict(zip(self.keys, inputs, strict=True)))

        def drawn(*arguments: Tensor) -> Sequence[Tensor]:
            inputs = dict(zip(self.keys, arguments, strict=False)) or None
            noise, disturbed = arguments[-1][:, None] if drawing else None, arguments[len(self.keys)]
            found = module.recorded_results(inputs, noise, disturbed if inputs else None)
            self.names = list(found)
            return [x if name in self.means else x[:, 0] for name, x in found.items()]

        block = [x.to(bridge.device).repeat_interleave(rows, 0) for x in example.values()]
        self.judging = Loop(judged, [x[: max(rows // 8, 1)].clone() for x in block]) if block else None
        block += [torch.zeros(rows, device=bridge.device)] * bool(block)
        self.drawn = Loop(drawn, block + [module.noise(rows, 1)[:, 0]] * drawing)

    def forward(self, *arguments: Any) -> Tensor | dict[str, Tensor]:
        """Of (inputs, noise), without the inputs if there are none, and without the noise for a mean."""
        given = (
            [arguments[0][key] for key in self.keys] if len(self.keys) > 1 else arguments[: len(self.keys)]
        )
        given = [_converted(x, torch.complex128 if x.is_complex() else torch.float64) for x in given]
        refused, *disturbed = [x[:, 0] for x in self.judging(given)] if self.judging else [None]
        noise = _converted(arguments[-1], torch.float32) if self.drawing else None
        found = dict(zip(self.names, self.drawn([*given, *disturbed], noise), strict=True))
        found |= {key: found[key][:, 0] for key in self.means if key in found}
        if refused is not None:
            found = {name: x.masked_fill(per_row(refused, x), math.nan) for name, x in found.items()}
        if self.drawing:
            return found if refused is None else found | {"refused": refused}
        return found["mean"] if "mean" in found else {label: found[key] for key, label in self.means.items()}


def _converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """After `to`, an export would insist on the type that it was traced with."""
    return torch.ops.aten._to_copy(x, dtype=dtype)


@on_free_cores()
@stage("exporting")
def export_bridge(
    bridge: object, path: Path, sampler: str | None = None, drawing: bool = True, mesh: Path | None = None
) -> str:
    """Writes the program, and says how to call it."""
    if not isinstance(bridge, TrainedBridge):
        raise UserError("only a bridge can be exported: a process's paths are weighted and checked as a set")
    if path.suffix != ".pt2" or path.is_dir():
        raise UserError(f"cannot write {path}: an export is a file that ends in .pt2")
    module = bridge.module(sampler, check=False, mesh=mesh)
    if not (drawing or (module.has_mean and bridge.source)):
        raise UserError("this bridge has no mean that an input alone gives, so export its draws")
    with writing(path), atomic(path) as whole, whole.open("wb") as file:  # before the long work
        program, description = _traced(module, drawing)
        torch.export.save(program, file, extra_files={DESCRIPTION: json.dumps(description)})
    return _usage(path, description)


def _traced(module: BridgeModule, drawing: bool) -> tuple[torch.export.ExportedProgram, dict[str, Any]]:
    exported, example = Exported(module, drawing), module.example() or {}
    inputs = {key: x.to(module.bridge.device).repeat_interleave(3, 0) for key, x in example.items()}
    arguments, shapes = _arguments(inputs, module.noise(3, 5) if drawing else None)
    # Or else the program would insist on at least two blocks.
    with tracing_settings.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        program = torch.export.export(exported, arguments, dynamic_shapes=(shapes,))
    program.example_inputs = None  # they would be stored as a pickle
    return program, {
        "inputs": {key: list(x.shape[1:]) for key, x in example.items()},
        "noise_size": module.noise_size if drawing else None,
        "results": exported.names + ["refused"] * bool(drawing and example),
    }


def _usage(path: Path, description: dict[str, Any]) -> str:
    shapes = {
        key: f"({', '.join(['case', *map(str, shape)])})" for key, shape in description["inputs"].items()
    }
    lines = [f"wrote {path}", f"  model = torch.export.load({str(path)!r}).module()"]
    names = (
        {"inputs": f"{{{', '.join(f'{key!r}: {shape}' for key, shape in shapes.items())}}}"} if shapes else {}
    )
    names |= {"inputs": "".join(shapes.values())} if len(shapes) == 1 else {}
    if (size := description["noise_size"]) is not None:
        names["noise"] = f"torch.randn(case, draw, {size})"
    results = f"a dictionary of {', '.join(description['results'])}" if "noise" in names else "the mean"
    lines.append(f"  model({', '.join(names)}) gives {results}, where")
    lines += [f"    {name}: {what}" for name, what in names.items()]
    return "\n".join(
        lines + ["  A case that the model cannot answer for is NaN. `.sample` says why."] * bool(shapes)
    )


def _arguments(inputs: dict[str, Tensor], noise: Tensor | None) -> tuple[tuple, Sequence[Any]]:
    """An example call, and which of its axes may have any length."""
    case, draw = torch.export.Dim("case", min=1), torch.export.Dim("draw", min=1)
    pairs: list[tuple[Any, Any]] = [(x, {0: case}) for x in inputs.values()]
    if len(inputs) > 1:
        pairs = [(inputs, {key: {0: case} for key in inputs})]
    pairs += [] if noise is None else [(noise, {0: case, 1: draw})]
    arguments, shapes = zip(*pairs, strict=True)
    return arguments, shapes
