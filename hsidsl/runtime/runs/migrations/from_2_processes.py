"""Format 2 to 3, for processes."""

from hsidsl.runtime.runs.migrations.contents import Contents


def migrate(contents: Contents) -> None:
    pass
