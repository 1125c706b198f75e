"""Converting between units as CF files spell them."""

import functools
import re
from typing import Any

from hsidsl.runtime.errors import UserError

# Spellings that pint lacks, or takes for something that no field is measured in.
SPELLINGS = {
    r"(°|deg(rees?)?)[ _]?(c|celsius)|celsius|(?-i:C)": "degC",
    r"(°|deg(rees?)?)[ _]?(f|fahrenheit)|fahrenheit|(?-i:F)": "degF",
    r"(°|deg(rees?)?)[ _]?(k|kelvin)|kelvins?": "kelvin",
    r"deg(rees?)?[ _]?(north|east|true|n|e|t)?|°": "degree",
    r"fraction|\(?0 ?- ?1\)?|unitless|non-?dimensional|dimensionless|none": "1",
    r"mb|millibars?": "millibar",
    r"hpa": "hPa",
    r"(?-i:PA)": "Pa",
    r"(?-i:M/S|ms-1|ms\^-1)": "m/s",
    r"kts?|knots?": "knot",
    r"gpm": "meter",
    r"psu|pss(-78)?": "psu",
}
DEFINITIONS = (
    "radian = [angle] = rad",  # Otherwise degrees would convert to per cent.
    "psu = [salinity]",  # Files give the same salinities the units 1 and 1e-3.
    "ppb = 1e-9 = ppbv",
    "ppmv = 1e-6",
)
NUMBER = r"\d+\.?\d*(?:[eE][-+]?\d+)?"


def conversion(source: str | None, target: str | None, difference: bool = False) -> tuple[float, float]:
    """The scale and offset that take values in `source` to `target`. Unstated units convert to any.

    The error's message is a clause, for the caller to say whose units they are.
    """
    if source is None or target is None or source.split() == target.split():
        return 1.0, 0.0
    (source_factor, source_unit), (target_factor, target_unit) = _parse(source), _parse(target)
    if source_unit.dimensionality != target_unit.dimensionality:
        raise UserError(f"`{source}` and `{target}` are units of different kinds")
    zero, one = (_registry().Quantity(value, source_unit) for value in (0.0, source_factor))
    origin = _registry().Quantity(0.0, target_unit)
    scale, offset = (one - zero).to((origin - origin).units).magnitude, zero.to(target_unit).magnitude
    return float(f"{scale / target_factor:.14g}"), 0.0 if difference else float(offset / target_factor)


def is_unit(text: str) -> bool:
    try:
        _parse(text)
    except UserError:
        return False
    return True


@functools.cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(None, on_redefinition="ignore")
    registry.load_definitions(pint.__path__[0] + "/default_en.txt")
    for definition in DEFINITIONS:
        registry.define(definition)
    return registry


@functools.cache
def _parse(text: str) -> tuple[float, Any]:
    """A leading factor, as in `1e-3 kg`, and the unit."""
    factor, spelled = 1.0, _respelled(text.strip())
    if leading := re.match(rf"(?:10(?:\^|\*\*)?(-\d+)|10(?:\^|\*\*)(\d+)|({NUMBER}))(\s+|$)", spelled):
        power = leading[1] or leading[2]
        factor, spelled = float(f"1e{power}" if power else leading[3]), spelled[leading.end() :]
    spelled = re.sub(r"[{}]", "", re.sub("^/", "1/", spelled))  # as in `s^{-1}` and `/s`
    # UDUNITS writes powers as in `m2 s-1`, and products with a full stop.
    spelled = re.sub(r"(?<=[^\W\d_]|\))(-?\d+)", r"**\1", spelled.replace("^", "**"))
    spelled = re.sub(r"\.(?=[^\W\d])", " ", spelled)
    spelled = re.sub(r"[^\W\d]{2,}", lambda word: _respelled(word[0]), spelled)
    unknown = UserError(f"`{text}` is not a known unit, so it cannot be converted")
    # pint would work out a tower of powers, however long that took.
    if not 0 < factor < float("inf") or re.search(r"\*\*(?!-?\d{1,2}(?![\d\s)]*\*\*|[\d.eE]\d))", spelled):
        raise unknown
    try:
        return factor, _registry().parse_units(spelled)
    except Exception as error:  # Its parser raises many kinds.
        raise unknown from error


def _respelled(text: str) -> str:
    return next((unit for known, unit in SPELLINGS.items() if re.fullmatch(known, text, re.I)), text)
