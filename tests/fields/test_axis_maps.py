import numpy as np
import pytest

from hsidsl.runtime.fields.axis_maps import Line, move

PHASES = np.linspace(0, 6, 50)
EVEN = np.linspace(0, 1, 12)
STRETCHED = (np.sin(np.linspace(-1.1, 1.1, 12)) / np.sin(1.1) + 1) / 2


def error(field, old, new, period=None):
    return abs(Line(old, period).map_to(new)(field(old[:, None]), 0) - field(new[:, None]))


def test_waves_of_five_points_keep_three_digits():
    circle = np.arange(16) / 16
    assert error(lambda x: np.sin(6 * np.pi * x + PHASES), circle[::-1] + 1 / 32, circle, 1).max() < 1e-3
    assert error(lambda x: np.sin(8.6 * x + PHASES), STRETCHED, EVEN).max() < 1e-4


def test_a_front_and_a_gap_disturb_only_their_own_cell():
    old, new = np.linspace(0, 1, 31), np.linspace(0.01, 0.99, 40)
    front = error(lambda x: np.sin(3 * x + PHASES) + (x > 0.51), old, new)
    gap = error(lambda x: np.where(x > 0.51, np.nan, np.sin(3 * x + PHASES)), old, new)
    assert front[abs(new - 0.51) > 1 / 30].max() < 1e-6 and gap[new < 0.5].max() < 1e-6


def test_noise_is_not_magnified():
    noise = np.random.default_rng(0).standard_normal((12, 2000))
    assert Line(STRETCHED).map_to(EVEN)(noise, 0).std(1).max() < 1.1
    assert Line((np.arange(12) + 0.5) / 12).map_to(EVEN)(noise, 0).std(1).max() < 1.8


def test_an_angle_goes_the_short_way_round():
    angles = ((340 + 50 * STRETCHED) % 360)[None, :, None]
    moved = move(angles, [Line(STRETCHED).map_to(EVEN)], 360)[0, :, 0]
    assert moved == pytest.approx((340 + 50 * EVEN) % 360, abs=1e-3)
