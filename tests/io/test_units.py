import pytest

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import conversion


@pytest.mark.parametrize(
    "source, target, scale, offset",
    [
        ("knots", "m s-1", 1852 / 3600, 0),
        ("kt", "m/s", 1852 / 3600, 0),
        ("m s**-1", "km.h-1", 3.6, 0),
        ("m2 s-2", "cm^2/s^2", 1e4, 0),
        ("deg_C", "K", 1, 273.15),
        ("K", "degree_Celsius", 1, -273.15),
        ("degrees C", "°C", 1, 0),
        ("C", "Kelvin", 1, 273.15),
        ("degF", "degC", 5 / 9, -160 / 9),
        ("degC/day", "K s-1", 1 / 86400, 0),
        ("m s^{-1}", "M/S", 1, 0),
        ("ms-1", "cm/s", 100, 0),
        ("/s", "h-1", 3600, 0),
        ("nondimensional", "%", 100, 0),
        ("PA", "hPa", 0.01, 0),
        ("mb", "Pa", 100, 0),
        ("g kg-1", "1", 1e-3, 0),
        ("%", "(0 - 1)", 0.01, 0),
        ("1e-3", "1", 1e-3, 0),
        ("10^-3 kg m-2", "g/m2", 1, 0),
        ("1/s", "h-1", 3600, 0),
        ("mm/day", "m s-1", 1e-3 / 86400, 0),
        ("W m-2", "W/m²", 1, 0),
        ("degrees_east", "radians", 0.017453292519943, 0),
        ("1E11 e/m^3", "1E11  e/m^3", 1, 0),
        ("widgets", "widgets", 1, 0),
        (None, "K", 1, 0),
    ],
)
def test_spellings_convert(source, target, scale, offset):
    assert conversion(source, target) == pytest.approx((scale, offset), rel=1e-12, abs=1e-15)


def test_a_difference_takes_no_offset():
    assert conversion("degF", "K", difference=True) == pytest.approx((5 / 9, 0))


@pytest.mark.parametrize("source, target", [("K", "m s-1"), ("degrees", "%"), ("psu", "1"), ("mm", "kg m-2")])
def test_other_kinds_are_refused(source, target):
    with pytest.raises(UserError, match="different kinds"):
        conversion(source, target)


@pytest.mark.parametrize("text", ["widgets", "m of water equivalent", "m**9**9**9", "(m", "0 m", "os.exit()"])
def test_unknown_units_are_named(text):
    with pytest.raises(UserError, match="not a known unit"):
        conversion(text, "m")
