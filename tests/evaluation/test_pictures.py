import pytest
import torch
from processes.running import sde

from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.evaluation.exact import Marginals
from hsidsl.runtime.report import pictures, scalars
from hsidsl.runtime.report.paths import picture


@pytest.mark.parametrize(
    ("axes", "aspect"),
    [((Axis(4), Axis(12)), 1 / 3), ((Axis(12), Axis(4)), 3), ((Axis(8), Axis(8, length=3)), 1 / 3)],
)
def test_a_field_is_drawn_in_its_domains_shape(axes, aspect):
    grid = Grid(axes)
    figure = pictures.evolution(torch.arange(2.0), torch.zeros(2, *grid.shape), grid)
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
