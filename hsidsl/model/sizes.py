"""The limits on how much a spec may ask for, in one key or in the product of several."""

import math
from collections.abc import Iterator

from hsidsl import limits
from hsidsl.diagnostics import Diagnostic, Span
from hsidsl.model.bridge import Sampler
from hsidsl.model.coupling import Coupling, Problem
from hsidsl.model.learning import Network, Training
from hsidsl.model.process import Process
from hsidsl.model.program import Program
from hsidsl.model.space import Space

Size = tuple[str, float | None, int, Span]  # what is too large if the amount is past the limit, and where
USUAL_WIDTH = 32


def excesses(program: Program) -> Iterator[Diagnostic]:
    """Products are judged once their factors have passed, so that one slip is reported once."""
    for sizes in (_of_keys, _of_products):
        found = [
            limits.exceeded(what, limit, span)
            for what, amount, limit, span in sizes(program)
            if (amount or 0) > limit
        ]
        if found:
            yield from (error.diagnostics[0] for error in found)
            return


def _of_keys(program: Program) -> Iterator[Size]:
    for space in program.all(Space):
        yield "the grid has too many points", _points(space), limits.POINTS, space.span_of("D")
    for training in program.all(Training):
        yield "the batch is too large", training.batch, limits.BATCH, training.span_of("batch")
        yield "the learning rate is too large", training.rate, limits.RATE, training.span_of("rate")
        for key in ("steps", "warmup"):
            yield (
                "these are too many steps",
                getattr(training, key),
                limits.TRAINING_STEPS,
                training.span_of(key),
            )
    for network in program.all(Network):
        layers = (network.depth or 1) * len(network.multipliers or [1])
        yield "the network has too many layers", layers, limits.DEPTH, _span(network, "depth", "multipliers")
    for sampler in program.all(Sampler):
        yield "the sampler has too many steps", sampler.steps, limits.SOLVER_STEPS, sampler.span_of("steps")
    for problem in _problems(program):
        yield "these are too many samples", problem.samples, limits.SAMPLES, problem.span_of("samples")
        yield "the grid has too many points", problem.size, limits.POINTS, problem.span_of("size")


def _of_products(program: Program) -> Iterator[Size]:
    largest = max(program.all(Space), key=_points, default=None)
    points, process = _points(largest) if largest else 1, program.one(Process)
    for problem in _problems(program):
        own = problem.size**largest.dimension if problem.size and largest else points
        values = (problem.samples or 1_000) * own
        yield "the samples would hold too many values", values, limits.SAMPLE_VALUES, problem.span
    network, training = program.one(Network), program.one(Training)
    if not (network and training):
        return
    span = _span(network, "width", "multipliers", "modes", "depth", "type")
    yield "the network would have too many weights", _weights(network, largest), limits.WEIGHTS, span
    each = process.steps + process.state.size if process else points
    values = (training.batch or 1) * each * (network.width or USUAL_WIDTH)
    span = training.span_of("batch") if training.batch else span
    yield "the batch, times the points and the width, is too large", values, limits.BATCH_VALUES, span


def _weights(network: Network, space: Space | None) -> int:
    """At least."""
    width = network.width or USUAL_WIDTH
    count = (network.depth or 1) * sum((width * multiplier) ** 2 for multiplier in network.multipliers or [1])
    if space and network.type == "mlp":
        return count + 2 * width * _points(space)
    if space and network.modes and space.mesh:
        return count + width * network.modes**space.dimension
    if space and network.modes and network.type in ("fno", "uno"):
        modes = math.prod(min(network.modes, (axis.size + 1) // 2) for axis in space.axes)
        return math.ceil(count * modes * (network.rank or 1))
    return count


def _points(space: Space) -> int:
    return math.prod(axis.size for axis in space.axes)


def _problems(program: Program) -> list[Problem]:
    return [
        data for coupling in program.all(Coupling) for data in coupling.sources if isinstance(data, Problem)
    ]


def _span(network: Network, *keys: str) -> Span:
    return next((network.span_of(key) for key in keys if key in network.model_fields_set), network.span)
