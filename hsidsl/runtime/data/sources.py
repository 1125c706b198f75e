"""Where each field's training and test data are, checked before anything is read."""

from collections.abc import Iterable
from dataclasses import replace

from hsidsl.runtime import problems
from hsidsl.runtime.data.coupling import Coupling, Gaussian
from hsidsl.runtime.domains import Grid, Mesh, place_spaces
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, File, Problem
from hsidsl.runtime.fields.meshes import Meshes, holds_mesh
from hsidsl.runtime.fields.records import Source, files_of, find_files, unknown_key
from hsidsl.runtime.io import open_arrays
from hsidsl.runtime.io.formats import KEYLESS


def find_sources(
    coupling: Coupling, fields: Iterable[Field], grid: Grid
) -> tuple[dict[Field, Source], dict[Field, Source]]:
    training = {field: _locate(field.data or coupling.data, field, field.grid(grid)) for field in fields}
    test = {field: _locate(coupling.test, field, field.grid(grid)) for field in training if coupling.test}
    for field, held_out in test.items():
        training[field] = _without(training[field], held_out)
    refuse_keyless_twins(training)
    refuse_keyless_twins(test)
    return training, test


def with_named_meshes(coupling: Coupling, grid: Grid) -> tuple[Coupling, Grid]:
    """Reads the meshes among named spaces, and lays every space on the host that their sizes call for."""
    fields = [field for side in coupling.fields.values() for field in side]
    spaces = {field.space.name: field.space.own for field in fields if field.space}
    if all(space.placed for space in spaces.values()):
        return coupling, grid
    for name, space in spaces.items():
        if meshes := _read_meshes(coupling, space, name):
            if not meshes.domain.shared:
                raise UserError(
                    f"each case has its own mesh in the space `{name}`, so that must be the only space. "
                    "Leave the others out, and read their fields as parameters: axes = [sample, channel]"
                )
            spaces[name] = meshes.domain
    placements = place_spaces(spaces)
    return coupling.placed(placements), next(iter(placements.values())).host


def _read_meshes(coupling: Coupling, grid: Grid, name: str) -> Meshes | None:
    if not isinstance(grid, Mesh):
        return None
    data, test = coupling.meshes.get(name, coupling.data), coupling.test
    assert isinstance(data, File), "no built-in problem is on a mesh"
    source: Source = find_files(data.path)
    if isinstance(test, File) and name not in coupling.meshes:
        source = _without(source, find_files(test.path))
    fields = [
        f for side in reversed(coupling.fields.values()) for f in side if not f.space or f.space.name == name
    ]
    located = [(field, _locate(field.data or coupling.data, field, grid)) for field in fields]
    return Meshes.read(source, grid, coupling.match == "labels", located)


def find_meshes(coupling: Coupling, grid: Grid) -> Meshes | None:
    """Those of the training data, if the only space is a mesh."""
    if coupling.x1[0].space or not (meshes := _read_meshes(coupling, grid, "")):
        return None
    if not meshes.domain.shared and (isinstance(coupling.x0, Gaussian) or coupling.pairing != "paired"):
        raise UserError(
            "each case has its own mesh, so x0 and x1 must be paired. To draw fields given the mesh alone, "
            f'write x0 = field("{meshes.domain.keys[0] or "points"}")'
        )
    return meshes


def new_meshes(source: Source, fields: Iterable[Field], trained: Grid) -> Meshes | None:
    """Data on a mesh that all training cases shared need not hold it. Named spaces take no other."""
    spaces = {field.space.name: field.space.own for field in fields if field.space}
    for name, space in spaces.items():
        if (found := new_meshes(source, (), space)) and found.distinct != [found.domain.own]:
            raise UserError(
                f"the mesh of the space `{name}` is not training's. With named spaces, give each field on "
                "its own space's points, in their order"
            )
    if spaces or not isinstance(trained, Mesh):
        return None
    if trained.shared and not holds_mesh(source, trained):
        return Meshes.only(trained)
    return Meshes.read(source, trained)


def test_meshes(coupling: Coupling, trained: Grid) -> Meshes | None:
    if not isinstance(coupling.test, File):
        return None
    fields = (field for side in coupling.fields.values() for field in side)
    return new_meshes(find_files(coupling.test.path), fields, trained)


def refuse_keyless_twins(sources: dict[Field, Source]) -> None:
    """A lone array answers to any key, so two keys could be given the same one by mistake."""
    seen: dict[tuple, str] = {}
    for field, source in sources.items():
        if isinstance(source, tuple):
            other = seen.setdefault((source, field.time, field.slice, field.stride), field.key)
            if other != field.key and source[0].suffix.lower() in KEYLESS:
                with open_arrays(source[0]) as arrays:
                    if "" in arrays:
                        raise UserError(
                            f"{source[0]} holds one array, which cannot be both `{other}` and "
                            f"`{field.key}`. Use a folder with {other}.npy and {field.key}.npy, or a .npz"
                        )


def _locate(data: File | Problem, field: Field, grid: Grid) -> Source:
    if isinstance(data, File):
        return files_of(find_files(data.path), field.key)
    recipe = problems.recipe_of(data.name)
    if field.key not in recipe.keys:
        raise unknown_key(field.key, data.name, dict.fromkeys(recipe.keys))
    if recipe.ndim != grid.ndim:
        raise UserError(f"{data.name} has {recipe.ndim} axes, but the space is declared with {grid.ndim}")
    return data if data.size or field.stride or field.slice else replace(data, size=grid.shape[0])


def _without(training: Source, test: Source) -> Source:
    """A glob often matches the test file too."""
    if isinstance(training, Problem) and isinstance(test, Problem):
        if (training.name, training.seed) == (test.name, test.seed):
            raise UserError("the test cases would be training cases: give `test` another `seed`")
    elif isinstance(training, tuple) and isinstance(test, tuple):
        held_out = {path.resolve() for path in test}
        if not (training := tuple(path for path in training if path.resolve() not in held_out)):
            raise UserError(
                f"{test[0]} is both `data` and `test`. Leave out `test`, and part is held out for it"
            )
    return training
