"""The paper's tables name samplers and specs that exist, and one of them is run on a toy budget."""

from argparse import Namespace

import paper
import pytest
import torch
from harness import COLUMNS, SPECS, compiled


@pytest.mark.parametrize("problem", ["darcy", "navier_stokes"])
@pytest.mark.parametrize(("family", "rows"), [("finite", paper.FINITE), ("solvers", paper.SOLVERS)])
def test_each_row_of_the_2d_tables_has_its_sampler(tmp_path, problem, family, rows):
    bridges = compiled(SPECS / f"paper/{family}_{problem}.hsi", tmp_path).bridges
    for column in COLUMNS.values():
        for label, (name, *_) in rows.items():
            sampler = bridges[column.bridge].samplers[name]
            assert (sampler.epsilon > 0) == label.endswith("SDE")
            assert sampler.solver == (label.split(",")[0] if family == "solvers" else "em2")


def test_table_1_has_a_figure_for_every_sampler_and_direction(tmp_path, monkeypatch):
    monkeypatch.setenv("HSIDSL_CACHE", str(tmp_path))
    monkeypatch.setattr("hsidsl.runtime.report.sections.of_bridge", lambda _: None)
    toy = ["space.D = box(8)", "coupling.data = darcy_1d(samples = 30)", "coupling.split = [20, 5, 5]"]
    toy += ["network.type = mlp", "network.width = 8", "ode.steps = 3"]
    options = Namespace(steps=2, minutes=None, cases=2, set=toy, runs=tmp_path, device=torch.device("cpu"))
    (table,) = paper.time_changes(options)
    assert [row[1].split()[1] for row in table.rows][:2] == ["(9,433.4)", "(3.8)"]
    assert len(table.rows) == 8 and all(figure > 0 for row in table.rows for figure in row[3:])
