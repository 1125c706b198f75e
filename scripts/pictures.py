"""Draws the manual's pictures by following its guides in full, in about ten minutes.

python scripts/pictures.py [GUIDE…]
"""

import contextlib
import shutil
import sys
import tempfile
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from guides import GUIDES, ROOT, follow

from hsidsl.runtime.problems import generate

PICTURES = ROOT / "docs/pictures"
MADE = {
    "surrogate": "runs/pumping/report.png",
    "inverse": "runs/sensors/report.png",
    "parameters": "runs/vectors/report.png",
    "forecast": "lorenz.png",
    "mesh": "runs/blobs/report.png",
    "rare-event": "runs/two_routes/report.png",
}


def concepts(bridge: Any, readings: Any, truth: Any, before: Any, after: Any, **_: Any) -> None:
    """From what the inverse problem's guide leaves."""
    figure, panels = plt.subplots(1, 5, figsize=(15, 3), layout="constrained")
    panels = panels[[0, 2, 3, 4, 1]]
    x, forcing = np.linspace(0, 1, 64), np.asarray(truth["forcing"][0])
    panels[0].plot(x, truth["pressure"][0], "k:", label="true pressure")
    panels[0].plot(x, readings[0], "o", color="C3", label="readings")
    panels[0].set_title("x0, which is given")
    for panel, found, title in (
        (panels[1], before, "x1: the mean and draws"),
        (panels[3], after, "A condition"),
    ):
        panel.plot(x, found.samples[0, :12].T, color="C0", alpha=0.3, linewidth=1)
        panel.plot(x, found.samples[0, 0], color="C0", alpha=0.3, linewidth=1, label="draws")
        panel.plot(x, found.mean[0], color="C1", linewidth=2, label="mean")
        panel.plot(x, forcing, "k:", label="true forcing")
        panel.set(title=title, ylim=(-4, 4))
    panels[3].plot(x[[19, 44]], forcing[[19, 44]], "o", color="C3", label="new readings")

    start, noise = 5 * np.asarray(truth["pressure"][0]), np.random.default_rng(0).normal(size=64)
    for t in np.linspace(0, 1, 5):
        between = (1 - t) * start + t * before.samples[0, 0] + np.sqrt(t * (1 - t)) * noise / 2
        panels[4].plot(x, between - 16 * t, color=plt.cm.coolwarm_r(t) if t != 0.5 else "grey", linewidth=1)
    panels[4].set_yticks([0, -8, -16], ["t = 0", "t = ½", "t = 1"])
    panels[4].set_title("A bridge from x0 to one draw")

    cases = generate("darcy_1d", samples=200, size=64, seed=2)
    noisy = np.random.default_rng(0).normal(cases["pressure"], 0.002)
    draws = bridge.sample(np.where(np.isnan(readings), np.nan, noisy), draws=39).samples
    rank = (draws < np.asarray(cases["forcing"])[:, None]).sum(1)
    halves = np.arange(21)
    panels[2].plot([0, 100], [0, 100], "k:", label="calibrated")
    panels[2].plot(
        5 * halves, [100 * (abs(rank - 19.5) < half).mean() for half in halves], label="200 new cases"
    )
    panels[2].set(title="Calibration", xlabel="an interval's claim, %", ylabel="holds the truth, %")
    for panel in panels[:4]:
        panel.legend(fontsize=8, frameon=False, ncols=1 if panel is panels[2] else 2)
    figure.savefig(PICTURES / "concepts.png", dpi=80)


if __name__ == "__main__":
    for guide in GUIDES:
        if guide.stem in (sys.argv[1:] or MADE):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                names = follow(guide)
                shutil.copy(MADE[guide.stem], PICTURES / f"{guide.stem}.png")
                if guide.stem == "inverse":
                    concepts(**names)
