"""Pictures on a mesh. A solid or a surface is seen from outside, and a cloud as its points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from hsidsl.runtime.domains import Mesh
from hsidsl.runtime.domains.meshes.cells import outer_faces
from hsidsl.runtime.report.map_axes import MapAxes

EDGES_UP_TO = 1500  # triangles. More would hide the colours
VIEW = np.array([[0.8, -0.25, 0.545], [0.6, 0.333, -0.727], [0.0, 0.909, 0.417]])  # across, up and towards


@dataclass(frozen=True)
class MeshAxes(MapAxes):
    grid: Mesh

    @property
    def is_line(self) -> bool:
        return False

    @property
    def aspect(self) -> float:
        across, up = np.ptp(self._seen[0][:, :2], axis=0)
        return float(up / max(across, 1e-9 * up))

    def draw(self, panel: Any, values: Tensor, colours: str, limits: tuple[float, float]) -> Any:
        (points, triangles), x = self._seen, values.numpy()
        style, known = {"cmap": colours, "vmin": limits[0], "vmax": limits[1]}, ~np.isnan(x)
        panel.set(aspect="equal", facecolor="white")
        if len(triangles) and known.mean() > 0.5:
            if (own := self.grid.own).centred:
                listed = np.full((own.listed(True), 1), np.nan)
                listed[own.nodes.incidence[0], 0] = x
                x = own.nodes.gathered(listed, True)[:, 0]
            smooth = self.grid.dimension == 2 and known.all()
            image = panel.tripcolor(
                *points.T[:2], triangles, x, shading="gouraud" if smooth else "flat", **style
            )
        else:
            places = self._projected(self.grid.own.points)
            order = places[:, -1].argsort()
            order, size = order[known[order]], min(4000 / max(known.sum(), 1), 14)
            image = panel.scatter(*places[order].T[:2], size, x[order], linewidths=0, zorder=3, **style)
        if (
            len(triangles) > 0
            and self.grid.dimension == 2
            and (len(triangles) <= EDGES_UP_TO or known.mean() <= 0.5)
        ):
            panel.triplot(*points.T, triangles, color="black", lw=0.2, alpha=0.3)
        return image

    def mark_image(self, panel: Any) -> None:
        pass

    @property
    def labelled(self) -> bool:
        return False

    def caption(self) -> str:
        return " Seen from outside, with z upwards." * (self.grid.dimension == 3)

    def _projected(self, points: np.ndarray) -> np.ndarray:
        return points @ VIEW if self.grid.dimension == 3 else points

    @cached_property
    def _seen(self) -> tuple[np.ndarray, np.ndarray]:
        """The points as they are seen, and the triangles to paint, the farthest first."""
        points = self._projected((own := self.grid.own.nodes).points)
        corners = own.cells.shape[1]
        triangles = (
            outer_faces(own.cells) if corners == 4 else own.cells if corners == 3 else np.empty((0, 3), int)
        )
        return points, triangles[points[triangles, -1].mean(1).argsort()]
