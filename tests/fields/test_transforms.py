import json
import math

import pytest
import torch
from pydantic import TypeAdapter

from hsidsl.runtime.fields.channels import Channel, to_model, to_physical
from hsidsl.runtime.fields.transforms import KINDS, Standardise, TwoValues

# Each kind, with physical values that it serves.
EXAMPLES = [(Standardise(1e9, 2.0), [1e9 - 3, 1e9 + 0.5]), (TwoValues(7.5, 4.5, (3.0, 12.0)), [3.0, 12.0])]


def test_every_kind_has_an_example():
    assert {type(transform) for transform, _ in EXAMPLES} == set(KINDS)


@pytest.mark.parametrize("transform, values", EXAMPLES)
def test_a_transform_survives_json_and_gives_its_values_back(transform, values):
    adapter = TypeAdapter(Channel)
    channel = Channel("u", "u", False, transform)
    stored = json.loads(adapter.dump_json(channel))
    assert stored["transform"]["kind"] == transform.kind and adapter.validate_python(stored) == channel
    physical = torch.tensor([*values, math.nan], dtype=torch.float64)[:, None]
    x = to_model(physical, [channel])
    assert x.dtype == torch.float32 and x[:-1].abs().max() < 5
    assert torch.allclose(to_physical(x, [channel]), physical, rtol=0, atol=1e-5, equal_nan=True)
