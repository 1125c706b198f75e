"""Draws of step functions are flat between their jumps. Rough ones have too much variation."""

import pytest
from posterior_problems import Trial, blurred_steps, unconditional, whole_draws


def test_a_posterior_of_steps_has_the_variation_of_the_truth(tmp_path):
    trial = Trial(tmp_path, "steps = 350", cases=100, draws=4)
    found, _, truth = trial.predict("box(64)", blurred_steps, 8000, "coupling { split = [7900, 98, 2] }")
    ratio = whole_draws(found.mean, found.samples, truth)["variation over the truth's"]
    assert ratio == pytest.approx(1, abs=0.2)  # 1.75 without the fine structure


def test_steps_drawn_from_nothing_have_it_under_the_ode_and_an_sde(tmp_path):
    figures = unconditional(Trial(tmp_path, "steps = 800", cases=200, draws=1), ("ode", "sde"))
    for sampler in ("ode", "sde"):
        assert figures[f"{sampler}: variation over the truth's"] == pytest.approx(1, abs=0.25)
        assert figures[f"{sampler}: median slope"] < 0.003  # 0.006 without the fine structure
