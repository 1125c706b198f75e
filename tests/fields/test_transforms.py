import json
import math

import pytest
import torch
from pydantic import TypeAdapter

from hsidsl.runtime.fields.channels import Channel, to_model, to_physical
from hsidsl.runtime.fields.transforms import KINDS, Angle, Bound, Shaped, Standardise, TwoValues
from hsidsl.runtime.fields.warps import Warp

FRACTION = Shaped(0.4, 0.3, 0.3, Warp(), 0.4, 0.3, Bound(0.1, True, 0.5), Bound(0.7, True, 0.5))
UNIFORM = Shaped(0.5, 0.3, 0.3, Warp(), 0.5, 0.3, Bound(0.0), Bound(1.0, True))
ANGLE = [Angle(350.0, 20.0, 20.0, 360.0, 0.0, part, 0.1, 0.7) for part in ("cosine", "sine")]
# Each kind, with physical values that it serves.
EXAMPLES = [
    ([Standardise(1e9, 2.0)], [1e9 - 3, 1e9 + 0.5]),
    ([TwoValues(7.5, 4.5, (3.0, 12.0))], [3.0, 12.0]),
    ([FRACTION], [0.1, 0.10002, 0.2, 0.69, 0.7]),
    ([Shaped(1.0, 1.0, 1.0, Warp("log"), -20.0, 10.0)], [1e-25, 1e-9, 3.0]),
    ([Shaped(1.0, 1.0, 1.0, Warp("asinh", 0.0, 0.1), 1.0, 2.0, Bound(0.0, True, 0.5))], [0.0, 0.01, 8.0]),
    (ANGLE, [0.5, 170.0, 359.5]),
]


def test_every_kind_has_an_example():
    assert {type(transforms[0]) for transforms, _ in EXAMPLES} == set(KINDS)


@pytest.mark.parametrize("transforms, values", EXAMPLES)
def test_a_transform_survives_json_and_gives_its_values_back(transforms, values):
    adapter = TypeAdapter(list[Channel])
    channels = [Channel("u", "u", False, transform) for transform in transforms]
    stored = json.loads(adapter.dump_json(channels))
    assert (
        stored[0]["transform"]["kind"] == transforms[0].kind and adapter.validate_python(stored) == channels
    )
    physical = torch.tensor([*values, math.nan], dtype=torch.float64)[:, None]
    x = to_model(physical, channels)
    assert x.dtype == torch.float32 and x[:-1].abs().max() < 5
    back = to_physical(x, channels)
    assert torch.allclose(back, physical, rtol=0, atol=1e-5, equal_nan=True)
    assert torch.allclose(back, physical, rtol=1e-4, atol=0, equal_nan=True)


def test_small_errors_move_no_value_on_or_off_a_bound_with_mass():
    x = FRACTION.to_model(torch.tensor([0.1, 0.101, 0.699, 0.7], dtype=torch.float64))
    for error in (-0.2, 0.2):
        low, above, below, high = FRACTION.to_physical(x + error).tolist()
        assert (low, high) == (0.1, 0.7) and 0.1 < above < below < 0.7


def test_draws_pile_up_only_on_a_bound_that_the_data_reach():
    x = UNIFORM.to_model(torch.tensor([-0.02, 0.5, 1.02], dtype=torch.float64))
    assert UNIFORM.to_physical(UNIFORM.confined(x)).tolist() == pytest.approx([0.02, 0.5, 1.0])
