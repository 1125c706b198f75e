"""Pictures of paths: over the potential, or as shapes, fields or images, whichever the state is."""

from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.evaluation.exact import Marginals
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.report.document import Picture
from hsidsl.runtime.report.plots import panels

POINTS = 80
TITLES = ("unconditioned", "conditioned", "conditioned", "conditioned")


def picture(chain: Chain, paths: Tensor, free: Tensor, exact: Marginals | None) -> Picture:
    """`paths` are conditioned and `free` are not. Both are (draw, time, *state), on the CPU."""
    if (grid := chain.process.grid) is not None:
        return _fields(chain, paths, free) if grid.ndim == 1 else _images(paths, free, grid.ndim)
    if len(chain.shape) == 2 and chain.shape[1] == 2:
        return _shapes(paths, free)
    paths, free = (each.reshape(*each.shape[:2], -1) for each in (paths, free))
    shown = min(chain.size, 3)
    landscape = chain.size <= 2 or (chain.on_sphere and chain.size == 3)
    figure, axes = panels(1, shown + landscape)
    times = _times(chain, paths)
    for i, panel in enumerate(axes[0, :shown]):
        lines = {
            "unconditioned": panel.plot(_times(chain, free), free[..., i].T, color="0.75", lw=0.5),
            "conditioned": panel.plot(times, paths[..., i].T, color="C0", lw=0.5, alpha=0.6),
        }
        if exact:
            mean, deviation = exact.mean[:, i], exact.deviation[:, i]
            band = torch.stack([mean - deviation, mean, mean + deviation], 1)
            lines["exact mean ± one standard deviation"] = panel.plot(times, band, "k--", lw=1)
        panel.set(xlabel="t", ylabel=f"X[{i}]" if chain.shape else "X")
    if landscape:
        (_profile, _plane, _globe)[chain.size - 1](axes[0, -1], chain, paths, free)
    _add_legend(figure, {label: drawn[0] for label, drawn in lines.items()})
    last = " The last panel has a few conditioned ones, each in its own colour." if landscape else ""
    return Picture(figure, f"Paths as simulated, without their weights.{last}")


def routes_picture(chain: Chain, routes: list[tuple[float, Tensor]]) -> Picture:
    """Each route has a share and some paths. It shows the coordinates in which they differ most."""
    flat = [paths.reshape(*paths.shape[:2], -1) for _, paths in routes]
    apart = torch.stack([paths.mean(0) for paths in flat]).std(0).mean(0) / torch.cat(flat).std((0, 1))
    shown = sorted(apart.nan_to_num().argsort(descending=True)[:2].tolist())
    figure, axes = panels(1, 2 * len(shown) - 1, width=4.0, height=3.0)
    lines, names = {}, [f"X[{i}]" if chain.shape else "X" for i in shown]
    for number, ((share, _), paths) in enumerate(zip(routes, flat, strict=True)):
        style = {"color": f"C{number}", "lw": 0.6}
        for panel, i, name in zip(axes[0], shown, names, strict=False):
            lines[f"route {number}: {share:.0%}"] = panel.plot(
                _times(chain, paths), paths[..., i].T, **style
            )[0]
            panel.set(xlabel="t", ylabel=name)
        if len(shown) == 2:
            axes[0, 2].plot(paths[..., shown[0]].T, paths[..., shown[1]].T, **style)
            axes[0, 2].set(xlabel=names[0], ylabel=names[1])
    _add_legend(figure, lines)
    return Picture(figure, "A few paths of each route, and its share of the conditioned law.")


def curve_picture(parameter: str, figure_name: str, points: list[tuple[float, float, float]]) -> Picture:
    """Each point is the parameter's value, the figure there, and its standard error."""
    figure, axes = panels(1, 1, width=4.5, height=3.0)
    values, figures, errors = zip(*points, strict=True)
    axes[0, 0].errorbar(values, figures, [2 * error for error in errors], marker="o", markersize=3)
    axes[0, 0].set(xlabel=parameter, ylabel=figure_name)
    return Picture(figure, f"The {figure_name} against {parameter}, with two standard errors.")


def _times(chain: Chain, paths: Tensor) -> Tensor:
    """A sample may have more steps than the chain that was trained."""
    return torch.linspace(0, chain.process.horizon, paths.shape[1])


def _add_legend(figure: Any, lines: dict[str, Any]) -> None:
    style = {"loc": "outside lower center", "ncols": min(len(lines), 4), "fontsize": 8, "frameon": False}
    for sample in figure.legend(list(lines.values()), list(lines), **style).get_lines():
        sample.set(linewidth=1.5, alpha=1)


def _span(paths: Tensor, free: Tensor, i: int) -> Tensor:
    low, high = map(float, torch.cat([paths, free])[..., i].aminmax())
    return torch.linspace(1.05 * low - 0.05 * high, 1.05 * high - 0.05 * low, POINTS, dtype=torch.float64)


def _drift(chain: Chain, x: Tensor) -> Tensor:
    return chain.drift(chain.times[0], chain.tensor(x)).cpu().nan_to_num(0, 0, 0)


def _descent(slope: Tensor, x: Tensor) -> Tensor:
    """-∫ slope dx along the last dimension, from its first point."""
    return torch.nn.functional.pad(-torch.cumulative_trapezoid(slope, x), (1, 0))


def _profile(panel: Any, chain: Chain, paths: Tensor, free: Tensor) -> None:
    x = _span(paths, free, 0)
    potential = _descent(_drift(chain, x[:, None])[:, 0], x)[:, None].expand(-1, 2)
    panel.contourf([0, chain.process.horizon], x, potential.numpy(), levels=20, cmap="Greys", alpha=0.6)
    panel.plot(_times(chain, paths), paths[:6, :, 0].T, lw=0.8)
    panel.set(xlabel="t", ylabel="X")
    panel.set_title("over the potential at t = 0; dark is high", fontsize=9)


def _plane(panel: Any, chain: Chain, paths: Tensor, free: Tensor) -> None:
    x, y = _span(paths, free, 0), _span(paths, free, 1)
    u, v = _drift(chain, torch.cartesian_prod(x, y)).reshape(POINTS, POINTS, 2).unbind(2)
    potential = _descent(u[:, 0], x)[:, None] + _descent(v, y)
    other_way = _descent(v[0], y) + _descent(u.T, x).T
    if (potential - other_way).abs().max() <= 0.02 * potential.abs().max():
        panel.contourf(x, y, potential.T.numpy(), levels=20, cmap="Greys", alpha=0.6)
        panel.set_title("over the potential at t = 0; dark is high", fontsize=9)
    else:
        panel.streamplot(x.numpy(), y.numpy(), u.T.numpy(), v.T.numpy(), color="0.7", linewidth=0.5)
        panel.set_title("over the drift at t = 0", fontsize=9)
    panel.plot(paths[:6, :, 0].T, paths[:6, :, 1].T, lw=0.8)
    panel.set(xlabel="X[0]", ylabel="X[1]")


def _globe(panel: Any, chain: Chain, paths: Tensor, free: Tensor) -> None:
    """Seen from above the middle of the paths."""
    frame = torch.linalg.svd(paths.mean((0, 1))[None]).Vh[1:]
    seen, angles = paths[:6] @ frame.T, torch.linspace(0, 2 * torch.pi, POINTS)
    panel.plot(angles.cos(), angles.sin(), color="0.6", lw=1)
    panel.plot(seen[..., 0].T, seen[..., 1].T, lw=0.8)
    panel.set_aspect("equal")
    panel.axis("off")


def _shapes(paths: Tensor, free: Tensor) -> Picture:
    figure, axes = panels(1, 4, width=2.8, height=2.8)
    outlines = {}
    for panel, path, title in zip(axes[0], [free[0], *paths[:3]], TITLES, strict=False):
        panel.plot(path[..., 0], path[..., 1], lw=0.5)
        for label, outline, style in (("start", path[0], "k:"), ("end", path[-1], "k-")):
            (outlines[label],) = panel.plot(*torch.cat([outline, outline[:1]]).T, style, lw=1)
        panel.set_aspect("equal")
        panel.set_title(title, fontsize=9)
    _add_legend(figure, outlines)
    return Picture(figure, "Each landmark's path has a colour of its own.")


def _fields(chain: Chain, paths: Tensor, free: Tensor) -> Picture:
    figure, axes = panels(1, 4, width=2.8)
    assert chain.process.grid
    extent = (0, chain.process.horizon, 0, chain.process.grid.axes[0].length)
    shown = torch.cat([free[:1], paths[:3]])
    shown = shown.reshape(*shown.shape[:3], -1)[..., 0]
    for panel, path, title in zip(axes[0], shown, TITLES, strict=False):
        image = panel.imshow(path.T.numpy(), origin="lower", extent=extent, aspect="auto", cmap="RdBu_r")
        image.set_clim(float(shown.min()), float(shown.max()))
        panel.set(xlabel="t", ylabel="x")
        panel.set_title(title, fontsize=9)
    figure.colorbar(image, ax=axes[0, -1])
    return Picture(figure, "Each panel is one path of the field.")


def _images(paths: Tensor, free: Tensor, axes_count: int) -> Picture:
    figure, axes = panels(3, 8, width=1.3, height=1.3)
    ends = torch.cat([free[:8, -1], paths[:16, -1]])
    ends = ends.reshape(*ends.shape[:3], -1)[..., 0]
    for panel in axes.flat:
        panel.axis("off")
    for panel, end in zip(axes.flat, ends, strict=False):
        panel.imshow(end.numpy(), cmap="Greys", vmin=float(ends.min()), vmax=float(ends.max()))
    for panel, title in zip(axes[:2, 0], TITLES, strict=False):
        panel.set_title(title, fontsize=9)
    layer = " Only the first layer is shown." if axes_count > 2 else ""
    return Picture(figure, f"X(T): unconditioned in the top row, and conditioned below.{layer}")


def score_picture(times: Tensor, states: Tensor, scores: Tensor) -> Picture:
    """`states` and `scores` are (time, path, size)."""
    figure, axes = panels(1, 3)
    for panel, k in zip(axes[0], (len(times) // 10, len(times) // 2, len(times) - 1), strict=True):
        panel.plot(states[k, :, 0], scores[k, :, 0], ".", markersize=2)
        panel.set(xlabel="first coordinate", ylabel="its score")
        panel.set_title(f"t = {times[k]:.3g}", fontsize=9)
    return Picture(figure, "The learned ∇log p_t on unconditioned paths.")
