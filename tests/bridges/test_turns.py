"""Turning cases helps where a turn is nearly a symmetry, and does little harm where it is none."""

import math

import numpy as np
import pytest
import torch
from exact_answers import trained, waves

from hsidsl.runtime.bridges import curriculum

SPEC = 'coupling { x0 = field("a"), x1 = field("u") }\nnetwork { width = 16 }\nspace { D = torus(%d) }\n'


def rms(x):
    return np.sqrt((x**2).mean())


def test_a_term_that_changes_sign_with_a_turn_is_learned_in_spite_of_it(tmp_path, monkeypatch):
    """An early review may come before the network has found the term that would give the turn away."""
    monkeypatch.setattr(curriculum, "FIRST_REVIEW", 1)
    monkeypatch.setattr(curriculum, "TOLERATED_ASYMMETRY", math.inf)
    field = waves(np.random.default_rng(0), 700, (128,), orders=3)
    a = field()
    advection = a * field(lambda k: 1j * k[:, 0])
    u = a + 0.1 * advection / rms(advection)
    bridge = trained(tmp_path, SPEC % 128 + "training { steps = 200, batch = 8 }", a=a[:600], u=u[:600])()
    assert rms(bridge.sample(a[600:], draws=1).mean - u[600:]) < 0.01


def kept_turns(folder, asymmetry, steps, noise=0.0):
    """For a target of which only the part of size `asymmetry` changes sign with a flip."""
    random = np.random.default_rng(0)
    field = waves(random, 400, (32,), orders=3)
    a, slope = field(), field(lambda k: 1j * k[:, 0])
    u = a**2 / (a**2).std() + asymmetry * slope / rms(slope) + noise * random.standard_normal(a.shape)
    spec = SPEC % 32 + f"training {{ steps = {steps}, batch = 8 }}"
    model = trained(folder, spec, a=a[:384], u=u[:384])().model
    return reviewed(model, a[384:, :, None], u[384:, :, None])


def reviewed(model, a, u):
    sides = (model.space.source, a), (model.space.target, u)
    review = curriculum.Curriculum(torch.device("cpu"))
    review.review(model, *(side.standardise(torch.tensor(x).float()) for side, x in sides))
    return review.turns.tolist()


@pytest.mark.parametrize(("asymmetry", "kept"), [(0.07, [0, 1]), (0.5, [0])])
def test_a_slight_asymmetry_keeps_its_turn_however_well_it_is_learned(tmp_path, asymmetry, kept):
    assert kept_turns(tmp_path, asymmetry, 300) == kept


@pytest.mark.parametrize(("asymmetry", "kept"), [(0, [0, 1]), (0.5, [0])])
def test_a_large_error_does_not_hide_a_false_turn(tmp_path, asymmetry, kept):
    assert kept_turns(tmp_path, asymmetry, 100, noise=1) == kept


def test_a_turn_must_hold_for_every_channel(tmp_path):
    field = waves(np.random.default_rng(0), 400, (32,), orders=3)
    a, slope = field(), field(lambda k: 1j * k[:, 0])
    even = a**2 / (a**2).std()
    u = np.stack([even] * 5 + [even + 0.3 * slope / rms(slope)], -1)
    spec = SPEC % 32 + "training { steps = 200, batch = 8 }"
    assert reviewed(trained(tmp_path, spec, a=a[:384], u=u[:384])().model, a[384:, :, None], u[384:]) == [0]
