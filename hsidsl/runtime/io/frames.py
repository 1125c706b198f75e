"""A pandas DataFrame as the table that it would be in a file, so that one reader serves both."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hsidsl.runtime.errors import UserError


@contextmanager
def as_table(value: Any) -> Iterator[Any]:
    """The path of a CSV file for a DataFrame, and anything else as it is."""
    if not _is_pandas(value, "DataFrame"):
        yield value
        return
    if value.columns.nlevels > 1:
        raise UserError("the DataFrame's columns have several levels: give each column one name")
    with TemporaryDirectory() as folder:
        path, index = Path(folder, "DataFrame.csv"), value.index
        # An index counts if it has a name or holds dates. Row numbers that a filter left do not.
        labels = index.names if all(index.names) else ["time"] * (index.dtype.kind == "M")
        labels = labels * set(labels).isdisjoint(value.columns)
        named = not all(isinstance(name, int) for name in value.columns)
        value.to_csv(path, header=named, index=bool(labels), index_label=labels, na_rep="nan")
        try:
            yield path
        except UserError as error:
            raise UserError(str(error).replace(str(path), "the DataFrame")) from None


def with_index(value: Any) -> Any:
    """A Series or a DataFrame as one array that keeps its index, and anything else as it is."""
    if not _is_pandas(value, "Series", "DataFrame") or not (
        value.index.name or value.index.dtype.kind in "MO"
    ):
        return value
    import xarray

    return xarray.DataArray(value)


def _is_pandas(value: Any, *kinds: str) -> bool:
    return any(
        kind.__name__ in kinds and kind.__module__.startswith("pandas") for kind in type(value).__mro__
    )
