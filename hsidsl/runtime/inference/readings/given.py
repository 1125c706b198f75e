"""The values that a user gives for a bridge's conditions, checked against each Y before anything is drawn."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.console import note
from hsidsl.runtime.data.outputs import Outputs
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.formulas import Formula
from hsidsl.runtime.inference.conditions import FieldCondition
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.readings.stacked import Readings
from hsidsl.runtime.io import in_memory, open_arrays, reading
from hsidsl.runtime.io.contents import Contents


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
        names, arrays = _arrays(given, list(dict.fromkeys(names)), list(conditions))
        shapes = {name: self._shape(name, conditions[name]) for name in names}
        # With no input, the readings say how many cases there are.
        listed = [len(arrays[n]) for n in names if n in arrays and arrays[n].size > math.prod(shapes[n])]
        self.count = len(outputs.inputs) if outputs.inputs else max(listed, default=1)
        self.asked = {name: self._asked(name, conditions[name], shapes[name], arrays) for name in names}
        read = sum((~one.values.isnan()).sum(2) for one in self.asked.values())
        self.most = (
            torch.as_tensor(read).amax(0).clamp_min(1).expand(steps or 1).tolist()
        )  # readings in a case, at each step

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
        self, name: str, condition: FieldCondition, shape: tuple[int, ...], arrays: Mapping[str, np.ndarray]
    ) -> Asked:
        order, own = self._order(name, condition, shape), f"{name}_noise"
        laid_out = shape if order is None else order.shape
        if name in arrays:
            values = _placed(self._values(name, arrays[name], laid_out), order, shape)
        elif condition.given is not None:
            values = _stated(name, "given", condition.given, shape)
        else:
            raise UserError(f"condition `{name}` has no values: give an array `{name}`, or set its `given`")
        if own in arrays:
            noise = _placed(self._noise(own, arrays[own], laid_out), order, shape)
        else:
            noise = _stated(name, "noise", condition.noise, shape)
        if values.isinf().any():
            raise UserError(f"`{name}` has infinite values. NaN marks what was not read")
        if (~values.isnan() & ~(noise.isfinite() & (noise >= 0))).any():
            raise UserError(f"`{own}` must be finite and not negative wherever `{name}` has a value")
        if values.isnan().all():
            note(f"`{name}` is all NaN, so nothing of it was read")
        return Asked(condition, shape, values, noise, name not in arrays)

    def _values(self, name: str, array: np.ndarray, shape: tuple[int, ...]) -> Tensor:
        lead, steps = 1 + bool(self.steps), self.steps or 1
        if (
            self.count == 1
            and _squeezed(array.shape[lead - 1 :]) == _squeezed(shape)
            and array.shape[:1] != (1,)
        ):
            array = array[None]
        wanted = (self.count, *[steps] * (lead - 1), *shape)
        fits = array.ndim >= lead and _squeezed(array.shape[lead:]) == _squeezed(shape)
        if not (fits and len(array) in (1, self.count) and (lead == 1 or array.shape[1] >= steps)):
            axes = "the cases, the steps" if self.steps else "the cases"
            raise UserError(
                f"`{name}` has shape {array.shape}, and needs {wanted}: {axes}, and then Y's own shape, "
                f"which is {shape}. NaN marks what was not read"
            )
        return torch.tensor(array.reshape(len(array), -1, math.prod(shape))[:, :steps])

    def _noise(self, name: str, array: np.ndarray, shape: tuple[int, ...]) -> Tensor:
        """Like the values, or one for all, for each of Y's numbers, or for each case."""
        if array.size and (array == array.flat[0]).all():
            return torch.tensor(array.flat[0]).expand(1, 1, math.prod(shape))
        by_entry, by_case = array.shape == shape, array.shape in ((self.count,), (self.count, self.steps))
        if by_entry and by_case:
            raise UserError(
                f"`{name}` may be for each case or for each of Y's numbers. Give it its values' shape"
            )
        if by_entry or by_case:
            lead = (1, 1, -1) if by_entry else (self.count, -1, 1)
            return torch.tensor(array.reshape(lead)).expand(-1, -1, math.prod(shape))
        return self._values(name, array, shape)

    def _order(self, name: str, condition: FieldCondition, shape: tuple[int, ...]) -> Tensor | None:
        """A field of readings lies as the results do. This has each of its values' places in Y."""
        if not isinstance(formula := condition.observe, Formula):
            return None
        known, drawn = self._placeholders()
        forward = self.bridge.simulator.bridge.given == "x0"
        if not (values := formula.values(*((known, drawn) if forward else (drawn, known)))).whole:
            return None
        grid = (outputs := self.outputs.on(values.domain)).grid
        places = torch.arange(math.prod(shape), dtype=torch.float64).view(1, *grid.shape, -1)
        if (moved := outputs.moved(places)) is places:
            return None
        if not ((moved - moved.round()).abs() < 1e-6).all():
            raise UserError(
                f"condition `{name}` is a whole field, and the input's points are not the model's. "
                "Put the input on the training data's points, or read the field with `at`"
            )
        return moved[0].round().long().squeeze(-1)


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


def _arrays(given: Any, names: list[str], known: list[str]) -> tuple[list[str], dict[str, np.ndarray]]:
    """The conditions that are meant, and the arrays that they have."""
    if isinstance(given, Mapping):
        names = names or [
            key
            for key in given
            if key in known or str(key).removesuffix("_noise") not in given or not str(key).endswith("_noise")
        ]
    if unknown := [name for name in names if name not in known] or not known:
        has = (
            f"It has {', '.join(known)}"
            if known
            else "Add one and compile it again: the run needs no training"
        )
        raise UserError(
            f"the spec has no condition{f' `{unknown[0]}`' if isinstance(unknown, list) else ''}. {has}"
        )
    if isinstance(given, str | PathLike):
        with open_arrays(Path(given).expanduser()) as contents, reading(given):
            return _chosen(contents, names, known)
    if given is not None and not isinstance(given, Mapping):
        raise UserError(f'`given` holds the readings by their condition, as in {{"{known[0]}": values}}')
    with reading("the given readings"):
        arrays = {
            key: np.asarray(x) if isinstance(x, list | tuple) else x
            for key, x in (given or {}).items()
            if x is not None
        }
        return _chosen(in_memory(arrays), names, known)


def _chosen(
    contents: Contents, names: list[str], known: list[str]
) -> tuple[list[str], dict[str, np.ndarray]]:
    if list(contents) == [""] and len(names or known) == 1:  # a file of one array, with no name
        return names or known, {(names or known)[0]: _real("", contents[""].whole())}
    held = [name for name in known if contents.matching(name)]
    if not (names or held):
        raise UserError(f"{contents.where} holds no array with a condition's name: {', '.join(known)}")
    if unused := [name for name in held if name not in (names or held)]:
        note(f"{contents.where} also holds `{'`, `'.join(unused)}`, which no --condition asks for")
    arrays = {}
    for key in (key for name in names or held for key in (name, f"{name}_noise")):
        if found := [contents[own].whole() for own in contents.matching(key)]:
            arrays[key] = _real(key, found[0])
    return names or held, arrays


def _real(key: str, array: np.ndarray) -> np.ndarray:
    if np.iscomplexobj(array):
        raise UserError(
            f"`{key}` is complex, and Y is real: give the real and imaginary parts along a last axis"
        )
    return np.array(array, dtype=np.float64)
