"""What a spec with named spaces must meet, under the rule `spaces_agree`."""

from hsidsl.checks.findings import Failure
from hsidsl.model import Bridge, Coupling, Observe, Process, Program, Space, Training
from hsidsl.model.named_spaces import is_scalar, space_of


def needs_one_space(program: Program) -> Failure | None:
    """The first thing that joins two ends point by point, or that has no place on a grid."""
    spaces, training, coupling = program.all(Space), program.one(Training), program.one(Coupling)
    found = [("a process", "keep one `space`", process.span) for process in program.all(Process)]
    found += [("a sphere", "write box(…) × torus(…)", space.span_of("D")) for space in spaces if space.sphere]
    found += [("`H = L2(D)`", "leave `H` out", space.span_of("H")) for space in spaces if space.shared]
    marginal = [bridge for bridge in program.all(Bridge) if bridge.type == "marginal"]
    found += [("a marginal bridge", "use type = conditional", bridge.span_of("type")) for bridge in marginal]
    if training and training.objective != "target":
        found.append((f"`{training.objective}`", "leave `objective` out", training.span_of("objective")))
    if coupling and coupling.pairing == "optimal_transport":
        found.append(("optimal transport", "pair the data", coupling.span_of("pairing")))
    for what, cure, span in found:
        return Failure(f"{what} cannot be used with named spaces", help=cure, span=span)
    fields = (*coupling.source_fields, *coupling.x1) if coupling else ()
    for space in spaces if coupling else ():
        if not any(space_of(field, program) is space for field in fields):
            cure = f"write field(…, space = {space.name}), or give the block `enabled = false`"
            return Failure(f"no field lives on the space `{space.name}`", help=cure, span=space.span)
    if coupling and isinstance(coupling.x0, Observe):
        stated = (field for field in coupling.x0.of if field.space or (field.axes and not is_scalar(field)))
        if len({own.name for field in stated if (own := space_of(field, program))}) > 1:
            cure = "observe the fields of one of them"
            return Failure("`observe` reads points of one space", help=cure, span=coupling.x0.span)
    return None


def couplings_by_space(program: Program, coupling: Coupling) -> list[tuple[Space, Coupling]]:
    """For each space, the coupling without the fields that lie elsewhere."""
    found = []
    for space in program.all(Space):

        def own(fields: tuple, space: Space = space) -> tuple:
            return tuple(field for field in fields if space_of(field, program) is space)

        x0: object = own(coupling.source_fields)
        if isinstance(coupling.x0, Observe):
            stated = [f for f in coupling.x0.of if f.space] or [f for f in coupling.x0.of if not is_scalar(f)]
            x0 = coupling.x0.model_copy(update={"of": x0}) if own(tuple(stated)) else x0
        if x0 or own(coupling.x1):
            found.append((space, coupling.model_copy(update={"x0": x0, "x1": own(coupling.x1)})))
    return found
