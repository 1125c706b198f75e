"""Importing a user's module from the folder that they named, and never one of that name from another."""

import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

# What the last import left behind. It stays until the next, because a module may import others as it runs.
_folders: list[str] = []
_modules: set[str] = set()


def import_beside(folder: Path | None, name: str) -> ModuleType:
    """The module as `folder` now holds it, or else an installed one."""
    while _modules:
        sys.modules.pop(_modules.pop(), None)
    sys.path[:] = [entry for entry in sys.path if not any(entry is ours for ours in _folders)]
    _folders[:] = [str(folder.resolve())] if folder else []
    importlib.invalidate_caches()

    package = name.partition(".")[0]
    found = PathFinder.find_spec(package, _folders)
    file = Path(_folders[0], *name.split(".")) if found else None
    beside = file is not None and (file.is_dir() or file.with_suffix(".py").is_file())
    namesakes = {
        n: sys.modules.pop(n) for n in list(sys.modules) if beside and n.partition(".")[0] == package
    }
    known = set(sys.modules)
    sys.path[:0] = _folders
    try:
        return importlib.import_module(name)
    finally:
        # Last on the path, the folder's other files cannot pass for a library that is imported later.
        sys.path[:] = [*sys.path[len(_folders) :], *_folders]
        _modules.update(n for n in sys.modules.keys() - known - namesakes.keys() if _is_beside(n))
        sys.modules.update(namesakes)


def _is_beside(name: str) -> bool:
    """A virtual environment may lie in the folder too, so it is the top package that must."""
    top = sys.modules.get(name.partition(".")[0])
    places = getattr(top, "__path__", None) or [getattr(top, "__file__", None) or ""]
    return any(str(Path(place).parent) in _folders for place in places)
