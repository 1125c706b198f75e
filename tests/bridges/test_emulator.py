"""The Gaussian process that begins μ where a bridge starts from a few parameters."""

from types import SimpleNamespace

import pytest
import torch

from hsidsl.runtime.bridges.emulator import Emulator
from hsidsl.runtime.domains import Axis, Grid

GRID = Grid((Axis(32),))


def law(parameters):
    """A load, times a profile that changes fastest where the conductivity is small."""
    conductivity, load = parameters[:, None].unbind(-1)
    return (load * torch.exp(-torch.linspace(0, 1, 32) / (conductivity + 1.8)))[..., None]


def fitted(parameters, fields):
    source, target = SimpleNamespace(scalar=(True, True)), SimpleNamespace(scalar=(False,), channels=1)
    emulator = Emulator(SimpleNamespace(grid=GRID, source=source, target=target), len(parameters))
    emulator.fit(parameters[:, None].expand(-1, 32, -1), fields, torch.tensor([True]), fields.var()[None])
    return lambda new, training=False: emulator.train(training)(new[:, None].expand(-1, 32, -1))


@pytest.fixture(scope="module")
def cases():
    return 3.4 * (torch.rand(2, 80, 2, generator=torch.Generator().manual_seed(0)) - 0.5)


def test_a_smooth_law_is_learned_from_few_cases_and_far_ones_are_doubted(cases):
    predict = fitted(cases[0], law(cases[0]))
    (near, usual), (far, doubt) = predict(cases[1]), predict(cases[1] * 1e3)
    assert (near - law(cases[1])).abs().amax(1).median() < 1e-4
    assert doubt.min() > 100 * usual.median() and far.abs().max() < 10 * near.abs().max()


def test_training_sees_the_error_that_a_new_case_would_have(cases):
    noise = 0.05 * torch.randn(2, 80, 1, 1, generator=torch.Generator().manual_seed(1))
    fields = [law(own) + errors for own, errors in zip(cases, noise, strict=True)]
    predict = fitted(cases[0], fields[0])
    without_first = fitted(cases[0, 1:], fields[0][1:])(cases[0, :1])[0]
    torch.testing.assert_close(predict(cases[0, :1], True)[0], without_first, atol=0.02, rtol=0)
    seen, left_out = ((predict(cases[0], own)[0] - fields[0]).std() for own in (False, True))
    assert seen < left_out == pytest.approx(float((predict(cases[1])[0] - fields[1]).std()), rel=0.3)


def test_noise_alone_is_left_to_the_mean_field(cases):
    anomaly, doubt = fitted(cases[0], torch.randn(80, 32, 1, generator=torch.Generator().manual_seed(2)))(
        cases[1]
    )
    assert not anomaly.any() and (doubt == 1).all()
