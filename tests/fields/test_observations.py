import json

import pytest
import torch
from data.samples import box
from pydantic import TypeAdapter

from hsidsl.runtime.fields.observations import ReadingNoise, WholeField
from hsidsl.runtime.fields.sensors import KINDS, FixedSensors, RandomSensors, StoredObservation
from hsidsl.runtime.randomness import Draws

GRID, NOISE = box(5, 7), ReadingNoise((0.5, 2.0), (False, True))
EXAMPLES = [WholeField(NOISE), RandomSensors(NOISE, 4), FixedSensors(NOISE, 2, GRID, ((0, 0.5), (0.5, 1)))]


def test_every_kind_has_an_example():
    assert set(map(type, EXAMPLES)) == set(KINDS)


@pytest.mark.parametrize("grid", [GRID, box(9, 13)])
@pytest.mark.parametrize("observation", EXAMPLES)
def test_an_observation_survives_json_and_is_differentiable(observation, grid):
    adapter = TypeAdapter(StoredObservation)
    assert adapter.validate_python(json.loads(adapter.dump_json(observation))) == observation
    x = torch.ones(3, *grid.shape, 2, requires_grad=True)
    readings = observation.read(x, grid, Draws([(0,)], 3))
    readings[..., 0].nansum().backward()
    assert torch.equal(x.grad[..., 0] == 1, ~readings[..., 0].isnan()) and x.grad.isfinite().all()
    assert x.grad.sum() == 3 * (observation.count or grid.size) and (readings[..., 1] == 1).all()


def test_a_parameter_has_one_error_for_the_whole_grid():
    errors = NOISE.added(torch.zeros(2000, *GRID.shape, 2), Draws([(0,)], 2000)).flatten(1, 2)
    assert errors.std((0, 1)).tolist() == pytest.approx(NOISE.std, rel=0.05)
    assert errors[..., 1].std(1).max() == 0 and errors[..., 0].std(1).min() > 0
