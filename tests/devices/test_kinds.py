"""Every kind of program, on the stand-in and on a real GPU."""

import json

import numpy as np
import pytest
import torch
from devices.kinds import KINDS, STEPS, run, sampled, trained

from hsidsl.runtime.bridges import curriculum


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    """Three steps reach a review of the symmetries, and figures are made but not rendered."""
    monkeypatch.setattr(curriculum, "FIRST_REVIEW", 1)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.usefixtures("rough_step_error")
def test_a_program_trains_resumes_draws_and_is_scored(name, device, tmp_path, capsys):
    kind = KINDS[name]
    trained(kind, tmp_path, device, STEPS - 1)
    program = trained(kind, tmp_path, device)
    assert f"resuming at step {STEPS - 1} on cuda" in capsys.readouterr().out

    found, on_host = (sampled(kind, program, tmp_path, each) for each in (device, "cpu"))
    assert {key: a.shape for key, a in found.items()} == {key: a.shape for key, a in on_host.items()}
    for key in found.keys() & {"samples", "paths"}:
        np.testing.assert_array_equal(np.isfinite(found[key]), np.isfinite(on_host[key]))
    for key in [key for key in found if key.endswith("mean")] if kind.has_a_mean else ():
        error, size = (np.nanmean(abs(a) ** 2) ** 0.5 for a in (found[key] - on_host[key], found[key]))
        assert error < 0.03 * size  # bfloat16 has 8 bits

    run("evaluate", program, tmp_path, device, "--draws", 2)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text(encoding="utf-8"))
    assert list(metrics[f"{program.kind}s"]) == list(program.names)


def test_data_that_do_not_fit_on_the_device_train_alike(device, tmp_path, monkeypatch):
    kind, folders = KINDS["2d"], [tmp_path / "resident", tmp_path / "streamed"]
    resident = trained(kind, folders[0], device)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (0, 0))
        streamed = trained(kind, folders[1], device)
    means = [sampled(kind, *each, device)["mean"] for each in zip((resident, streamed), folders, strict=True)]
    np.testing.assert_allclose(*means, atol=0.02)
