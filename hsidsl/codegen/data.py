"""The grid, the noise on it, and the coupling."""

from typing import assert_never

from hsidsl.checks.periodic_kernels import periods
from hsidsl.codegen.functions import define
from hsidsl.codegen.literals import Call, Code, literal
from hsidsl.codegen.module import Module, quote
from hsidsl.model import Coupling, Covariance, Field, File, Observe, Problem, Program, Space
from hsidsl.model.covariance import Part
from hsidsl.model.named_spaces import LISTED, is_named, space_of, spaces_in_use
from hsidsl.model.space import Axis, Mesh, Sphere

_MEANINGS = {
    "kernel": "{}: the covariance of two points a distance r apart.",
    "spectrum": "{}: C's eigenvalue at angular wave number k, where -Δ is k².",
}


def grid(module: Module, space: Space | None) -> Code:
    return module.assign("GRID", _domain(module, space) if space else module.runtime("domains.NO_SPACE"))


def host(module: Module, program: Program) -> Code:
    """The grid on which the method works, with every named space laid on it."""
    grids = {space.name: _domain(module, space) for space in spaces_in_use(program)}
    spaces = module.assign("SPACES", module.call("domains.place_spaces", grids))
    return module.assign("GRID", Code(f"{spaces}[{literal(next(iter(grids)))}].host"))


def _domain(module: Module, space: Space) -> Call:
    match space.domain:
        case Mesh() as mesh:
            return module.call("domains.mesh", mesh.dimension, points=mesh.points, cells=mesh.cells)
        case Sphere() as sphere:
            radius = None if sphere.radius == 1 else module.scalar(sphere.radius)
            return module.call("domains.sphere", *sphere.sizes, radius=radius)
        case tuple() as axes:
            return module.call("domains.Grid", tuple(_axis(module, axis) for axis in axes))
        case other:
            assert_never(other)  # A kind with no case here must not pass for the box of its axes.


def _axis(module: Module, axis: Axis) -> Call:
    length = None if axis.length == 1 else module.scalar(axis.length)
    return module.call("domains.Axis", axis.size, basis=axis.basis, points=axis.points, length=length)


def covariance(module: Module, program: Program) -> Call:
    (block,) = program.require(Covariance)
    proportional = block.parts[0].formula.proportional

    def of_part(part: Part, unit_variance: bool | None = None) -> Call:
        meaning = ("A term of " if len(block.parts) > 1 else "") + _MEANINGS[part.form]
        meaning += " Each axis has its own unit of length." if part.lengths else ""
        periodic = bool(periods(part, spaces_in_use(program)))
        return module.call(
            "domains.Covariance",
            **{
                part.form: define(
                    module, part.form, part.formula, quote(part.formula, meaning), role=part.form
                )
            },
            unit_variance=unit_variance,
            lengths=tuple(map(module.scalar, part.lengths)) or None,
            periodic=periodic or None,
        )

    if len(block.parts) == 1:
        return of_part(block.parts[0], proportional)
    return module.call(
        "domains.Covariance", terms=tuple(map(of_part, block.parts)), unit_variance=proportional
    )


def white_noise(module: Module) -> Code:
    return module.runtime("domains.WHITE_NOISE")


def coupling(module: Module, program: Program, block: Coupling) -> Code:
    def source(data: File | Problem | None) -> Call | None:
        if isinstance(data, File):
            relative = data.path in program.scope.ledger.paths.values()
            return module.call("fields.File", module.path(data.path, as_written=not relative))
        return module.settings("fields.Problem", data, data.name) if data else None

    def fields(items: tuple[Field, ...]) -> tuple[Call, ...]:
        return tuple(
            module.settings(
                "fields.Field", f, f.key, key=None, axes=axes(f), data=source(f.data), space=placed(f)
            )
            for f in items
        )

    def placed(field: Field) -> Code | None:
        """A scalar may have been left to a space that nothing else is on."""
        if not is_named(program):
            return None
        used = spaces_in_use(program)
        own = next((space for space in used if space is space_of(field, program)), used[0])
        return Code(f"SPACES[{literal(own.name)}]")

    def axes(field: Field) -> tuple[str, ...] | None:
        """A mesh's points are its arrays' one axis of space."""
        return field.axes and tuple("x" if axis in LISTED else axis for axis in field.axes)

    x0: Call | tuple[Call, ...]
    if isinstance(block.x0, Observe):
        x0 = module.settings("fields.Observe", block.x0, of=fields(block.x0.of))
    else:
        x0 = module.call("data.Gaussian") if block.x0 == "gaussian" else fields(block.x0)
    parts: dict[str, object] = {
        "data": source(block.data),
        "x0": x0,
        "x1": fields(block.x1),
        "test": source(block.test),
    }
    files = {
        one.name * is_named(program): one.mesh.data
        for one in program.all(Space)
        if one.mesh and one.mesh.data
    }
    parts["meshes"] = {name: source(file) for name, file in files.items()} or None
    return module.assign("COUPLING", module.settings("data.Coupling", block, **parts))
