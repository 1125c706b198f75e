"""The values that a user gives for a bridge's conditions, checked against each Y before anything is drawn."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.console import note
from hsidsl.runtime.data.output_labels import describe
from hsidsl.runtime.data.outputs import Outputs
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.formulas import Formula
from hsidsl.runtime.inference.conditions import FieldCondition
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.readings.arranging import Along, Labelled, Schedule
from hsidsl.runtime.inference.readings.opening import opened
from hsidsl.runtime.inference.readings.stacked import Readings
from hsidsl.runtime.inference.readings.units import conversions


@dataclass(frozen=True)
class Asked:
    """One condition. Its arrays broadcast to (case, step, entry)."""

    condition: FieldCondition
    shape: tuple[int, ...]  # of Y
    values: Tensor
    noise: Tensor
    stated: bool  # by the spec, whose one value cannot leave out the points where Y has none


class Given:
    """`given` is a file's path or arrays by name. With no `names`, they are the conditions that it holds."""

    def __init__(
        self, bridge: Ensembles, outputs: Outputs, given: Any, names: Sequence[str], steps: int | None
    ) -> None:
        self.bridge, self.outputs, self.steps = bridge, outputs, steps
        if bridge.source and bridge.model.space.marginal:
            raise UserError("a marginal bridge has no law given x0 to condition. Use type = conditional")
        conditions = bridge.questions.conditions
        cases = outputs.inputs.frames.labels if outputs.inputs else None
        names, arrays = opened(given, list(dict.fromkeys(names)), list(conditions), cases)
        shapes = {name: self._shape(name, conditions[name]) for name in names}
        sized = [(arrays[name], math.prod(shapes[name])) for name in names if name in arrays]
        self.schedule = Schedule.of(outputs, steps) if outputs.inputs else Schedule.of_readings(sized)
        self.count = self.schedule.count
        self.asked = {name: self._asked(name, conditions[name], shapes[name], arrays) for name in names}
        read = sum((~one.values.isnan()).sum(2) for one in self.asked.values())
        # The most readings in a case, at each step.
        self.most = torch.as_tensor(read).amax(0).clamp_min(1).expand(steps or 1).tolist()

    @staticmethod
    def of(
        bridge: Ensembles, outputs: Outputs, given: Any, names: Sequence[str], steps: int | None
    ) -> "Given | None":
        """None if nothing is asked."""
        if isinstance(given, Mapping) and not (given or names):
            return None
        return Given(bridge, outputs, given, names, steps)

    def on(self, bridge: Ensembles, outputs: Outputs) -> "Given":
        """For the cases on another mesh, which is no longer. A whole field's readings lose their padding."""
        own = copy.copy(self)
        own.bridge, own.outputs, own.asked = bridge, outputs, {}
        for name, one in self.asked.items():
            shape = own._shape(name, condition := bridge.questions.conditions[name])
            values, noise = (x[..., : math.prod(shape)] for x in (one.values, one.noise))
            own.asked[name] = Asked(condition, shape, values, noise, one.stated)
        own.most = [min(most, sum(math.prod(one.shape) for one in own.asked.values())) for most in self.most]
        return own

    def readings(self, cases: range, step: int, source: Tensor | None) -> Readings:
        """At a step counted from 0. They are yet to be measured."""
        asked, device = self.asked.values(), self.bridge.device
        sizes = [math.prod(one.shape) for one in asked]

        def joined(parts: list[Tensor]) -> Tensor:
            whole = (x.expand(self.count, self.steps or 1, n) for x, n in zip(parts, sizes, strict=True))
            return torch.cat([x[cases.start : cases.stop, step, None] for x in whole], 2).to(device)

        values, noise = joined([one.values for one in asked]), joined([one.noise for one in asked])
        places = values.isnan().byte().argsort(dim=2, stable=True)[..., : self.most[step]]
        values, noise = values.gather(2, places), noise.gather(2, places)
        read, zeros = ~values.isnan(), torch.zeros_like(values)
        end = self.bridge.simulator.bridge.wanted

        def observe(known: Tensor | None, drawn: Tensor) -> Tensor:
            found = (self._observe(one.condition, known, drawn) for one in asked)
            return torch.cat([y.reshape(len(y), -1).expand(len(drawn), -1) for y in found], 1)

        affine = all(end in one.condition.affine for one in asked)
        return Readings(
            observe,
            affine,
            source,
            places,
            read,
            values.where(read, 0.0),
            noise.where(read, 0.0),
            zeros + 1,
            zeros,
            any(not isinstance(y := one.condition.observe, Formula) or len(y.reads) > 1 for one in asked),
        )

    def entries(self, readings: Readings, names: Sequence[str]) -> Tensor:
        """Those that belong to these conditions."""
        chosen = [torch.full((math.prod(one.shape),), name in names) for name, one in self.asked.items()]
        return torch.cat(chosen).to(readings.places.device)[readings.places]

    def entry(self, place: int) -> tuple[str, str]:
        """The condition at this place in a row of all the Y, and the entry as a user would write it."""
        for name, one in self.asked.items():
            if place < math.prod(one.shape):
                index = ", ".join(map(str, np.unravel_index(place, one.shape)))
                return name, f"`{name}[{index}]`" if index else f"`{name}`"
            place -= math.prod(one.shape)
        raise IndexError(place)

    def _observe(self, condition: FieldCondition, known: Tensor | None, drawn: Tensor) -> Tensor:
        forward = self.bridge.simulator.bridge.given == "x0"
        return condition.observe(*((known, drawn) if forward else (drawn, known)))

    def _placeholders(self) -> tuple[Tensor | None, Tensor]:
        source, target, shape = self.bridge.source, self.bridge.target, (1, *self.outputs.grid.shape)
        known = source.physical(torch.zeros(*shape, source.channels)) if source else None
        return known, target.physical(torch.zeros(*shape, target.channels))

    def _shape(self, name: str, condition: FieldCondition) -> tuple[int, ...]:
        simulator = self.bridge.simulator
        if isinstance(condition.observe, Formula) and simulator.bridge.wanted not in condition.observe.reads:
            raise UserError(
                f"condition `{name}` does not read {simulator.bridge.wanted}, which is what the bridge "
                f"`{simulator.name}` draws. Readings of {simulator.bridge.given} belong in the input"
            )
        return tuple(self._observe(condition, *self._placeholders()).shape[1:])

    def _asked(
        self, name: str, condition: FieldCondition, shape: tuple[int, ...], arrays: Mapping[str, Labelled]
    ) -> Asked:
        (order, axes), own = self._layout(name, condition, shape), f"{name}_noise"
        laid_out, read = shape if order is None else tuple(order.shape), arrays.get(name)
        if read:
            scale, offset = self._conversions(condition, read, read.labels.units)
            values = _placed(self._values(read, axes, laid_out), order, shape) * scale + offset
        elif condition.given is not None:
            values = _stated(name, "given", condition.given, shape)
        else:
            raise UserError(f"condition `{name}` has no values: give an array `{name}`, or set its `given`")
        if own in arrays:
            sizes = arrays[own].labelled_as(read, laid_out) if read else arrays[own]
            scale, _ = self._conversions(condition, sizes, sizes.labels.units or (read or sizes).labels.units)
            noise = _placed(self._noise(sizes, axes, laid_out), order, shape) * scale
        else:
            noise = _stated(name, "noise", condition.noise, shape)
        if values.isinf().any():
            raise UserError(f"`{name}` has infinite values. NaN marks what was not read")
        if (~values.isnan() & ~(noise.isfinite() & (noise >= 0))).any():
            raise UserError(f"`{own}` must be finite and not negative wherever `{name}` has a value")
        if values.isnan().all():
            note(f"`{name}` is all NaN, so nothing of it was read")
        return Asked(condition, shape, values, noise, name not in arrays)

    def _conversions(
        self, condition: FieldCondition, array: Labelled, units: str | None
    ) -> tuple[Tensor, Tensor]:
        bridge, columns = self.bridge, array.labels.column_units

        def observe(known: Tensor | None, drawn: Tensor) -> Tensor:
            return self._observe(condition, known, drawn).flatten()

        return conversions(
            array.name, columns or (units,), observe, (bridge.source, bridge.target), self._placeholders()
        )

    def _values(self, array: Labelled, axes: list[Along], shape: tuple[int, ...]) -> Tensor:
        x, stamped = self.schedule.placed(array, axes, math.prod(shape))
        return self._by_position(array, x, stamped, shape)

    def _by_position(self, array: Labelled, x: np.ndarray, stamped: bool, shape: tuple[int, ...]) -> Tensor:
        lead, steps = 1 + (bool(self.steps) or stamped), self.steps or 1

        if lead == 1 and math.prod(shape) == 1 and x.shape == (1, self.count):  # as MATLAB keeps a list
            x = x.T

        def fits(x: np.ndarray) -> bool:
            enough = x.ndim >= lead and len(x) in (1, self.count) and (lead == 1 or x.shape[1] >= steps)
            return enough and _squeezed(x.shape[lead:]) == _squeezed(shape)

        # One case stands for all, and needs no axis unless its first could be taken for the cases'.
        if not (fits(x) or ((self.count == 1 or x.shape[:1] != (self.count,)) and fits(x := x[None]))):
            wanted = (self.count, *[steps] * bool(self.steps), *shape)
            raise UserError(
                f"`{array.name}` has shape {array.values.shape}, and needs {wanted}: the cases, "
                f"{'the steps, ' * bool(self.steps)}and then Y's own shape, which is {shape}. NaN marks what "
                "was not read"
            )
        return torch.tensor(x.reshape(len(x), -1, math.prod(shape))[:, :steps])

    def _noise(self, array: Labelled, axes: list[Along], shape: tuple[int, ...]) -> Tensor:
        """Like the values, or one for all, for each case, or for each of Y's numbers or channels."""
        x, size = array.values, math.prod(shape)
        if (x == x.flat[0]).all():
            return torch.tensor(x.flat[0]).expand(1, 1, size)
        alone = math.prod(x.shape[1:]) == 1 or x.shape == (self.count, self.steps)
        x, stamped = self.schedule.placed(array, axes, 1 if alone else size)
        by_entry = not stamped and x.shape == shape[len(shape) - x.ndim :]
        by_case = x.shape in ((self.count,), (self.count, self.steps or 1))
        if by_entry and by_case:
            raise UserError(
                f"`{array.name}` may be for each case or for each of Y's numbers. Give it its values' shape"
            )
        if by_entry or by_case:
            x = np.broadcast_to(x, shape).reshape(1, 1, -1) if by_entry else x.reshape(self.count, -1, 1)
            return torch.tensor(x).expand(-1, -1, size)
        return self._by_position(array, x, stamped, shape)

    def _layout(
        self, name: str, condition: FieldCondition, shape: tuple[int, ...]
    ) -> tuple[Tensor | None, list[Along]]:
        """A field of readings lies as the results do. This has each value's place in Y, and their axes."""
        if not isinstance(formula := condition.observe, Formula):
            return None, []
        known, drawn = self._placeholders()
        forward = self.bridge.simulator.bridge.given == "x0"
        if not (values := formula.values(*((known, drawn) if forward else (drawn, known)))).whole:
            return None, []
        grid = (outputs := self.outputs.on(values.domain)).grid
        results = describe(outputs, None)
        axes: list[Along] = [
            (dim, results.coordinates.get(dim)) for dim in outputs.space_of(grid, results)[0]
        ]
        channels = [c for one in outputs.target.layouts if one.labels for c in one.labels.channels]
        axes += [(c.dim, c.coordinate) for c in channels if shape[len(axes) :] == (c.size,)][:1]
        places = torch.arange(math.prod(shape), dtype=torch.float64).view(1, *grid.shape, -1)
        if (moved := outputs.moved(places)) is places:
            return None, axes
        if not ((moved - moved.round()).abs() < 1e-6).all():
            raise UserError(
                f"condition `{name}` is a whole field, and the input's points are not the model's. "
                "Put the input on the training data's points, or read the field with `at`"
            )
        return moved[0].round().long().squeeze(-1), axes


def _placed(values: Tensor, order: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    if order is None:
        return values
    return values.new_full((*values.shape[:2], math.prod(shape)), math.nan).index_copy(
        2, order.flatten(), values
    )


def _stated(name: str, key: str, value: Any, shape: tuple[int, ...]) -> Tensor:
    stated = np.asarray(value, dtype=float)
    try:
        whole = stated.reshape(shape) if stated.size == math.prod(shape) else np.broadcast_to(stated, shape)
    except ValueError:
        raise UserError(
            f"`{key}` of condition `{name}` has shape {stated.shape}, and its Y has {shape}"
        ) from None
    return torch.tensor(whole).reshape(1, 1, -1)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
