"""Between xarray's objects and the plain types that the rest of the runtime sees."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hsidsl.runtime.io.labels import Coordinate, Labels
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.variables import Variable, Variables, attributes

APPLIED = ("scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value")
ROLES = {
    "longitude": {"axis": "X", "standard_name": "longitude", "units": "degrees_east"},
    "latitude": {"axis": "Y", "standard_name": "latitude", "units": "degrees_north"},
    "member": {"standard_name": "realization"},
    **{axis: {"axis": axis} for axis in "XYZT"},
}


def is_xarray(value: Any) -> bool:
    return any(kind.__module__.startswith("xarray.") for kind in type(value).__mro__)


def variables_of(data: Any, key: str) -> Variables:
    """Of a Dataset or DataTree, which is the group `key`, or of a DataArray, which is the array `key`."""
    if hasattr(data, "subtree"):
        groups = {f"{key}/{node.relative_to(data)}".removesuffix("/."): node for node in data.subtree}
        return {k: v for at, node in groups.items() for k, v in variables_of(node.to_dataset(), at).items()}
    key, coordinates = key.strip("/"), getattr(data, "coords", {})
    if hasattr(data, "data_vars"):
        found = {
            f"{key}/{name}".lstrip("/"): _variable(data[name], data[name].coords) for name in data.variables
        }
        return found | attributes(key, data.attrs)
    own = {f"{key}/{name}".lstrip("/"): _variable(coordinate, {}) for name, coordinate in coordinates.items()}
    # Each array brings coordinates of its own, so they are kept apart from its neighbours'.
    array = _variable(data, {})
    return own | {key: replace(array, attrs={**array.attrs, "coordinates": " ".join(own)})}


def _variable(data: Any, coordinates: Mapping[Any, Any]) -> Variable:
    variable, encoding = getattr(data, "variable", data), data.encoding
    attrs = {name: encoding[name] for name in ("bounds", "grid_mapping") if name in encoding} | data.attrs
    if coordinates:
        attrs["coordinates"] = " ".join([str(attrs.get("coordinates", "")), *map(str, coordinates)])
    applied = {name: encoding[name] for name in APPLIED if name in encoding and name not in attrs}
    return Variable(
        data.shape,
        data.dtype if isinstance(data.dtype, np.dtype) else np.dtype(object),
        lambda index: variable[index].values,
        attrs,
        tuple(map(str, data.dims)),
        encoding.get("chunksizes"),
        applied | {"dtype": encoding.get("dtype", data.dtype)} if applied else {},
    )


def as_dataset(results: Results) -> Any:
    """With the attributes by which CF's readers find each axis."""
    import xarray

    dataset = xarray.Dataset(attrs={"Conventions": "CF-1.11"})
    spanning: list[tuple[tuple[str, ...], Coordinate]] = []
    for key, array in results.arrays.items():
        dims, labels = tuple(results.axes[key]), results.labels.get(key, Labels())
        attrs = {name: getattr(labels, name) for name in ("units", "standard_name", "long_name")}
        attrs["units_metadata"] = (
            "temperature: difference" if labels.difference and _is_heat(labels) else None
        )
        dataset[key] = (dims, array, {name: text for name, text in attrs.items() if text})
        spanning += [((), scalar) for scalar in labels.scalars]
        spanning += [(tuple(dims[axis] for axis in axes), one) for axes, one in labels.auxiliary]
    for dim, coordinate in results.along().items():
        if dim in dataset.dims:
            dataset.coords[dim] = (dim, coordinate.values, _attributes(coordinate), {"_FillValue": None})
    for dims, coordinate in spanning:
        if coordinate.name not in dataset.variables and coordinate.name not in dataset.dims:
            attrs = {name: text for name, text in _attributes(coordinate).items() if name != "axis"}
            dataset.coords[coordinate.name] = (dims, coordinate.values, attrs)
    return dataset


def as_decoded_dataset(results: Results) -> Any:
    """As xarray would open it from a file, with dates for its times."""
    import xarray

    return xarray.decode_cf(as_dataset(results), decode_timedelta=False)


def _is_heat(labels: Labels) -> bool:
    return str(labels.units).lower().replace("_", "") in ("k", "kelvin", "degc", "degreec", "celsius", "degf")


def _attributes(coordinate: Coordinate) -> dict[str, str]:
    names = ("units", "calendar", "standard_name", "long_name", "positive")
    attrs = ROLES.get(coordinate.role or "", {}) | {n: t for n in names if (t := getattr(coordinate, n))}
    if coordinate.role in ("longitude", "latitude") and attrs["units"].lower() in ("degree", "degrees"):
        attrs["units"] = ROLES[coordinate.role]["units"]
    return attrs
