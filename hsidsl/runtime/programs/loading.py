"""Running a generated model.py."""

import itertools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from hsidsl.runtime.errors import UserError

_numbers = itertools.count()


def program_in(folder: Path) -> Any:
    """Its PROGRAM. The module is new each time, and has a name by which torch.compile can find it."""
    source = folder.resolve() / "model.py"
    if not source.is_file():
        raise UserError(f"there is no compiled program in {folder}. Compile its spec first.")
    module = ModuleType(f"hsidsl_model_{next(_numbers)}")
    module.__file__, sys.modules[module.__name__] = str(source), module
    exec(compile(source.read_bytes(), source, "exec"), vars(module))  # not imported: a .pyc may be stale
    if not hasattr(module, "PROGRAM"):
        raise UserError(f"{source} defines no PROGRAM. Compile its spec again.")
    return module.PROGRAM
