"""The `network` and `training` blocks. A key left out is chosen at run time, to suit the data and device."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from hsidsl.diagnostics import fault
from hsidsl.model.formula import Formula, t
from hsidsl.model.integrals import integral
from hsidsl.model.program import program_of
from hsidsl.model.schema import Block, Count, Counts, Number, Positive, Whole, Word
from hsidsl.model.term import Term
from hsidsl.syntax import tree

ARCHITECTURES = ("spectral", "fno", "uno", "unet", "mlp")


def _architecture(term: Term) -> str:
    if term.word(ARCHITECTURES) or not isinstance(term.followed().node, tree.Text):
        return term.choice(ARCHITECTURES)
    if not re.fullmatch(r"(?!\d)\w+(\.\w+)*:\w+", term.text()):
        raise term.expected('a built-in network, or your own as "package.module:Class"')
    return term.text()


def _refuse_in_a_process(block: Block, info: ValidationInfo, *keys: str) -> None:
    for key in keys:
        if key in block.model_fields_set and program_of(info).family == "process":
            cure = "its network is an `mlp` with a `width` and a `depth`; a weight goes in the `condition`"
            raise fault("value", f"`{key}` does not apply to a process", block.span_of(key), cure)


class Network(Block):
    """The architecture that every bridge uses."""

    kind, built_in = "network", "network"

    type: Annotated[str, BeforeValidator(_architecture)] = Field(
        "spectral",
        description='`spectral`, `fno`, `uno`, `unet`, `mlp`, or your own as `"package.module:Class"`.',
    )
    width: Count | None = Field(None, description="Channels in the first level.")
    depth: Count | None = Field(None, description="Layers, or layers in each level of a U.")
    modes: Count | None = Field(None, description="Modes kept along each axis.")
    multipliers: Counts | None = Field(
        None, min_length=1, description="Each level's width, in units of `width`."
    )
    attention: Counts | None = Field(None, description="The resolutions at which `uno` and `unet` attend.")
    rank: Number | None = Field(
        None, gt=0, le=1, description="Tucker rank of `fno` and `uno`, as a share of the full weights."
    )
    dropout: Number = Field(0.0, ge=0, lt=1, description="Dropout's probability.")

    @model_validator(mode="after")
    def _applies(self, info: ValidationInfo) -> Self:
        if self.type != "mlp":
            _refuse_in_a_process(self, info, "type")
        _refuse_in_a_process(self, info, "modes", "multipliers", "attention", "rank", "dropout")
        return self


def _weight(term: Term) -> Formula:
    """A weight with no integral stays as written, for the checker to refute."""
    formula = term.function(t)
    total = integral(formula.expr, t) if formula.proportional else None
    return formula.scaled(1 / total) if total is not None and total > 0 else formula


Weight = Annotated[Formula, PlainValidator(_weight)]


class Training(Block):
    """How long and how to train. A key left out is chosen to suit the data and the device."""

    kind, built_in = "training", "training"
    alternatives = (("steps", "minutes"),)

    steps: Count | None = Field(None, description="Optimiser steps for each bridge or condition.")
    minutes: Positive | None = Field(
        None, description="Minutes for each bridge or condition, in place of `steps`."
    )
    batch: Count | None = Field(None, description="Cases in a step, over all devices.")
    rate: Positive | None = Field(None, description="The peak learning rate.")
    warmup: Whole | None = Field(None, description="Steps over which the rate rises to its peak.")
    ema_half_life: Positive | None = Field(
        None, description="Half-life of the weights' moving average, in steps."
    )
    seed: Whole = Field(0, description="Seeds the weights, the order of the data and the noise.")
    objective: Annotated[Literal["target", "velocity_denoiser"], Word] = Field(
        "target", description="`target` learns E[x1 | x0, x_t]; `velocity_denoiser` learns φ and η apart."
    )
    weight: Weight | None = Field(None, description="`weight(t)` multiplies the velocity's loss.")
    denoiser_weight: Weight | None = Field(
        None, description="`denoiser_weight(t)` multiplies the denoiser's loss."
    )

    @model_validator(mode="after")
    def _applies(self, info: ValidationInfo) -> Self:
        _refuse_in_a_process(self, info, "objective", "weight", "denoiser_weight")
        return self

    def idle_keys(self) -> dict[str, str]:
        keys = [
            key for key in ("weight", "denoiser_weight") if getattr(self, key) and self.objective == "target"
        ]
        return dict.fromkeys(keys, "only `objective = velocity_denoiser` weights its losses by time")
