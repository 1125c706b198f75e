import numpy as np
import pytest
import torch
from processes.running import sde

from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.evaluation.exact import Marginals
from hsidsl.runtime.io import Coordinate
from hsidsl.runtime.report import pictures, scalars
from hsidsl.runtime.report.map_axes import MapAxes
from hsidsl.runtime.report.paths import picture


@pytest.mark.parametrize(
    ("axes", "aspect"),
    [((Axis(4), Axis(12)), 1 / 3), ((Axis(12), Axis(4)), 3), ((Axis(8), Axis(8, length=3)), 1 / 3)],
)
def test_a_field_is_drawn_in_its_domains_shape(axes, aspect):
    grid = Grid(axes)
    figure = pictures.evolution(torch.arange(2.0), torch.zeros(2, *grid.shape), MapAxes(grid))
    box = figure.axes[0].get_window_extent()
    assert box.height / box.width == pytest.approx(aspect)


def test_a_legend_tells_the_kinds_of_path_apart():
    chain, paths = sde(lambda t, x: -x, 0.0, 1.0, 4).chain(), torch.arange(15.0).reshape(3, 5)
    (legend,) = picture(chain, paths, -paths, Marginals.of(paths)).figure.legends
    colours = {
        text.get_text(): line.get_color() for text, line in zip(legend.texts, legend.get_lines(), strict=True)
    }
    assert colours == {
        "unconditioned": "0.75",
        "conditioned": "C0",
        "exact mean ± one standard deviation": "k",
    }


def test_a_pair_plot_marks_the_truth():
    draws, truth = torch.arange(60.0).view(20, 3), torch.tensor([[1.0, 2.0, 3.0]])
    figure = scalars.pair_plot(["a", "$b$", "c"], draws, truth)
    marks = [panel.lines[-1].get_xydata()[0].tolist() for panel in figure.axes]
    assert marks == [[1, 0], [1, 2], [2, 0], [1, 3], [2, 3], [3, 0]]


@pytest.mark.parametrize("longitude_first", [False, True])
def test_a_map_has_north_up_and_its_coordinates_and_units(longitude_first):
    lat = Coordinate("lat", np.array([60.0, 50, 30]), "degrees_north", "latitude")
    lon = Coordinate("lon", np.array([350.0, 0, 10, 20]), "degrees_east", "longitude")
    field = torch.tensor(lat.values)[:, None] + torch.arange(4) / 10
    field, coordinates = (field.T, [lon, lat]) if longitude_first else (field, [lat, lon])
    space = MapAxes(Grid(tuple(map(Axis, field.shape))), coordinates)
    panel = pictures.fields([pictures.Example("t", 0, {}, field, field, field[None], "K")], space).axes[0]
    assert np.allclose(panel.images[0].get_array(), np.add.outer([30, 50, 60], np.arange(4) / 10))
    assert [label.get_text() for label in panel.get_yticklabels()] == ["30", "50", "60"]
    assert [label.get_text() for label in panel.get_xticklabels()] == ["350", "10", "20"]
    assert "t (K)" in panel.get_ylabel() and "Upwards runs lat (°N), and across lon (°E)" in space.caption()
