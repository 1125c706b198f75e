"""Reading a field's records into a column."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import further, labelling
from hsidsl.runtime.fields.alignment import Alignment
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.layout import SPACE, Layout
from hsidsl.runtime.fields.meshes import Meshes
from hsidsl.runtime.fields.placing import layout_on
from hsidsl.runtime.fields.records import Record, Source, records
from hsidsl.runtime.fields.settings import Field
from hsidsl.runtime.io.meshes import POINTS

BY_POSITION = (
    "To take the arrays as they lie, whatever their labels say, set `match = position` in the coupling"
)


def read_first(
    source: Source,
    field: Field,
    grid: Grid,
    lagged: bool,
    labelled: bool = True,
    before: Sequence[Column] = (),
    literal: bool = False,
    meshes: Meshes | None = None,
) -> Column:
    """Training data, whose first array settles the layout, on the points of the fields `before` it."""
    meshes = _meshes_for(source, field, meshes)
    column, grid = None, meshes.stored if meshes else field.grid(grid)
    before = [other for other in before if other.layout.field.space == field.space]
    for record in _records(source, field, labelled, literal, meshes):
        if column is None:
            layout = replace(layout_on(grid, field, record, lagged), literal=literal)
            column = Column(
                labelling.labelled(layout, record, _leader(source, before)) if labelled else layout, source
            )
        try:
            alignment = further.like_first(column.layout, record, grid)
        except UserError as error:
            if not record.labels.axes and not record.labels.units:
                raise
            first = column.name if column.parts else before[0].name
            raise UserError(f"{error}. The training data begins with {first}. {BY_POSITION}") from error
        if labels := column.layout.labels:
            column.layout = replace(
                column.layout, labels=labelling.agreed(labels, record, alignment.selection)
            )
        column.append(record, alignment)
    assert column is not None
    return meshes.filled(column.finished()) if meshes else column.finished()


def read_new(
    sources: Sequence[Source],
    layouts: Sequence[Layout],
    grid: Grid,
    need_time: bool = False,
    sparse: bool = False,
    adjust: Callable[[Alignment, Record], Alignment] = lambda found, record: found,
    meshes: Meshes | None = None,
) -> list[Column]:
    """Test data or new inputs, for fields that training has seen. The first sets the resolution."""
    columns: list[Column] = []
    sizes: list[int | None] = [None] * grid.ndim
    for source, layout in zip(sources, layouts, strict=True):
        columns.append(column := Column(layout, source))
        if space := layout.field.space:
            grid, sizes = space.own, list(space.own.shape)
        if own := _meshes_for(source, _as_read(layout), meshes):
            grid, sizes = own.stored, [None]
        for record in _records(source, _as_read(layout), layout.labels is not None, layout.literal, own):
            column.neighbours = column.neighbours or record.neighbours()
            found = further.as_new(layout, record, grid, sizes, need_time, sparse)
            column.append(record, adjust(found, record))
            present = [
                size if role in found.selection.axes else None
                for role, size in zip(SPACE, found.grid, strict=False)
            ]
            sizes = [size or own for size, own in zip(sizes, present, strict=True)]
        columns[-1] = own.filled(column.finished()) if own else column.finished()
    return columns


def _meshes_for(source: Source, field: Field, meshes: Meshes | None) -> Meshes | None:
    """A named space's mesh is the same for all cases."""
    meshes = Meshes.of_space(field.space.own) if field.space else meshes
    return meshes and meshes.reading(source, field)


def _records(
    source: Source, field: Field, labelled: bool, literal: bool, meshes: Meshes | None
) -> Iterator[Record]:
    return (
        meshes.records(source, field, labelled) if meshes else records(source, field.key, labelled, literal)
    )


def _as_read(layout: Layout) -> Field:
    """New data may have its axes in another order, but a parameter stays one."""
    return replace(layout.field, axes=None if any(layout.stored) else layout.axes or ("sample",))


def first_time(found: Alignment, record: Record) -> Alignment:
    """A set of trajectories gives their initial states. A single history gives all its frames."""
    selection = found.selection
    if not (selection.series and (record.grouped or "sample" in selection.axes)):
        return found
    first = slice(-1, None) if labelling.runs_backwards(record, selection) else slice(1)
    kept = zip(selection.axes, selection.ranges, strict=True)
    ranges = tuple(times[first] if axis == "time" else times for axis, times in kept)
    return replace(found, selection=replace(selection, ranges=ranges))


def grid_of(columns: Sequence[Column], trained: Grid) -> Grid:
    """The training domain at the resolution of these fields."""
    for column in columns:
        if (space := column.layout.field.space) and column.shape[:-1] not in (
            space.own.shape,
            (1,) * space.own.ndim,
        ):
            raise UserError(
                f"{column.name} is on a grid of {_sizes(column.shape[:-1])}, and the space `{space.name}` is "
                f"{_sizes(space.own.shape)}. With named spaces, give each field on its own space's points"
            )
    if columns[0].layout.field.space:
        return trained
    shape = list(trained.shape)
    for i, axis in enumerate(SPACE[: trained.ndim]):
        having = [column for column in columns if axis in column.selection.axes]
        for column in having:
            shape[i] = column.shape[i]
            if shape[i] != having[0].shape[i] or shape[i] < min(2, trained.shape[i]):
                wanted = having[0].shape[:-1] if shape[i] > 1 else trained.shape
                raise UserError(
                    f"{column.name} is on a grid of {_sizes(column.shape[:-1])}, not {_sizes(wanted)}"
                )

    def distortion(sizes: Sequence[int]) -> float:
        ratios = [new / old for new, old in zip(sizes, trained.shape, strict=True)]
        return max(ratios) / min(ratios)

    as_given, reordered = distortion(shape), min(map(distortion, itertools.permutations(shape)))
    by_label = any(any(column.alignment.matches) for column in columns)
    if not by_label and as_given > 1.001 and reordered < as_given**0.2:
        raise UserError(
            f"{columns[0].name} is on a grid of {_sizes(shape)}, but the space is {_sizes(trained.shape)}: "
            "its axes seem to be swapped. Store them in the training data's order"
        )
    return trained.resized(shape)


def interpolation_notes(columns: Sequence[Column]) -> list[str]:
    return [
        f"{names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)} lay on other points, and "
        f"{'were' if len(names) > 1 else 'was'} interpolated"
        for column in columns
        if (names := column.interpolated)
    ] + [
        f"`{column.layout.field.key}` was averaged between the cells and their corners, to lie where x1 does"
        for column in columns
        if column.averaged and column.layout.field.key != POINTS
    ]


def _sizes(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape))


def _leader(source: Source, before: Sequence[Column]) -> Layout | None:
    """The first field that has coordinates, if it is from other files. One file's fields belong together."""
    placed = [column for column in before if column.layout.labels and any(column.layout.labels.space)]
    return placed[0].layout if placed and placed[0].source != source else None
