"""Use an installed hsidsl in the current folder as a user would, so that every dependency is called.

With --lowest, each dependency must also be at exactly the lower bound that hsidsl declares.
"""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import xarray

import hsidsl
from hsidsl import cli

QUICK = "training { steps = 3, batch = 8 }\nsampler quick { steps = 2 }\n"
EXTRAS = ("meshes", "tensorboard", "zarr")


def lower_bounds_are_installed() -> None:
    from packaging.requirements import Requirement
    from packaging.version import Version

    for requirement in map(Requirement, metadata.requires("hsidsl")):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": each}) for each in EXTRAS):
            (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
            installed = metadata.version(requirement.name)
            assert Version(installed) == Version(bound), (
                f"{requirement} gave {installed}, so its bound is untried"
            )


def command(*arguments: str, code: int = 0) -> str:
    done = subprocess.run(
        [Path(sys.executable).with_name("hsidsl"), *arguments], capture_output=True, text=True
    )
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def within(*arguments: str) -> None:
    """In this process, which has torch loaded already."""
    try:
        cli.execute(arguments)
    except SystemExit as end:
        assert not end.code, arguments


def script(name: str, step: str, *arguments: str) -> None:
    from hsidsl.runtime.programs import commands
    from hsidsl.runtime.programs.loading import program_in

    getattr(commands, step)(program_in(Path("generated", name)), arguments)


def compiled(name: str, spec: str) -> None:
    Path(f"{name}.hsi").write_text(spec + QUICK, encoding="utf-8")
    within("compile", f"{name}.hsi")


def the_commands_report_faults() -> None:
    Path("bad.hsi").write_text("schedule { β(t) = sinh(t) }", encoding="utf-8")
    assert "must be 1" in command("check", "bad.hsi", code=1)
    assert "--set" in command("run", "--help")
    from hsidsl.editor.server import server  # noqa: F401


def the_main_job() -> None:
    """From a netCDF file with units and dates to a report, and draws for an input in other units."""
    random, x = np.random.default_rng(0), np.arange(12) / 12
    a = random.normal(size=(60, 2)) @ np.stack([np.sin(2 * np.pi * x), np.cos(2 * np.pi * x)])
    a += 0.1 * random.normal(size=a.shape)
    u = np.roll(a, 1, 1) + 0.1 * random.normal(size=a.shape)
    days = ("time", np.arange(60.0), {"units": "days since 2000-01-01", "calendar": "noleap"})
    fields = {"input": (("time", "x"), a, {"units": "m"}), "output": (("time", "x"), u, {"units": "m"})}
    xarray.Dataset(fields, {"x": x, "time": days}).to_netcdf("waves.nc", engine="h5netcdf")
    new = {key: (dims, 100 * values[:2], {"units": "cm"}) for key, (dims, values, _) in fields.items()}
    xarray.Dataset(new, {"x": x}).to_zarr("new.zarr", zarr_format=2)

    within("init", "waves.nc")
    within("check", "waves.hsi")
    within("run", "waves.hsi", "--set", "training.steps=20", "--draws", "4")
    assert Path("runs/waves/report.png").stat().st_size and Path("runs/waves/report.html").stat().st_size
    for suffix in ("nc", "zarr", "h5", "mat", "csv", "npz"):
        script("waves", "sample", "--input", "new.zarr", "--draws", "2", "--output", f"out.{suffix}")
    written, in_metres = (
        np.load("out.npz"),
        hsidsl.load("runs/waves").sample({"input": a[:2], "output": u[:2]}),
    )
    assert np.isfinite(written["samples"]).all() and np.allclose(
        written["mean"] / 100, in_metres.mean, atol=1e-4
    )


def the_other_libraries() -> None:
    import meshio

    ends = 'x0 = field("forcing"), x1 = field("pressure"), pairing = optimal_transport'
    spec = f"space {{ D = box(8), H = L2(D) }}\ncoupling {{ data = darcy_1d(40), {ends} }}\n"
    compiled(
        "transport", spec + "bridge b { type = marginal }\nnetwork { type = fno, width = 4, depth = 1 }\n"
    )
    script("transport", "train", "--tensorboard")
    script("transport", "evaluate")

    points = np.stack(np.meshgrid(*[np.linspace(0, 1, 5)] * 2, [0], indexing="ij"), -1).reshape(-1, 3)
    cells = [("quad", np.arange(25).reshape(5, 5)[:-1, :-1].reshape(-1, 1) + [0, 5, 6, 1])]
    Path("cases").mkdir()
    for n, a in enumerate(np.random.default_rng(0).normal(size=(20, 25))):
        meshio.Mesh(points, cells, {"a": a, "u": a.cumsum()}).write(f"cases/{n}.vtu")
    compiled(
        "mesh", 'space { D = mesh(2) }\ncoupling { data = file("cases"), x0 = field("a"), x1 = field("u") }\n'
    )
    script("mesh", "train")
    script("mesh", "sample", "--input", "cases/0.vtu", "--draws", "2", "--output", "out.vtu")
    assert meshio.read("out.vtu").point_data


if __name__ == "__main__":
    assert "site-packages" in hsidsl.__file__, "this is to try an installed copy"
    os.environ |= {"XDG_CACHE_HOME": str(Path("cache").resolve()), "OMP_NUM_THREADS": "1"}
    if "--lowest" in sys.argv:
        lower_bounds_are_installed()
    for job in (the_commands_report_faults, the_main_job, the_other_libraries):
        job()
    print("the installed hsidsl works")
