"""Reading a file's variables by the CF conventions, and by the usual names where it follows none."""

import functools
import math
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from hsidsl.runtime.io.arrays import NUMERIC, Array, reading
from hsidsl.runtime.io.contents import Contents
from hsidsl.runtime.io.dates import SINCE, as_seconds, spelled_out
from hsidsl.runtime.io.labels import DATE_UNITS, Coordinate, Labels, Role
from hsidsl.runtime.io.packing import is_flagged, read_unpacked, valid_range
from hsidsl.runtime.io.variables import Variable, Variables

UNITS: dict[Role, str] = {"longitude": r"degrees?_?(east|e)", "latitude": r"degrees?_?(north|n)"}
STANDARD_NAMES: dict[Role, str] = {
    "longitude": "longitude",
    "latitude": "latitude",
    "X": "grid_longitude|projection_x_(angular_)?coordinate",
    "Y": "grid_latitude|projection_y_(angular_)?coordinate",
    "Z": "air_pressure|height|depth|altitude|model_level_number|(atmosphere|ocean)_.*_coordinate",
    "T": "time",
    "member": "realization",
}
NAMES: dict[Role, str] = {
    "longitude": "(nav_)?lon(g|gitude)?",
    "latitude": "(nav_)?lat(itude)?",
    "X": "x",
    "Y": "y",
    "Z": "z|p?lev(el)?|depth|height|altitude|pressure_level",
    "T": "t|tt|times?|dates?|datetime|timestamp|valid_time|time_counter|t.coordinates?",
    "member": "(ens(emble)?_?)?members?(_id)?|ens(emble)?|number|reali[sz]ation",
}
# The attributes by which a variable names those that describe it.
REFERENCES = ("coordinates", "bounds", "climatology", "grid_mapping", "cell_measures", "ancillary_variables")
# Slopes and zenith angles are in degrees too, but do not wrap.
CIRCULAR = re.compile(r"direction|azimuth|bearing|heading|phase|(^|[ _])w?dir($|[ _])")
PRESSURE = re.compile(r"[hk]?pa|pascals?|(milli|deci|m|d)?bars?|mb|atm", re.IGNORECASE)
TURNS = {r"deg(rees?)?([ _]?(true|t))?|°": 360.0, r"rad(ians?)?": 2 * math.pi}


def interpret(variables: Variables, where: object) -> Contents:
    """The numeric variables, unpacked and labelled."""
    catalogue = _Catalogue(variables)

    def describe(key: str) -> Labels:
        with reading(f"the coordinates of `{key}` in {where}"):
            return catalogue.labels(key)

    contents = Contents(where)
    for key, variable in variables.items():
        if variable.fault:
            contents.faults[key] = variable.fault
        elif variable.dtype.kind in NUMERIC:
            contents[key] = Array(
                variable.shape,
                functools.partial(read_unpacked, variable),
                variable.chunks,
                variable.dims,
                is_flagged(variable),
                valid_range(variable),
                functools.partial(describe, key),
            )
        if variable.alias_of:
            contents.aliases[key] = variable.alias_of
    return contents


def role_by_name(name: str) -> Role | None:
    """What the name of a coordinate or of a dimension usually means."""
    return None if name == "T" else _matching(NAMES, name)  # It is a temperature, or the final time.


def _matching(patterns: dict[Role, str], text: str | None) -> Role | None:
    return next((role for role, one in patterns.items() if re.fullmatch(one, (text or "").lower())), None)


def _role(name: str, variable: Variable) -> Role | None:
    """By section 4 of CF, and failing that by the name."""
    units, standard_name = variable.text("units") or "", variable.text("standard_name")
    if role := _matching(STANDARD_NAMES, standard_name) or _matching(UNITS, units):
        return role
    axis, named = (variable.text("axis") or "").upper(), role_by_name(name)
    if named in ("longitude", "latitude") and (not units or units.lower().startswith("deg")):
        return named
    if axis in ("X", "Y", "Z", "T"):
        return axis  # type: ignore[return-value]
    if variable.text("positive") or (variable.dims == (name,) and PRESSURE.fullmatch(units)):
        return "Z"
    if SINCE.search(units) or variable.dtype.kind == "M":
        # A forecast's starting time is not the time of its values, unless it is their axis.
        starts = standard_name == "forecast_reference_time" and variable.dims != (name,)
        return None if starts else "T"
    if named == "T" and re.fullmatch(r"k|kelvin|deg.*|°.*|c|celsius", units.lower()):
        return None  # `t` is a temperature as often as a time.
    return None if named in ("longitude", "latitude") else named


def _split(key: str) -> tuple[str, str]:
    """The group and the name. An attribute belongs to its group as a variable does."""
    cut = max(key.rfind("/"), key.rfind("@"))
    return key[: max(cut, 0)], key[cut + 1 :]


class _Catalogue:
    """Finds each variable's coordinates, and reads each of those once."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.coordinate = functools.cache(self._coordinate)

    def labels(self, key: str) -> Labels:
        variable = self.variables[key]
        spanning = [
            (axes, coordinate)
            for other in dict.fromkeys(self._candidates(key))
            if other != key and (axes := self._axes_of(other, key)) is not None
            if (coordinate := self._aligned(other, key, axes))
        ]
        along = {
            axis: chosen
            for axis, dim in enumerate(variable.dims or [""] * len(variable.shape))
            if (chosen := _best([one for axes, one in spanning if axes == (axis,)], dim))
        }
        units, standard_name, long_name = map(variable.text, ("units", "standard_name", "long_name"))
        words = f"{_split(key)[1]} {standard_name} {long_name}".lower()
        turn = next((t for spelling, t in TURNS.items() if re.fullmatch(spelling, str(units).lower())), None)
        timed = any(one.role == "T" and one.calendar for one in along.values())
        return Labels(
            units,
            standard_name,
            long_name,
            period=turn if CIRCULAR.search(words) else None,
            difference=bool(re.search("anomal|difference", f"{words} {variable.text('units_metadata')}")),
            axes=along,
            scalars=tuple(one for axes, one in spanning if not axes and not (timed and one.role == "T")),
            auxiliary=tuple((axes, one) for axes, one in spanning if axes and along.get(axes[0]) is not one),
            descriptive=key in self._descriptive,
        )

    def _candidates(self, key: str) -> list[str]:
        """Its dimensions' variables, those that it names, and those around it that look like coordinates."""
        variable, group = self.variables[key], _split(key)[0]
        names = [*(variable.dims or ()), *(variable.text("coordinates") or "").split()]
        found = [other for name in names if (other := self._find(group, name))]
        return found + [other for scope in (key, *_outwards(group)) for other in self._evident.get(scope, ())]

    def _find(self, group: str, name: str) -> str | None:
        """Section 2.7 of CF: a name is looked for in the group, and then in each group around it."""
        keys = (f"{scope}/{name.lstrip('/')}".lstrip("/") for scope in _outwards(group))
        return next((key for key in keys if key in self.variables), None)

    @functools.cached_property
    def _evident(self) -> dict[str, list[str]]:
        """For each group, the times, latitudes and longitudes that no variable need name."""
        found = defaultdict(list)
        for key, variable in self.variables.items():
            group, name = _split(key)
            role, long_axes = _role(name, variable), sum(size > 1 for size in variable.shape)
            most = 2 if role in UNITS and variable.dims else 1
            if role in ("T", *UNITS) and long_axes <= most and not re.search("_(bnds|bounds)$", name):
                found[group].append(key)
        return found

    @functools.cached_property
    def _descriptive(self) -> set[str]:
        keys = {key for keys in self._evident.values() for key in keys}
        for key, variable in self.variables.items():
            names = [name for attribute in REFERENCES for name in (variable.text(attribute) or "").split()]
            names += variable.dims or ()
            keys.update(other for name in names if (other := self._find(_split(key)[0], name)))
            if variable.text("cf_role") or variable.text("grid_mapping_name"):
                keys.add(key)
        return keys

    def _axes_of(self, other: str, key: str) -> tuple[int, ...] | None:
        """Which of the variable's axes the other spans, if that can be told."""
        coordinate, variable = self.variables[other], self.variables[key]
        shape, dims = coordinate.shape, coordinate.dims
        if dims and coordinate.dtype == "S1":  # The last axis holds the letters.
            shape, dims = shape[:-1], dims[:-1]
        if dims and variable.dims and set(dims) <= set(variable.dims):
            axes = tuple(map(variable.dims.index, dims))
            return axes if shape == tuple(variable.shape[axis] for axis in axes) else None
        if math.prod(shape) == 1:
            return ()
        if not (dims and variable.dims) and max(shape) == math.prod(shape):
            return (variable.shape.index(max(shape)),) if variable.shape.count(max(shape)) == 1 else None
        return None

    def _aligned(self, other: str, key: str, axes: tuple[int, ...]) -> Coordinate | None:
        if (coordinate := self.coordinate(other)) is None:
            return None
        values = coordinate.values.reshape([self.variables[key].shape[axis] for axis in axes])
        # If only its name and length tie it to the axis, it must at least run one way.
        tied = not axes or (self.variables[other].dims and self.variables[key].dims)
        if tied or (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all():
            return replace(coordinate, values=values)
        return None

    def _coordinate(self, key: str) -> Coordinate | None:
        variable, name = self.variables[key], _split(key)[1]
        values = _plain(read_unpacked(variable, tuple(slice(0, size) for size in variable.shape)), variable)
        units, role, calendar = variable.text("units"), _role(name, variable), None
        dated = as_seconds(values, units, variable.text("calendar"))
        if dated := dated or (spelled_out(values, units) if role == "T" else None):
            (values, calendar), units = dated, DATE_UNITS
        elif values.dtype.kind == "m":
            values, units = np.asarray(values / np.timedelta64(1, "s")), "s"
        elif values.dtype.kind == "U" and role == "T":
            try:
                values = values.astype(float)
            except ValueError:
                role = None
        if values.dtype.kind not in "iufU" or not (values == values).any():
            return None
        return Coordinate(
            name,
            values,
            units,
            role,
            calendar,
            *map(variable.text, ("standard_name", "long_name", "positive")),
        )


def _plain(values: np.ndarray, variable: Variable) -> np.ndarray:
    """In native order, and with text as NumPy's strings however it was stored."""
    if values.dtype == "S1" and variable.dims:
        values = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
    if values.dtype.kind in "SOT" and all(isinstance(one, str | bytes) for one in values.flat):
        words = [one.decode(errors="replace") if isinstance(one, bytes) else one for one in values.flat]
        return np.array([word.strip() for word in words], str).reshape(values.shape)
    return values.astype(values.dtype.newbyteorder("=")) if values.dtype.kind in "iuf" else values


def _outwards(group: str) -> list[str]:
    parts = group.split("/") if group else []
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]


def _best(coordinates: list[Coordinate], dim: str) -> Coordinate | None:
    """The one coordinate that stands for an axis. One that is the same all along it says nothing."""
    varied = [one for one in coordinates if len(one.values) == 1 or (one.values != one.values[:1]).any()]
    own = next((one for one in varied if one.name == dim), None)
    dates = next((one for one in varied if one.role == "T" and one.calendar), None)
    if own and (own.calendar or not dates or own.role not in ("T", None)):
        return own
    placed = [one for one in varied if one.role]
    if dates or len({one.role for one in placed}) == 1:
        return dates or placed[0]
    return next((one for one in varied if one.is_text and len(set(one.values)) == len(one.values)), None)
