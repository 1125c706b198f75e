"""The `coupling` block: which data the bridge joins. Nothing here opens a file."""

from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import BeforeValidator, PlainValidator, ValidationInfo, model_validator

from hsidsl.diagnostics import closest, fault, suggestion
from hsidsl.model.program import program_of
from hsidsl.model.schema import (
    Block,
    Constructor,
    Count,
    NonNegative,
    Number,
    Text,
    Whole,
    Word,
    called,
    construct,
    count,
    listed,
    words,
)
from hsidsl.model.term import Term
from hsidsl.syntax import tree

# Each built-in problem's keys, so that `check` finds a slip without making any data.
PROBLEMS = {
    "darcy_1d": ("forcing", "pressure"),
    "darcy_2d": ("permeability", "pressure"),
    "navier_stokes": ("initial_vorticity", "final_vorticity"),
    "kolmogorov": ("vorticity",),
}


class File(Constructor):
    """Data of your own."""

    positional = "path"

    path: Annotated[Path, BeforeValidator(Term.path)] = pydantic.Field(
        description="A file, a folder or a glob, relative to the spec."
    )


class Problem(Constructor):
    """Built-in problems, solved once and cached."""

    positional = "samples"

    samples: Count | None = pydantic.Field(None, description="How many cases to make.")
    seed: Whole = pydantic.Field(0, description="Another seed gives other cases.")
    size: Count | None = pydantic.Field(None, description="Points along each axis; by default the space's.")

    @property
    def name(self) -> str:
        return self.origin.name


SOURCES: dict[str, type[File | Problem]] = {"file": File} | dict.fromkeys(PROBLEMS, Problem)


def _stride(term: Term) -> int | tuple[int, ...]:
    return listed(count)(term) if term.is_list() else count(term)


def _time(term: Term) -> int | tuple[int, ...]:
    if term.is_list() and len(term.items()) not in (2, 3):
        raise term.expected("an index, [start, stop] or [start, stop, step]")
    return listed(Term.integer)(term) if term.is_list() else term.integer()


def _slices(term: Term) -> tuple[tuple[int, ...], ...]:
    pair = listed(Term.integer, 2)
    return listed(pair)(term) if any(item.is_list() for item in term.items()) else (pair(term),)


def _fill(term: Term) -> float | tuple[float, ...]:
    if term.word(["none"]):
        return ()
    return listed(Term.real)(term) if term.is_list() else term.real()


def _number_or_none(term: Term) -> float | str:
    return term.word(["none"]) or term.real()


def _space_name(term: Term) -> str:
    if not isinstance(term.node, tree.Name):
        raise term.expected("the name of a `space` block, without quotes")
    return term.node.id


NumberOrNone = Annotated[float | Literal["none"], PlainValidator(_number_or_none)]
Data = Annotated[File | Problem, PlainValidator(lambda term: construct(term, SOURCES))]
Stride = Annotated[int | tuple[int, ...], PlainValidator(_stride)]
Axes = Annotated[tuple[str, ...], words("sample", "time", "x", "y", "z", "point", "cell", "channel")]
Positions = Annotated[tuple[tuple[float, ...], ...], BeforeValidator(listed(listed(Term.real)))]
_NOISE = "The instrument's standard deviation in physical units, added while training."


class Field(Constructor):
    """An array in the data."""

    positional = "key"

    key: Text = pydantic.Field(
        description="Its name. `/` goes into a group, and `*` matches one group a sample."
    )
    axes: Axes | None = pydantic.Field(
        None,
        description="`sample`, `time`, `x`, `y`, `z`, `point`, `cell`, `channel`. `[sample]`: a scalar.",
    )
    time: Annotated[int | tuple[int, ...], PlainValidator(_time)] | None = pydantic.Field(
        None, description="An index such as `-1`, or `[start, stop]` or `[start, stop, step]`."
    )
    stride: Stride | None = pydantic.Field(
        None, description="Keep every nth point: one number, or one an axis."
    )
    slice: Annotated[tuple[tuple[int, ...], ...], PlainValidator(_slices)] | None = pydantic.Field(
        None, description="`[[start, stop], …]` for each axis of the space."
    )
    values: Annotated[tuple[float, ...], BeforeValidator(listed(Term.real, 2))] | None = pydantic.Field(
        None, description="The only two values that it takes, such as `[3, 12]`."
    )
    noise: NonNegative = pydantic.Field(0.0, description=_NOISE)
    fill: Annotated[float | tuple[float, ...], PlainValidator(_fill)] | None = pydantic.Field(
        None, description="A value that marks missing points, as NaN does; a list of all that do; or `none`."
    )
    lower: NumberOrNone | None = pydantic.Field(
        None, description="The least value that it can take, or `none`. Found from the data if left out."
    )
    upper: NumberOrNone | None = pydantic.Field(None, description="The greatest, likewise.")
    transform: Annotated[Literal["log", "asinh", "none"], Word] | None = pydantic.Field(
        None, description="`log`, `asinh` or `none`, for heavy tails. Chosen from the data if left out."
    )
    period: NumberOrNone | None = pydantic.Field(
        None, description="A full turn, if it is an angle, or `none`. Found from the file's attributes."
    )
    data: Data | None = pydantic.Field(None, description="Where it is, if not in the coupling's `data`.")
    space: Annotated[str, PlainValidator(_space_name)] | None = pydantic.Field(
        None, description="The name of the `space` that it lives on, if not the default one."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        axes = [axis for axis in self.axes or () if axis != "channel"]
        if len(set(axes)) < len(axes):
            raise fault("value", "only `channel` may appear twice in `axes`", self.span_of("axes"))
        if self.values and self.values[0] == self.values[1]:
            raise fault("value", "the two `values` must differ", self.span_of("values"))
        self._refuse_clashing_limits()
        return self

    def _refuse_clashing_limits(self) -> None:
        stated = [key for key in ("values", "period", "transform", "lower", "upper") if self._states(key)]
        if len(stated) > 1 and stated[0] in ("values", "period"):
            message = f"a field with `{stated[0]}` takes no `{stated[1]}`"
            raise fault("value", message, self.span_of(stated[1]))
        if isinstance(self.period, float) and self.period <= 0:
            raise fault("value", "`period` must be above 0", self.span_of("period"))
        if isinstance(self.upper, float):
            if isinstance(self.lower, float) and self.lower >= self.upper:
                raise fault("value", "`upper` must be above `lower`", self.span_of("upper"))
            if self.transform == "log" and self.upper <= 0:
                raise fault("value", "`transform = log` needs positive values", self.span_of("upper"))

    def _states(self, key: str) -> bool:
        return getattr(self, key) not in (None, "none")


def _fields(term: Term) -> tuple[Field, ...]:
    if not term.items():
        raise term.expected("at least one `field(…)`")
    return listed(lambda item: construct(item, {"field": Field}))(term)


Fields = Annotated[tuple[Field, ...], PlainValidator(_fields)]


class Observe(Constructor):
    """Readings at some points, drawn afresh for each batch."""

    positional = "of"
    alternatives = (("fraction", "count", "sensors", "stride"),)

    of: Fields = pydantic.Field(description="`x1`, or other fields.")
    fraction: Number | None = pydantic.Field(
        None, gt=0, le=1, description="The share of points read, at random."
    )
    count: Count | None = pydantic.Field(None, description="The number of points read, at random.")
    sensors: Positions | None = pydantic.Field(
        None, min_length=1, description="Fixed positions, `[[x, y], …]`, in the space's lengths."
    )
    stride: Stride | None = pydantic.Field(None, description="Read a coarse grid: every nth point.")
    noise: NonNegative = pydantic.Field(0.0, description=_NOISE)

    @model_validator(mode="after")
    def _has_points(self) -> Self:
        if not (self.fraction or self.count or self.sensors or self.stride):
            cure = "give `fraction`, `count`, `sensors` or `stride`; `fraction = 1` reads every point"
            raise fault("missing_key", "`observe` needs to know which points are read", self.span, cure)
        return self


def _source(term: Term) -> tuple[Field, ...] | Observe | Literal["gaussian"]:
    if term.word(["gaussian"]):
        return "gaussian"
    if term.is_list() or called(term) == "field":
        return _fields(term)
    if called(term) == "observe":
        return construct(term, {"observe": Observe})
    close = closest(called(term) or term.span.text, ["field", "observe", "gaussian"])
    raise term.expected("`field(…)`, `observe(…)` or `gaussian`", close)


Start = Annotated[tuple[Field, ...] | Observe | Literal["gaussian"], PlainValidator(_source)]


def _split(term: Term) -> tuple[float, ...]:
    shares = listed(Term.number)(term)
    counts = all(share.is_Integer for share in shares) and sum(shares) > 1
    if len(shares) not in (2, 3) or min(shares) < 0 or shares[0] == 0 or not (counts or sum(shares) <= 1):
        cure = "write counts such as [800, 100, 100], or fractions such as [0.8, 0.1, 0.1]"
        raise term.expected("the sizes of the training, validation and test sets", cure)
    return tuple(map(int if counts else float, shares))


class Coupling(Block):
    """The data: pairs of a source `x0` and a target `x1`."""

    kind, family = "coupling", "bridge"

    data: Data = pydantic.Field(
        description='`file("…")`, `darcy_1d(…)`, `darcy_2d(…)`, `navier_stokes(…)` or `kolmogorov(…)`.'
    )
    x0: Start = pydantic.Field(
        description='The source: `field("key", …)`, a list of fields, `observe(x1, …)` or `gaussian`.'
    )
    x1: Fields = pydantic.Field(description='The target: `field("key", …)`, or a list of fields.')
    test: Data | None = pydantic.Field(
        None, description="Separate test data, which may have another resolution."
    )
    split: Annotated[tuple[float, ...], PlainValidator(_split)] | None = pydantic.Field(
        None, description="Counts or fractions for training, validation and test."
    )
    lag: Count | None = pydantic.Field(
        None, description="Pair `x0` at each time with `x1` this many steps later."
    )
    pairing: Annotated[Literal["paired", "independent", "optimal_transport"], Word] = pydantic.Field(
        "paired", description="`paired` by index, `independent`, or `optimal_transport` within each batch."
    )
    match: Annotated[Literal["labels", "position"], Word] = pydantic.Field(
        "labels", description="`position` ignores the files' coordinates, times and units, as tiles may need."
    )

    @property
    def source_fields(self) -> tuple[Field, ...]:
        if isinstance(self.x0, Observe):
            return self.x0.of
        return () if self.x0 == "gaussian" else self.x0

    @property
    def sources(self) -> list[File | Problem]:
        own = (field.data for field in (*self.source_fields, *self.x1))
        return [data for data in (self.data, self.test, *own) if data]

    @model_validator(mode="after")
    def _spaces_exist(self, info: ValidationInfo) -> Self:
        program = program_of(info)
        names = program.names.get("space", [])
        for field in (*self.source_fields, *self.x1):
            if field.space and field.space not in names:
                cure = suggestion(field.space, names) if names else f"add space {field.space} {{ D = … }}"
                raise fault("value", f"there is no space `{field.space}`", field.span_of("space"), cure)
        return self

    @model_validator(mode="after")
    def _keys_exist(self) -> Self:
        for field in (*self.source_fields, *self.x1):
            data = field.data or self.data
            if isinstance(data, Problem) and field.key not in (keys := PROBLEMS[data.name]):
                message = f"`{data.name}` has no field `{field.key}`"
                raise fault("value", message, field.span_of("key"), suggestion(field.key, keys))
        return self
