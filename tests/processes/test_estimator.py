"""The estimators against closed forms. No network is involved."""

import math
from functools import cache

import pytest
import torch
from processes.running import generated, linear_bridge, linear_chain, sde, untrained, weighted_mean

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.exact import exact_bridge
from hsidsl.runtime.processes import distances
from hsidsl.runtime.processes.estimator import conditional_scores, marginal_scores
from hsidsl.runtime.randomness import Draws

GROWTH, VOLATILITY, END = 0.2, 0.5, 2.0
WEIGHTS = ["first", "last", "average", "optimal", "window", "reparametrisation", "learned", "β"]


def geometric(steps, start=1.0):
    return sde(lambda t, x: GROWTH * x, start, 1.0, steps, scale=lambda t, x: VOLATILITY * x)


def linear(rate, steps=20):
    return sde(lambda t, x: -rate * x, 1.0, 1.0, steps)


def linear_score(rate):
    factors, variances = linear_chain(rate, 1.0, 20)
    return float(factors[-1] * (END - factors[-1]) / variances[-1])


def coarse_geometric_score():
    """Twenty steps are too few for the lognormal, so this differentiates the chain's exact density."""
    visited = torch.tensor([[1.5], [4.5]]).double()
    low, high = (
        exact_bridge(geometric(20, x).chain(), torch.tensor([END]), visited * 1.2 - 1)[1]
        for x in (0.999, 1.001)
    )
    return (high - low) / 0.002


BRIDGES = {
    "brownian": (linear(0.0), 20_000, lambda: linear_score(0.0)),
    "ornstein_uhlenbeck": (linear(2.0), 60_000, lambda: linear_score(2.0)),
    "geometric": (geometric(200), 2_000, lambda: (math.log(END) - GROWTH) / VOLATILITY**2 + 0.5),
    "coarse_geometric": (geometric(20), 60_000, coarse_geometric_score),
}


@cache
def bridge(name):
    """A chain, weighted paths of its bridge to END, and the exact ∇log p(END | X_0)."""
    process, count, score = BRIDGES[name]
    model = untrained(process, given=END)
    paths = model.query(model.value(None)).level(model.chain.steps).walk(Draws([(name,)], count), 0.0)
    return model.chain, paths, score()


def condition(weight, sphere=False):
    text = f"weight = {weight}" if weight.isalpha() else f"β(s) ∝ {weight}, allow = [weight_normalisable]"
    return generated(f"condition {{ {text} }}", sphere)["CONDITIONS"]["condition"]


def shares(weight, chain):
    return condition(weight).weight.on(chain, window=0.2, first=-1)


def estimate(chain, states, noises, weight):
    method = condition("cos(3*s)^2" if weight == "β" else weight, chain.on_sphere)
    share = method.weight.on(chain, window=0.2, first=-1)[:, None]
    if weight == "learned":  # any function of (t, X_k, Y) will do
        share = torch.where(share < 1, method.weight.learned(share, 3 * states[:-1] - 3), 1.0)
    return conditional_scores(method.adjoint, chain, states, noises, share)


def agrees(values, log_weights, exact):
    mean, error = weighted_mean(values, log_weights)
    return bool(((mean - exact).abs() <= 4 * error + 1e-9).all())


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("name", BRIDGES)
def test_every_weight_gives_the_bridges_score(name, weight):
    chain, paths, exact = bridge(name)
    assert agrees(estimate(chain, paths.states, paths.noises, weight).scores[0], paths.log_weights, exact)


def test_the_mixed_target_gives_the_exact_conditioned_step():
    chain, paths, _ = bridge("ornstein_uhlenbeck")
    target = torch.lerp(
        estimate(chain, paths.states, paths.noises, "average").ahead[0], paths.noises[0], chain.dt
    )
    mean, _, _ = linear_bridge(2.0, 1.0, 20, 1.0, END)
    assert agrees(chain.advance(0, paths.states[0], target), paths.log_weights, mean[1])


def test_the_average_has_no_noise_on_a_brownian_bridge():
    chain, paths, exact = bridge("brownian")
    assert (estimate(chain, paths.states, paths.noises, "average").scores[0] - exact).abs().max() < 1e-9


def by_hand(chain, paths, slope, noise_slope, mistake=None):
    """The `average` recursion for b = slope · x, and σ = noise_slope · x or 1."""
    score, root = 0, math.sqrt(chain.dt)
    for k in reversed(range(chain.steps)):
        x, noise, share = paths.states[k], paths.noises[k], 1 / (chain.steps - k)
        z = noise / (root * (noise_slope * x if noise_slope else 1))
        step = 1 + slope * chain.dt + (mistake != "no ∇σ·dB") * noise_slope * root * noise
        own = step * z - (1 / x if noise_slope and mistake != "no ∇log det σ" else 0)
        score = share * (z if mistake == "z for ℓ" else own) + (1 - share) * step * score
    return score


@pytest.mark.parametrize(
    ("name", "slopes", "mistake"),
    [
        ("ornstein_uhlenbeck", (-2.0, 0.0), "z for ℓ"),
        ("coarse_geometric", (GROWTH, VOLATILITY), "no ∇log det σ"),
        ("geometric", (GROWTH, VOLATILITY), "no ∇log det σ"),
        ("coarse_geometric", (GROWTH, VOLATILITY), "no ∇σ·dB"),
    ],
)
def test_the_comparison_catches_the_usual_mistakes(name, slopes, mistake):
    chain, paths, exact = bridge(name)
    ours = estimate(chain, paths.states, paths.noises, "average").scores[0]
    torch.testing.assert_close(ours, by_hand(chain, paths, *slopes))
    assert not agrees(by_hand(chain, paths, *slopes, mistake), paths.log_weights, exact)


def twisted(t, x):
    a, b = x.unbind(1)
    return torch.stack(
        [
            torch.stack([1 + a.sin() / 2, b.cos() / 2], 1),
            torch.stack([a.tanh() / 3, 1.2 + t + b.sin() / 2], 1),
        ],
        1,
    )


def swirl(t, x):
    return (x.flip(1) + t).sin() - x


GENERAL = {
    "diagonal": sde(swirl, (0.3, -0.2), 1.0, 4, scale=lambda t, x: 1.5 + x.flip(1).sin() / 2 + x.cos() / 2),
    "matrix": sde(swirl, (0.3, -0.2), 1.0, 4, matrix=twisted),
    "more noises": sde(
        swirl, (0.3, -0.2), 1.0, 4, matrix=lambda t, x: torch.cat([twisted(t, x), x.sin()[..., None]], 2)
    ),
    "scaled matrix": sde(swirl, (0.3, -0.2), 1.0, 4, lambda t, x: 1.5 + x.sin(), ((1, 0.5), (-0.4, 1))),
    "landmarks": sde(
        swirl,
        ((0.3, 0), (0, 0.6)),
        1.0,
        4,
        matrix=lambda t, x: (-(distances(x) ** 2)).exp() / 2 + torch.eye(2),
    ),
}


@pytest.mark.parametrize("name", GENERAL)
def test_the_score_differentiates_any_expectation(name):
    """E[φ(X_T) S_0] = ∇E φ(X_T) for every φ, here with a different weight in each coordinate."""
    chain, count = GENERAL[name].chain(), 40_000
    noises = chain.noises(Draws([(name,)], count))
    x = start = chain.start.repeat(count, 1).requires_grad_()
    for k, noise in enumerate(noises):
        x = chain.advance(k, x, noise)
    value = (x[:, :1] - x[:, -1:] / 2).sin() + (x[:, -1:] / 2).cos()
    (gradient,) = torch.autograd.grad(value.sum(), start)
    share = (chain.times[:-1, None] * torch.linspace(-4, 2, chain.size)).sigmoid()
    share[-1] = 1
    score = conditional_scores(generated()["adjoint"], chain, chain.simulate(noises), noises, share).scores[0]
    assert agrees((value - value.mean()).detach() * score - gradient, torch.zeros(count), 0)


def test_transport_on_the_sphere_is_damped_by_curvature():
    """∇E[X_T¹] at the pole is 1/e. Without the Ricci term it would be 0.48."""
    chain, count = sde(lambda t, x: 0 * x, (0, 0, 1), 1.0, 25, sphere=True).chain(), 40_000
    noises = chain.noises(Draws([("sphere",)], count))
    states = chain.simulate(noises)
    products = states[-1, :, :1] * estimate(chain, states, noises, "average").scores[0]
    assert products.mean(0).tolist() == pytest.approx([1 / math.e, 0, 0], abs=0.015)


def test_a_weight_is_normalised_over_what_is_left():
    chain = linear(0.0, steps=4).chain()
    torch.testing.assert_close(shares("7", chain), shares("average", chain))
    assert shares("exp(-1e5*s)", chain).flatten().tolist() == [1, 1, 1, 1]
    with pytest.raises(UserError, match="negative"):
        shares("s - 0.5", chain)


@pytest.mark.parametrize("weight", ["average", "window"])
@pytest.mark.parametrize("scale", [None, lambda t, x: 1 + x.sin() / 5], ids=["constant", "varying"])
def test_the_score_lemma_integrates_by_parts(scale, weight):
    """E[φ(X) R] = -E[∇φ(X)] for every φ holds only for the score. The drift is not linear."""
    chain, count = (
        sde(lambda t, x: 2 * (2 * x).sin() / 2 - x.flip(1) / 2, (0.4, 0), 1.0, 8, scale).chain(),
        30_000,
    )
    noises = chain.noises(Draws([("lemma",)], count))
    states = chain.simulate(noises)
    method = generated(f"score {{ weight = {weight} }}")["CONDITIONS"]["score"]
    share = method.weight.on(chain, window=0.3, first=0)
    x, score = states[-1], marginal_scores(method.lemma, chain, states, noises, share)[-1]
    assert agrees(x * score + 1, torch.zeros(count), 0)
    assert agrees((2 * x).cos() * score - 2 * (2 * x).sin(), torch.zeros(count), 0)
