"""Which of a spec's spaces each field lives on."""

from hsidsl.model.coupling import Coupling, Field
from hsidsl.model.program import Program
from hsidsl.model.space import Space

LISTED = {"point", "cell"}  # the names of a mesh's axis


def is_named(program: Program) -> bool:
    """Whether the spec tells its spaces apart, which changes the form of its outputs."""
    coupling = program.one(Coupling)
    fields = (*coupling.source_fields, *coupling.x1) if coupling else ()
    spaces = program.all(Space)  # Scalars beside a lone mesh are told apart whether it has a name or not.
    return len(spaces) > 1 or (any(field.space for field in fields) and not any(one.mesh for one in spaces))


def space_of(field: Field, program: Program) -> Space | None:
    """The one that it names, or else the default. None if there is no such space."""
    return next((space for space in program.all(Space) if field.space in (None, space.name)), None)


def is_scalar(field: Field) -> bool:
    """By its `axes`. Without them, only the data can tell."""
    return field.axes is not None and not set(field.axes) & {"x", "y", "z", *LISTED}


def spaces_in_use(program: Program) -> list[Space]:
    coupling = program.one(Coupling)
    fields = (*coupling.source_fields, *coupling.x1) if coupling else ()
    names = {space.name for field in fields if not is_scalar(field) and (space := space_of(field, program))}
    return [space for space in program.all(Space) if space.name in names] or program.all(Space)[:1]
