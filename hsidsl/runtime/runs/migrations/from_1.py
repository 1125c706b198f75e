"""Format 1 to 2."""

from hsidsl.runtime.runs.migrations.contents import Contents


def bridge(contents: Contents) -> None:
    """Its model had none of the parts that are now chosen to suit the data."""
    absent: dict[str, object] = {"patch": None, "flow": False, "kriging": False, "faint": []}
    contents.record["choices"] = absent | contents.record["choices"]
