"""A case's draws widen where μ's views of it disagree, as far as held-out errors bear that out."""

import numpy as np
import pytest
import torch
from exact_answers import trained, waves

from hsidsl.runtime.bridges.discord import Discord

SPEC = """coupling { x0 = field("a"), x1 = field("u") }
network { width = 16 }
space { D = torus(32) }
training { steps = 400 }"""


def test_each_channel_finds_its_own_weight():
    torch.manual_seed(0)
    deviation, weights = torch.randn(4000, 1, 3).exp(), torch.tensor([0, 0.5, 1])
    sizes = (1 + weights * (deviation**2 - 1).relu()).sqrt()
    discord = Discord(3)
    discord.fit(5 * deviation, 7 * sizes * torch.randn(4000, 16, 3).square().mean(1, keepdim=True).sqrt())
    assert discord.weight.tolist() == weights.tolist()
    torch.testing.assert_close(discord(5 * deviation), sizes, rtol=0.05, atol=0)


def test_a_constant_channel_keeps_its_scale():
    discord, nothing = Discord(1), torch.zeros(8, 1, 1)
    discord.fit(nothing, nothing)
    assert discord(nothing + 1e-7).eq(1).all()


def test_the_rare_cases_with_the_largest_errors_are_widened_most(tmp_path):
    a = waves(np.random.default_rng(0), 3000, (32,))()
    a /= a.std()
    u = np.sinh(a) * np.roll(a, 3, 1)
    bridge = trained(tmp_path, SPEC, a=a[:2000], u=u[:2000])()
    found = bridge.sample(a[2000:], draws=8)
    bridge.model.discord.weight.zero_()
    spread, plain = (
        x.samples.var(1, ddof=1).mean(1) ** 0.5 for x in (found, bridge.sample(a[2000:], draws=8))
    )
    error = ((found.mean - u[2000:]) ** 2).mean(1) ** 0.5
    worst, widening = error.argsort()[-20:], spread / plain
    assert widening.min() > 0.999 and np.median(widening) < 1.05 < widening[worst].mean()
    assert np.median((spread / error)[worst]) == pytest.approx(1, abs=0.25)
