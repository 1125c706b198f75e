"""Feeding a prediction back in as the next input."""

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.channels import physical_places
from hsidsl.runtime.fields.field_set import FieldSet


def advance(given: Tensor, predicted: Tensor, source: FieldSet, target: FieldSet) -> Tensor:
    """The next standardised input. Parameters and static fields stay, and a window of times slides on."""
    both = torch.cat([source.physical(given), target.physical(predicted)], -1)
    return source.standardise(both[..., feedback(source, target)])


def kept(source: FieldSet, target: FieldSet) -> list[int]:
    """The input's standardised channels that no output replaces: parameters, static fields and forcings."""
    places = feedback(source, target)
    return [i for i, place in enumerate(physical_places(source.scales)) if places[place] == place]


def feedback(source: FieldSet, target: FieldSet) -> list[int]:
    """For each channel of the next input, its place among this input's channels followed by the output's."""
    if source.sparse:
        raise UserError("a rollout feeds whole fields back in, but this model takes sparse readings")
    given = source.physical_scales
    keys = [channel.key for channel in given + target.physical_scales]
    inputs, outputs = range(len(given)), range(len(given), len(keys))
    shared = {keys[i] for i in inputs} & {keys[i] for i in outputs}
    groups = [
        ([i for i in inputs if keys[i] == key], [i for i in outputs if keys[i] == key]) for key in shared
    ]
    if not groups:  # two arrays, such as `initial` and `final`
        fields = [i for i in inputs if not given[i].scalar]
        groups = [(fields or list(inputs), list(outputs))]  # with no field, the vector itself is the state
        if len(groups[0][0]) != len(outputs):
            raise UserError(
                f"a rollout feeds the output back in, but its channels ({', '.join(target.names)}) "
                f"match the input's ({', '.join(source.names)}) neither by key nor in number"
            )
    places = list(inputs)
    for old, new in groups:
        for i, place in zip(old, (old + new)[-len(old) :], strict=True):
            places[i] = place
    spaces = [p.placement for s in (source, target) for p in s.spaces.parts for _ in keys[p.physical]]
    for i in inputs if spaces else ():
        if spaces[i] != spaces[places[i]]:
            raise UserError(
                f"a rollout feeds the output back in, but `{keys[places[i]]}` is on another space "
                f"than `{keys[i]}`"
            )
    return places
