import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.problems import darcy_1d, darcy_2d, generate, navier_stokes


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HSIDSL_CACHE", str(tmp_path))
    return tmp_path


def test_darcy_1d_has_the_published_statistics():
    forcing, pressure = generate("darcy_1d", 4000).values()
    assert pressure.std() == pytest.approx(0.147, rel=0.02)
    for lag in (0, 5, 10):
        covariance = (forcing[:, lag:] * forcing[:, : 128 - lag]).mean()
        assert covariance == pytest.approx(math.exp(-((lag / 127 / 0.04) ** 2) / 2), abs=0.02)


def test_darcy_2d_has_the_published_statistics_at_both_sizes():
    fine, coarse = generate("darcy_2d", 300, size=128), generate("darcy_2d", 300)
    assert np.array_equal(fine["pressure"][:, ::2, ::2], coarse["pressure"])
    assert np.unique(coarse["permeability"]).tolist() == [3, 12]
    assert coarse["pressure"].mean() == pytest.approx(5.69e-3, rel=0.03)
    assert coarse["pressure"].std() == pytest.approx(3.79e-3, rel=0.03)


def test_navier_stokes_has_the_published_statistics():
    initial, final = generate("navier_stokes", 200).values()
    assert initial.std() == pytest.approx(0.262, rel=0.03)
    assert final.std() == pytest.approx(0.256, rel=0.03)


def test_darcy_1d_converges_at_second_order():
    def error(size):
        x = math.pi * torch.linspace(0, 1, size, dtype=torch.float64)
        forcing = math.pi**2 * ((0.2 + x.sin() ** 2) * x.sin() - 2 * x.sin() * x.cos() ** 2)
        return (darcy_1d.solve(forcing[None]) - x.sin()).abs().max()

    assert error(129) < 1e-3
    assert error(65) / error(129) == pytest.approx(4, rel=0.05)


def test_darcy_2d_converges_at_second_order():
    def error(size):
        x, y = torch.linspace(0, 1, size)[:, None], torch.linspace(0, 1, size)
        u, v = math.pi * x, 2 * math.pi * y
        a, exact = 3 + 6 * x + 3 * y**2, u.sin() * v.sin()
        forcing = 5 * math.pi**2 * a * exact - 6 * math.pi * (u.cos() * v.sin() + 2 * y * u.sin() * v.cos())
        return (darcy_2d.solve(a[None], forcing[None]) - exact).abs().max()

    assert error(65) < 1e-3
    assert error(33) / error(65) == pytest.approx(4, rel=0.05)


def test_navier_stokes_holds_a_manufactured_steady_flow():
    x = 2 * math.pi * torch.arange(32)[:, None] / 32
    y = 2 * x.T
    vorticity = x.sin() + y.cos()  # its velocity is (-sin y / 4π, -cos x / 2π)
    advection = 1.5 * x.cos() * y.sin()
    forcing = advection + navier_stokes.VISCOSITY * 4 * math.pi**2 * (x.sin() + 4 * y.cos())
    assert torch.allclose(navier_stokes.solve(vorticity[None], forcing), vorticity, atol=2e-5)


def test_navier_stokes_decays_a_single_mode_exactly():
    wave = torch.sin(2 * math.pi * 3 * torch.arange(32) / 32).expand(1, 32, 32)
    expected = wave * math.exp(-navier_stokes.VISCOSITY * (6 * math.pi) ** 2)
    assert torch.allclose(navier_stokes.solve(wave, torch.zeros(32, 32)), expected, atol=1e-5)


def test_a_smaller_set_is_a_prefix_and_shares_the_cache(cache):
    small = generate("darcy_1d", 130)["forcing"]
    written = {path: path.stat().st_mtime_ns for path in cache.rglob("*.npz")}
    assert np.array_equal(generate("darcy_1d", 350)["forcing"][:130], small)
    assert len(written) == 2 and all(path.stat().st_mtime_ns == time for path, time in written.items())
    assert not np.allclose(generate("darcy_1d", 130, seed=1)["forcing"], small)
    assert np.allclose(generate("darcy_1d", 130, size=255)["forcing"][:, ::2], small, atol=1e-6)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:5000] + bytes([b[5000] ^ 1]) + b[5001:]],
)
def test_a_damaged_shard_is_solved_again(cache, damage):
    expected = generate("darcy_1d", 200)["forcing"]
    path = min(cache.rglob("*.npz"))
    path.write_bytes(damage(path.read_bytes()))
    assert np.array_equal(generate("darcy_1d", 200)["forcing"], expected)


def test_concurrent_callers_agree():
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: generate("darcy_1d", 1000)["pressure"], range(3))
    assert all(np.array_equal(first, other) for other in others)


def test_impossible_requests_name_the_choices(cache, monkeypatch):
    with pytest.raises(UserError, match="darcy_2d"):
        generate("darcy")
    with pytest.raises(UserError, match="64 or 128 points per axis, not 50"):
        generate("darcy_2d", size=50)
    (cache / "file").touch()
    monkeypatch.setenv("HSIDSL_CACHE", str(cache / "file"))
    with pytest.raises(UserError, match="HSIDSL_CACHE"):
        generate("darcy_1d", 1)
