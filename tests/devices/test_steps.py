"""A device computes what the CPU does."""

import numpy as np
import pytest
import torch
from devices.kinds import KINDS, WARM_STEPS, compiled, no_waiting, trained, warm_learner

from hsidsl.runtime import precision
from hsidsl.runtime.data import Coupling, load
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.fields import Field, File, Observe
from hsidsl.runtime.randomness import Draws

CPU = torch.device("cpu")
COMPARED = ["2d", "smooth source", "too dense to krige", "masked", "two-valued", "marginal", "fno"]
COMPARED += ["transport", "kriged", "number"]


def loss_and_gradient(model, batch):
    loss, _ = model(*batch)
    parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return loss.item(), torch.cat([part.flatten() for part in parts]).cpu()


@pytest.mark.parametrize("name", COMPARED)
def test_the_loss_and_gradient_are_the_cpus(name, device, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_CPU_HAS_BFLOAT16", False)
    program = compiled(KINDS[name], tmp_path)
    host, learner = warm_learner(program, CPU), warm_learner(program, device)
    learner.restore(host.state())
    batch = host.batch(host.model, WARM_STEPS)
    loss, gradient = loss_and_gradient(host.model, batch)
    found = loss_and_gradient(learner.model, [part.to(device) for part in batch])
    assert found[0] == pytest.approx(loss, rel=0.02)  # bfloat16 has 8 bits
    assert (found[1] - gradient).norm() < 0.1 * gradient.norm()


def test_a_batch_is_taken_and_measured_without_waiting_for_the_device(device, tmp_path):
    def measured():
        return dataset.sides["x0"].measure(dataset.train.take([1, 2], "x0"), Draws([(0,)], 2, device), True)

    np.savez(tmp_path / "u.npz", u=np.random.default_rng(0).standard_normal((30, 5, 7)))
    u, grid = (Field("u"),), Grid((Axis(5), Axis(7)))
    dataset = load(Coupling(File(tmp_path / "u.npz"), Observe(u, count=9, noise=0.1), u), grid, device)
    measured()  # the first may fill a cache
    with no_waiting():
        batch = measured()
    assert batch.is_cuda and batch.isnan().any()


def test_a_run_moves_from_the_cpu_to_the_device(device, tmp_path, capsys):
    trained(KINDS["2d"], tmp_path, CPU, steps=2)
    program = trained(KINDS["2d"], tmp_path, device, steps=4)
    assert "resuming at step 2 on cuda" in capsys.readouterr().out
    on_host, found = (
        program.load(tmp_path / "run", device=each).sample(tmp_path / "square-inputs.npz", 2).mean
        for each in (CPU, device)
    )
    assert np.linalg.norm(found - on_host) < 0.03 * np.linalg.norm(on_host)


def test_a_process_trained_on_the_cpu_has_the_same_density_on_the_device(device, tmp_path):
    program = trained(KINDS["number"], tmp_path, CPU)
    on_host, found = (
        program.load(tmp_path / "run", device=each).sample(draws=4000).quality for each in (CPU, device)
    )
    assert found.log_density == pytest.approx(on_host.log_density, abs=0.1)
