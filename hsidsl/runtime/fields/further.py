"""How to read an array of a field whose layout is known: more training data, test data or new inputs."""

from collections.abc import Iterator, Sequence

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.alignment import Alignment, align, refuse_other_circumstances
from hsidsl.runtime.fields.layout import SPACE, Axes, Layout, select, stored_sizes, time_axis
from hsidsl.runtime.fields.records import Record


def like_first(layout: Layout, record: Record, grid: Grid) -> Alignment:
    """A further record of the training data."""
    shape = record.array.shape
    if (axes := _renamed(_named_order(layout, record), layout, record)) is not None:
        found = align(layout, record, select(layout, axes, record, crop=True), grid, grid.shape)
        if _has_trained_sizes(layout, axes, record) and len(found.channels) == layout.channels:
            return found
    raise UserError(f"{record.name} has shape {shape}, unlike the arrays before it: {_expected(layout)}")


def as_new(
    layout: Layout, record: Record, grid: Grid, sizes: Sequence[int | None], need_time: bool, sparse: bool
) -> Alignment:
    """Test data or new inputs: laid out as in training or plainly as (case, *grid, channel), at any size."""
    options, faults = [], []
    need_time = need_time and layout.series and "time" in layout.axes
    variants = (_renamed(variant, layout, record) for variant in _variants(layout, record))
    for axes in dict.fromkeys(variants):
        if axes is not None and ("time" in axes or not need_time):
            try:
                selection = select(layout, axes, record, crop=_has_trained_sizes(layout, axes, record))
                found = align(layout, record, selection, grid, sizes, sparse)
            except UserError as fault:  # such as a time past the end; another reading may still fit
                faults.append(fault)
                continue
            if len(found.channels) == layout.channels:
                options.append(found)
    # A slice counts points, so at another size it would cut out another region.
    usable = [option for option in options if _fits(option, grid)]
    if not (usable or layout.field.slice or (faults and record.labels.axes)):
        usable = options
    if faults and not usable:
        raise faults[0]
    if not usable:
        kept = (str(size) for size, stored in zip(grid.shape, layout.stored, strict=False) if stored)
        plain = ", ".join(["case", *kept, *[str(layout.channels)] * (layout.channels > 1)])
        raise UserError(
            f"{record.name} has shape {record.array.shape}. "
            f"Expected ({plain}), or as in training: {_expected(layout)}"
        )
    refuse_other_circumstances(layout, record, usable[0].selection)
    return usable[0]


def _fits(found: Alignment, grid: Grid) -> bool:
    selection = found.selection
    by_axis = zip(SPACE, grid.shape, found.matches, strict=False)
    return all(
        match or selection.size(role) == size for role, size, match in by_axis if role in selection.axes
    )


def _has_trained_sizes(layout: Layout, axes: Axes, record: Record) -> bool:
    """Along the axes of the space that are taken by position."""
    sizes = stored_sizes(axes, record.array.shape, len(layout.stored))
    trained = layout.labels.space if layout.labels else [None] * len(sizes)
    return all(
        size == stored or (coordinate and size and axes.index(role) in record.labels.axes)
        for role, size, stored, coordinate in zip(SPACE, sizes, layout.stored, trained, strict=False)
    )


def _variants(layout: Layout, record: Record) -> Iterator[Axes]:
    trained, space = _named_order(layout, record), tuple(a for a in SPACE if a in layout.axes)
    for dropped in ((), ("time",), ("sample",), ("sample", "time")):
        yield tuple(axis for axis in trained if axis not in dropped)
    yield from (("sample", *space), ("sample", *space, "channel"), ("sample", "channel", *space))
    yield from (space, (*space, "channel"), ("channel", "sample", *space))
    if known := _known_roles(layout, record):  # with any number of channel axes
        yield from (tuple(known.values()), ("sample", *known.values()))


def _named_order(layout: Layout, record: Record) -> Axes:
    """Files that name their axes may store them in different orders."""
    dims = record.array.dims
    if dims and layout.dims and sorted(dims) == sorted(layout.dims) and len(set(dims)) == len(dims):
        return tuple(layout.axes[layout.dims.index(dim)] for dim in dims)
    return layout.axes


def _renamed(axes: Axes, layout: Layout, record: Record) -> Axes | None:
    """These roles, moved to the axes that are known for them. None if they cannot be this array's."""
    if len(axes) != len(record.array.shape):
        return None
    known, rest = _known_roles(layout, record), list(axes)
    for role in known.values():
        if role not in rest:
            return None
        rest.remove(role)
    if known and "time" in rest and (at := time_axis(record.array.dims)) is not None and at not in known:
        known[at] = rest.pop(rest.index("time"))
    return tuple(known.get(at) or rest.pop(0) for at in range(len(axes)))


def _known_roles(layout: Layout, record: Record) -> dict[int, str]:
    """The axes of space and of channels, where a name or a kind of coordinate tells all the space's."""
    dims, labels = record.array.dims or (), layout.labels
    by_name = {
        dim: role
        for dim, role in zip(layout.dims or (), layout.axes, strict=False)
        if (role in SPACE or (role == "channel" and labels)) and not dim.startswith("phony_dim")
    }
    by_kind: dict[str | None, str] = {}
    if labels:
        kinds = [one.role if one else None for one in labels.space]
        by_kind = {
            kind: role for kind, role in zip(kinds, SPACE, strict=False) if kind and kinds.count(kind) == 1
        }
    known = {at: by_kind[one.role] for at, one in record.labels.axes.items() if one.role in by_kind}
    known |= {at: by_name[dim] for at, dim in enumerate(dims) if dim in by_name}
    whole = sorted(role for role in known.values() if role in SPACE) == sorted(set(SPACE) & set(layout.axes))
    return known if whole else {}


def _expected(layout: Layout) -> str:
    stored = dict(zip(SPACE, layout.stored, strict=False))
    sizes = [f"{axis} = {stored[axis]}" if axis in stored else axis for axis in layout.axes]
    return f"[{', '.join(sizes)}] with {layout.channels} channel{'s' * (layout.channels != 1)}"
