"""What a model's features find new in an input: patterns that they clip, and noise that they amplify."""

from dataclasses import replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.features import Features
from hsidsl.runtime.data import Dataset
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.envelope import variation
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.subsets import spread_out

REVIEWED_POINTS = 2**19


@torch.no_grad()
def novelty(features: Features, given: Tensor, side: FieldSet) -> Tensor:
    """The sizes of the new pattern and of the noise, (2, case, channel), in standard deviations.

    A large case is first scaled down to the usual size, since its size is no fault of its shape.
    """
    usual = given.new_tensor([envelope.usual for envelope in side.envelopes])
    sizes = torch.stack([variation(x) for x in given.unbind(-1)], -1) / usual
    sizes = sizes.nan_to_num(1, 1).clamp_min(1).view(len(given), *[1] * side.grid.ndim, -1)
    scaled = given / sizes
    clipped = (features.clipped(scaled) - scaled).nan_to_num()
    return torch.stack([clipped.square().flatten(1, -2).mean(1).sqrt(), features.untrained_noise(scaled)])


def with_held_out_novelty(features: Features, data: Dataset, name: str, device: torch.device) -> FieldSet:
    """The side `name`, which then knows how new the run's own validation and test cases are."""
    side = data.sides[name]
    most = torch.zeros(2, side.channels, device=device)
    for pairs in (data.validation, data.test)[: 1 + data.test_is_held_out]:
        chosen = spread_out(pairs.count(name), min(max(REVIEWED_POINTS // side.grid.size, 16), 256))
        for number, part in enumerate(chosen.split(side.grid.rows_per_chunk(device)) if len(chosen) else ()):
            given = side.measure(pairs.placed(part, name), Draws([("novelty", number)], len(part), device))
            given = given[..., : side.channels]
            most = most.maximum(novelty(features, given, side).nan_to_num().amax(1))
    envelopes = zip(side.envelopes, most.T.tolist(), strict=True)
    return replace(side, envelopes=tuple(replace(one, novelty=tuple(sizes)) for one, sizes in envelopes))
