"""The predictions that take no network: the training mean, persistence and linear regression."""

from collections.abc import Callable

import torch
from torch import Tensor

from hsidsl.runtime.data import Pairs
from hsidsl.runtime.evaluation.cases import Cases, Chunk
from hsidsl.runtime.evaluation.regression import Regression
from hsidsl.runtime.fields.transforms import circular_mean
from hsidsl.runtime.inference.resolution import onto_training_grid
from hsidsl.runtime.subsets import spread_out

FITTED_CASES = 1024
FITTED_VALUES = 2**24
MOVED_CASES = 128  # where each must first be moved from a mesh of its own
TUNING_CASES = 32

Predictor = Callable[[Tensor], Tensor]


def fitted_cases(cases: Cases) -> Tensor:
    """The training cases that the baselines see: bounded, so that the report stays quick."""
    channels = sum(side.channels for side in cases.data.sides.values())
    points = max(cases.grid.size, cases.data.train.grid.size)
    most = FITTED_CASES if cases.data.train.grid.placed else MOVED_CASES
    return spread_out(len(cases.data.train), min(max(FITTED_VALUES // (points * channels), 8), most))


def on_test_grid(cases: Cases, pairs: Pairs, indices: Tensor, side: str) -> Tensor:
    x = pairs.take(indices, side)
    if not pairs.grid.placed:
        meshes = map(pairs.sides[side].domain, pairs.sides[side].mesh_numbers(indices))
        return torch.cat([own.move(row[None], cases.grid) for own, row in zip(meshes, x, strict=True)])
    return x if pairs.grid == cases.grid else pairs.grid.move(x.nan_to_num(), cases.grid).contiguous()


def given_on_test_grid(cases: Cases, chunk: Chunk) -> Tensor:
    assert cases.source is not None
    if chunk.grid == cases.grid:
        return chunk.given
    return onto_training_grid(chunk.given, chunk.grid, cases.source.on(cases.grid))


def predictions(cases: Cases, predictors: dict[str, Predictor], chunk: Chunk) -> dict[str, Tensor]:
    """On the chunk's own points. What was fitted point by point goes there by way of the first test mesh."""
    given = given_on_test_grid(cases, chunk)
    return {
        name: predict(chunk.given)
        if name == "persistence" or chunk.grid == cases.grid
        else cases.grid.move(predict(given), chunk.grid)
        for name, predict in predictors.items()
    }


def baselines(cases: Cases, evolving: bool) -> dict[str, Predictor]:
    """Functions of a measured input. `evolving` says that the target is a later state of the input."""
    source, target, validation = cases.source, cases.target, cases.data.validation
    assert source is not None, "a Gaussian source is scored by distances"
    chosen = fitted_cases(cases)
    inputs, targets = (on_test_grid(cases, cases.data.train, chosen, side) for side in cases.sides)
    regression = Regression(inputs, targets, source.sparse)
    usual = regression.target_mean
    periods = targets.new_tensor([channel.period for channel in cases.channels])
    if periods.any():
        usual = torch.where(periods > 0, circular_mean(targets, periods, 0)[0].nan_to_num(), usual)
    if len(validation):
        held_out = spread_out(len(validation), min(TUNING_CASES, len(chosen)))
        inputs, targets = (on_test_grid(cases, validation, held_out, side) for side in cases.sides)
        regression.tune(cases.measure(inputs, held_out), targets)

    def training_mean(given: Tensor) -> Tensor:
        return usual.expand(len(given), *usual.shape)

    gaps, nearest = cases.gaps.nan_to_num(float("inf")).min(0)

    def persistence(given: Tensor) -> Tensor:
        copied = target.standardise(source.physical(given)[..., nearest.tolist()])
        return copied.where(
            ~copied.isnan(), regression.target_mean if copied.shape[1:] == usual.shape else 0.0
        )

    predictors: dict[str, Predictor] = {
        "training_mean": training_mean,
        "persistence": persistence,
        "linear_regression": regression,
    }
    if source.sparse or not (evolving or (gaps < 1).all()):
        del predictors["persistence"]
    return predictors
