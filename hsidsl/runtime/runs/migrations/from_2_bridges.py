"""Format 2 to 3, for bridges."""

from hsidsl.runtime.runs.migrations import from_2_fields
from hsidsl.runtime.runs.migrations.contents import Contents


def migrate(contents: Contents) -> None:
    from_2_fields.migrate(contents)
