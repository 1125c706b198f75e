"""Opening an earlier format: each step takes a file's contents from format n to n + 1, in memory.

A step is frozen once released. It spells out its own names and defaults, and imports none from the models.
"""

from collections.abc import Callable

from hsidsl.runtime.runs.migrations import from_1, from_2_bridges, from_2_processes
from hsidsl.runtime.runs.migrations.contents import Contents

# By the format that they read: the steps for a bridge and for a process.
STEPS: dict[int, dict[str, Callable[[Contents], None]]] = {
    1: {"bridge": from_1.bridge},
    2: {"bridge": from_2_bridges.migrate, "process": from_2_processes.migrate},
}
FORMAT = max(STEPS) + 1


def migrate(contents: Contents, written_in: int) -> None:
    for version in range(written_in, FORMAT):
        if step := STEPS[version].get(contents.kind):
            step(contents)
