"""From stored numbers to physical values, by sections 2.5.1 and 8.1 of the CF conventions."""

from dataclasses import replace

import numpy as np

from hsidsl.runtime.io.arrays import Index
from hsidsl.runtime.io.variables import Variable

FLAGS = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset")


def read_unpacked(variable: Variable, index: Index) -> np.ndarray:
    stored = variable.read(index)
    values, missing = np.asarray(stored), np.ma.getmask(stored)
    if values.dtype.kind in "iufc":
        for flag in (flag for name in FLAGS if name in variable.attrs for flag in variable.numbers(name)):
            missing = missing | equals(values, flag) | equals(_unsigned(variable, values), flag)
        if not variable.packing:
            values = _unpacked(variable, values)
    if np.any(missing):
        values = values.astype(np.result_type(values.dtype, np.float32))
        values[np.broadcast_to(missing, values.shape)] = np.nan
    return values


def as_stored(variable: Variable, packed: bool) -> Variable:
    """With no entry masked, and with no packing unless `packed`."""
    ignored = () if packed else (*PACKING, "_Unsigned")
    attrs = {name: value for name, value in variable.attrs.items() if name not in ignored}
    return replace(variable, attrs=attrs, read=lambda index: np.asarray(variable.read(index)))


def equals(values: np.ndarray, flag: float) -> np.ndarray:
    """A flag is often stored in one precision and the values in the other."""
    if values.dtype.kind not in "fc":
        return values == flag
    with np.errstate(over="ignore"):
        return (values == values.dtype.type(flag)) | (values == np.float32(flag))


def is_flagged(variable: Variable) -> bool:
    """xarray gives every float a `_FillValue` of NaN, which therefore says nothing of other flags."""
    return any(np.isfinite(variable.numbers(name)).any() for name in FLAGS)


def valid_range(variable: Variable) -> tuple[float, float] | None:
    """In physical units, and wider by a rounding error, so that a value on a limit is within it."""
    limits = variable.numbers("valid_range")
    pair = [limits[:1], limits[1:]] if len(limits) == 2 else map(variable.numbers, ("valid_min", "valid_max"))
    ends, scale = [-np.inf, np.inf], variable.numbers("scale_factor")
    stored = np.dtype(variable.packing.get("dtype", variable.dtype))
    for side, limit in enumerate(pair):
        if len(limit) != 1 or np.isnan(limit[0]):
            continue
        # CF has the limits packed like the values. Older files have them unpacked, and their type shows it.
        if limit.dtype.kind == "f" and stored.kind in "iu":
            value, slack = float(limit[0]), abs(float(scale[0])) / 2 if len(scale) else 0.0
        else:
            whole = limit.dtype.kind in "iu" and stored.kind in "iu"
            value = float(_unpacked(variable, limit.astype(stored) if _fits(limit, stored) else limit)[0])
            slack = abs(float(scale[0]) if len(scale) else 1.0) / 4 if whole else 0.0
            side = 1 - side if len(scale) and scale[0] < 0 else side
        ends[side] = value + (2 * side - 1) * (slack or abs(value) * float(np.finfo(np.float32).eps))
    return (ends[0], ends[1]) if ends[0] <= ends[1] and np.isfinite(ends).any() else None


def _fits(limit: np.ndarray, stored: np.dtype) -> bool:
    return stored.kind in "iu" and bool(np.iinfo(stored).min <= limit[0] <= np.iinfo(stored).max)


def _unsigned(variable: Variable, values: np.ndarray) -> np.ndarray:
    """netCDF 3 has no unsigned integers, so an attribute says how to take the bits."""
    said = (variable.text("_Unsigned") or str(variable.packing.get("_Unsigned"))).lower()
    kind = {"true": "u", "false": "i"}.get(said)
    return values.astype(f"{kind}{values.itemsize}") if kind and values.dtype.kind in "iu" else values


def _unpacked(variable: Variable, values: np.ndarray) -> np.ndarray:
    values = _unsigned(variable, values)
    packing = {name: found[0] for name in PACKING if len(found := variable.numbers(name)) == 1}
    if not packing:
        return values
    import xarray  # It chooses the precision, so that the values are those that its users see.

    packed = xarray.Dataset({"values": ("entry", values.ravel(), packing)})
    return xarray.decode_cf(packed)["values"].values.reshape(values.shape)
