"""From a user's inputs to samples in physical units, a chunk of cases at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.atomic import workspace
from hsidsl.runtime import ranks
from hsidsl.runtime.bridges.simulation import Ensemble
from hsidsl.runtime.console import note, warn
from hsidsl.runtime.data import Inputs, read_inputs
from hsidsl.runtime.data.forcing import Horizon
from hsidsl.runtime.data.named_outputs import KINDS, named_outputs
from hsidsl.runtime.data.output_labels import describe
from hsidsl.runtime.data.outputs import Outputs
from hsidsl.runtime.errors import UserError, whole_number
from hsidsl.runtime.fields.feedback import kept
from hsidsl.runtime.files import writing
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.quantity_outputs import QuantityOutputs
from hsidsl.runtime.inference.readings.drawing import Conditioner
from hsidsl.runtime.inference.readings.filtering import filtered
from hsidsl.runtime.inference.readings.given import Given
from hsidsl.runtime.inference.readings.opening import keys_of
from hsidsl.runtime.inference.rollouts import Rollout
from hsidsl.runtime.inference.verdicts import Verdicts, covering, verdicts_on
from hsidsl.runtime.io import scratch, write_arrays
from hsidsl.runtime.io.datasets import as_decoded_dataset
from hsidsl.runtime.io.formats import is_table
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.table_writer import refuse_several_tables
from hsidsl.runtime.progress import counted

DEFAULT_DRAWS = 16
CHUNK_VALUES = 2**22
STREAMED_VALUES = 2**27  # in all the steps of a chunk's rollouts, which wait on disk
LARGEST_CASE = 2**30  # values in one case's draws that are held at once
MOST_LISTED = 5
MOST_FAILURES = 8  # before any case succeeds, after which the fault is taken for the sampler's

Chunk = dict[str, np.ndarray]


@dataclass(frozen=True)
class Prediction:
    """A rollout adds a step axis before the grid. There is a last channel axis only if there are several.

    Where named spaces hold the target's fields apart, the first three are dictionaries by field.
    """

    samples: Any  # (case, draw, *grid)
    mean: Any  # (case, *grid)
    std: Any  # of the draws, so NaN if there is only one
    refused: dict[int, str]  # the cases whose results are NaN, each with its reason
    _results: Results = field(repr=False)
    quantities: dict[str, np.ndarray] = field(default_factory=dict)  # (case, draw, …), by name
    probabilities: dict[str, np.ndarray] = field(default_factory=dict)  # (case, …, threshold), likewise

    def to_xarray(self) -> Any:
        """The Dataset that a netCDF output would hold, with the input's coordinates, times and units."""
        return as_decoded_dataset(self._results)


class Predictor:
    """Checks everything, every input included, before it draws anything."""

    def __init__(
        self,
        bridge: Ensembles,
        inputs: Any,
        draws: int,
        sampler: str | None,
        seed: int,
        rollout: int | None,
        given: Any = None,
        conditions: Sequence[str] = (),
    ) -> None:
        draws, seed = whole_number("draws", draws, 1), whole_number("seed", seed)
        rollout = None if rollout is None else whole_number("rollout", rollout, 1)
        self.bridge, self.draws, self.seed, self.rollout = bridge, draws, seed, rollout
        self.sampler, source = sampler, bridge.source
        bridge.simulator.sampler(sampler)
        asked = given is not None or conditions
        self._keys_given = keys_of(list(bridge.questions.conditions) if asked else [])
        if source is None and (inputs is not None or rollout):
            raise UserError("this bridge starts from noise, so it takes no input and has no rollout")
        if source and inputs is None:
            raise UserError(f"this bridge needs an input that holds {', '.join(dict.fromkeys(source.names))}")
        self.inputs = self._read(inputs) if source else None
        bridge = self.bridge  # Reading may have put it on a mesh.
        self.count, self.grid = (len(self.inputs), self.inputs.grid) if self.inputs else (1, bridge.grid)
        self.values = draws * max(self.grid.size, bridge.grid.size) * bridge.target.channels  # in a step
        _refuse_too_many(self.values, "Ask for fewer, in several calls with different seeds.")
        self.chunk = max(min(CHUNK_VALUES, STREAMED_VALUES // (rollout or 1)) // self.values, 1)
        self.failures, self.succeeded = 0, False
        self.named = named = named_outputs(bridge.target, source, self.inputs)
        self.outputs = named or Outputs(bridge.target, self.inputs)
        self.given = Given.of(bridge, self.outputs, given, conditions, rollout) if asked else None
        self.count = self.given.count if self.given else self.count
        self.quantities = QuantityOutputs(bridge, self.outputs)
        self.description = self.quantities.added_to(
            named.described(rollout) if named else describe(self.outputs, rollout)
        )
        verdicts = self._verdicts() if self.inputs else Verdicts({}, {})
        self.refused, self.disturbed = verdicts.refused, verdicts.disturbed
        self._refuse_if_none_is_left()
        if verdicts.extrapolated:
            note(
                f"{verdicts.extrapolated:,} of {self.count:,} cases lie beyond the training data. Their "
                "spread is widened by an estimate of the error of extrapolating"
            )
        if self.disturbed:
            note(
                f"{len(self.disturbed):,} of {self.count:,} cases have noise or patterns that training "
                f"never saw, of up to {max(self.disturbed.values()):.2g} standard deviations. Their spread "
                "allows for that"
            )

    def _read(self, inputs: Any) -> Inputs:
        assert self.bridge.source
        return read_inputs(inputs, self.bridge.source, self._horizon(), self._keys_given)

    def _verdicts(self) -> Verdicts:
        assert self.inputs
        return verdicts_on(self.bridge, self.inputs)

    def _horizon(self) -> Horizon | None:
        source, stepping = self.bridge.source, self.bridge.stepping
        if not (source and self.rollout):
            return None
        keys = frozenset(source.scales[channel].key for channel in kept(source, self.bridge.target))
        timed = {layout.field.key for layout in source.layouts if layout.series and stepping.lag}
        picked = {one.field.key for one in source.layouts if one.field.time is not None and not stepping.lag}
        frozen = keys & picked if self.rollout > 1 else frozenset()
        return Horizon(self.rollout, stepping.lag, keys & timed, frozenset(stepping.steady), frozen)

    def whole(self) -> Prediction:
        _refuse_too_many(self.values * (self.rollout or 1), "Let sample.py write them, which holds one step.")
        chunks = list(self._with_reasons(self.chunks(range(self.count))))
        arrays = {key: np.concatenate([c[key] for c in chunks if key in c]) for key in chunks[0]}
        if self.refused:
            warn(self.summary("are NaN, and `refused` has each one's reason"))
        results = replace(self.description, arrays=arrays | (chunks[-1] if self.refused else {}))
        labels = self.named.labels if self.named else []
        samples, mean, std = (
            {label: arrays[f"{label}_{kind}"] for label in labels} or arrays[kind] for kind in KINDS
        )
        return Prediction(samples, mean, std, self.refused, results, *self.quantities.among(arrays))

    def write(self, path: Path) -> None:
        def write_all(chunks: Iterable[Chunk]) -> dict[int, str]:
            self._save(path, self._with_reasons(chunks))
            return self.refused

        if ranks.size() == 1:
            write_all(self.chunks(range(self.count)))
            return

        def keep_my_share(folder: Path) -> None:
            for number, chunk in enumerate(self.chunks(ranks.share(self.count))):
                (part := folder / f"{ranks.rank():06d}-{number:09d}").mkdir()
                for key, array in chunk.items():
                    np.save(part / key, array)

        def mapped(part: Path) -> Chunk:
            return {
                key: np.load(part / f"{key}.npy", "r")
                for key in (*self.outputs.keys, *self.quantities.keys, "reason")
            }

        with writing(path), workspace(path) as mine:
            ranks.together(lambda: keep_my_share(mine))
            parts = [part for folder in ranks.gather(mine) for part in sorted(folder.glob("*-*/"))]
            self.refused = ranks.on_first(lambda: write_all(map(mapped, parts)))

    def files(self, path: Path) -> list[Path]:
        """That `write` makes. It refuses a format that cannot hold the results."""
        if is_table(path):
            refuse_several_tables(self.description.axes.values())
        return [path]

    def _save(self, path: Path, chunks: Iterable[Chunk]) -> None:
        about = self.description
        write_arrays(path, chunks, about.axes, about.coordinates, about.labels)

    def summary(self, fate: str) -> str:
        """Of the refused cases, whose results `fate` tells of."""
        reasons = [f"\n  {reason}" for reason in itertools.islice(self.refused.values(), MOST_LISTED)]
        more = f"\n  and {len(self.refused) - MOST_LISTED:,} more" * (len(self.refused) > MOST_LISTED)
        counts = f"{len(self.refused):,} of {self.count:,}"
        return f"refused {counts} cases. Their results {fate}:{''.join(reasons)}{more}"

    def chunks(self, cases: range) -> Iterator[Chunk]:
        """Each has a `reason` for every case, which is empty unless it was refused."""
        for first in counted(cases[:: self.chunk]):
            chunk = range(first, min(first + self.chunk, cases.stop))
            for refused, neighbours in itertools.groupby(chunk, self.refused.__contains__):
                own = list(neighbours)
                yield from (
                    [self._blank([self.refused[case] for case in own])] if refused else self._drawn(own)
                )

    def _drawn(self, cases: list[int]) -> Iterator[Chunk]:
        """A draw depends on its own case alone, so a case that runs away is refused alone."""
        try:
            faults = [""] * len(cases)
            chunk = self._joined(self._steps(cases[0], cases[-1] + 1, faults), faults)
        except UserError as error:
            if len(cases) > 1:
                yield from self._drawn(cases[: len(cases) // 2])
                yield from self._drawn(cases[len(cases) // 2 :])
                return
            self.failures += 1
            if self.failures >= min(self.count - len(self.refused), MOST_FAILURES) and not self.succeeded:
                raise
            yield self._blank([f"for case {cases[0]}, {error}"])
        else:
            self.succeeded = True
            for key in chunk.keys() - {"reason"} if any(faults) else ():
                chunk[key][chunk["reason"] != ""] = math.nan
            yield chunk

    def _blank(self, reasons: list[str]) -> Chunk:
        shape = (len(reasons), self.draws, *self.grid.shape, self.bridge.target.channels)
        nothing = torch.full(shape, math.nan)
        arrays = self._exported(nothing[:, 0], nothing) | self.quantities.blank(*shape[:2])
        return self._joined(itertools.repeat(arrays), reasons)

    def _joined(self, steps: Iterator[Chunk], reasons: list[str]) -> Chunk:
        """A rollout's steps are put in place as they come, along a new axis after the cases and the draws."""
        if not self.rollout:
            return next(steps) | {"reason": np.array(reasons)}
        joined: Chunk = {}
        for step, arrays in zip(counted(range(self.rollout)), steps, strict=False):
            for key, array in arrays.items():
                axis = self.description.axes[key].index("step")
                if key not in joined:
                    shape = (*array.shape[:axis], self.rollout, *array.shape[axis:])
                    joined[key] = scratch.room(shape, array.dtype)
                np.moveaxis(joined[key], axis, 0)[step] = array
        return joined | {"reason": np.array(reasons)}

    def _exported(self, mean: Tensor, samples: Tensor) -> Chunk:
        target, exact = self.bridge.target, self.bridge.invariants.exact
        return self.outputs.arrays(
            *(exact(target.physical(target.spaces.evened(x)), self.grid) for x in (mean, samples))
        )

    def _with_reasons(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The results have `refused` and `reason` only if some case is refused."""
        reasons: list[str] = []
        for chunk in chunks:
            reasons += chunk.pop("reason").tolist()
            yield chunk
        self.refused = {case: reason for case, reason in enumerate(reasons) if reason}
        self._refuse_if_none_is_left()
        if self.refused:
            yield {"refused": np.array(reasons) != "", "reason": np.array(reasons)}

    def _refuse_if_none_is_left(self) -> None:
        if len(self.refused) == self.count:
            raise UserError(self.refused[0] + f". All {self.count:,} cases are refused" * (self.count > 1))

    def _steps(self, first: int, stop: int, faults: list[str]) -> Iterator[Chunk]:
        """A case whose readings are refused gets its reason among the `faults`."""
        bridge, inputs, cases = self.bridge, self.inputs, slice(first, stop)
        given = inputs.take(cases) if inputs else torch.empty(stop - first, *self.grid.shape, 0)
        later = partial(inputs.take, cases) if inputs and inputs.forcings else None
        quantities = self.quantities.along(given, later)
        request = (given, self.grid, self.draws, self.sampler, self.seed, first)
        steps: Iterable[Ensemble]
        if not self.given:
            steps = Rollout(bridge, *request, later) if self.rollout else [bridge.ensemble(*request)]
        elif self.rollout:
            conditioner = Conditioner(bridge, self.given, self.grid, self.sampler, self.seed)
            steps = filtered(conditioner, given, range(first, stop), self.draws, later, faults)
        else:
            conditioner = Conditioner(bridge, self.given, self.grid, self.sampler, self.seed)
            steps = [conditioner.ensemble(given, range(first, stop), self.draws, self.disturbed, faults)]
        for found in steps:
            if not self.given and any(map(self.disturbed.get, range(first, stop))):
                sizes = torch.tensor([self.disturbed.get(case, 0.0) for case in range(first, stop)])
                found = covering(bridge, found, self.grid, sizes, self.seed, range(first, stop))
            mean = bridge.target.average(found.samples, 1) if found.mean is None else found.mean
            yield self._exported(mean, found.samples) | quantities(found.samples)


def _refuse_too_many(values: int, cure: str) -> None:
    if values > LARGEST_CASE:
        raise UserError(
            f"one case's draws would hold {values:,} values, past the limit of {LARGEST_CASE:,}. {cure}"
        )
