"""Small dynamical systems for rollouts, each as trajectories (case, frame, …), and a forecast's figures."""

import numpy as np


def _trajectories(step, state, settling, frames):
    kept = [state := step(state) for _ in range(settling + frames)]
    return np.stack(kept[settling:], 1)


def _runge_kutta(rate, x, dt):
    a = rate(x)
    b = rate(x + dt / 2 * a)
    c = rate(x + dt / 2 * b)
    return x + dt / 6 * (a + 2 * b + 2 * c + rate(x + dt * c))


def kuramoto_sivashinsky(cases, frames, seed, points=32, length=22, every=1, noise=0.0):
    """u_t = -u u_x - u_xx - u_xxxx, solved on twice the points. `noise` is an instrument's."""
    random, k, dt = np.random.default_rng(seed), 2 * np.pi / length * np.arange(points + 1), 0.05
    half = np.exp(dt / 2 * (k**2 - k**4))

    def change(v):
        return -0.5j * dt * k * np.fft.rfft(np.fft.irfft(v) ** 2)

    def step(v):
        for _ in range(round(every / dt)):
            a, v = half * change(v), half * v
            b = change(v + a / 2)
            c = change(v + b / 2)
            v = half * (v + (a + 2 * b + 2 * c) / 6) + change(half * (v + c)) / 6
        return v

    start = np.fft.rfft(0.1 * random.standard_normal((cases, 2 * points))) * (k > 0)
    u = np.fft.irfft(_trajectories(step, start, 100 // every, frames))[..., ::2]
    return u + noise * random.standard_normal(u.shape)


def lorenz_96_step(x):
    return _runge_kutta(
        lambda x: (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + 8, x, 0.05
    )


def lorenz_96(cases, frames, seed, noise=0.0):
    """40 variables with forcing 8, every 0.05. `noise` is the strength of a Brownian forcing."""
    random = np.random.default_rng(seed)

    def step(x):
        return lorenz_96_step(x) + noise * 0.05**0.5 * random.standard_normal(x.shape)

    return _trajectories(step, 8 + random.standard_normal((cases, 40)), 300, frames)


def lorenz_63(cases, frames, seed):
    """Every 0.1."""

    def rate(v):
        x, y, z = v.T
        return np.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], 1)

    def step(v):
        for _ in range(10):
            v = _runge_kutta(rate, v, 0.01)
        return v

    return _trajectories(
        step, np.random.default_rng(seed).standard_normal((cases, 3)) + [0, 0, 25], 200, frames
    )


def spec_for(u, training):
    """With default settings. Three values are a vector, and more lie on a circle."""
    space, axis = ("", "channel") if u.shape[-1] == 3 else (f"space {{ D = torus({u.shape[-1]}) }}", "x")
    field = f'field("u", axes = [sample, time, {axis}])'
    return f"{space}\ncoupling {{ x0 = {field}, x1 = x0, lag = 1 }}\ntraining {{ {training} }}"


def figures(samples, truth, leads):
    """For samples (case, draw, step, point). The climate's are over the last third, against all the truth."""
    draws, late = samples.shape[1], samples[:, :, 2 * samples.shape[2] // 3 :]
    missed = {lead: samples[:, :, lead - 1].mean(1) - truth[:, lead - 1] for lead in leads}
    variances = {lead: samples[:, :, lead - 1].var(1, ddof=1).mean() * (draws + 1) / draws for lead in leads}

    def power(u):
        return (abs(np.fft.rfft(u)[..., 1:]) ** 2).reshape(-1, u.shape[-1] // 2).mean(0)

    return {
        "error": {
            lead: np.mean(np.linalg.norm(x, axis=1) / np.linalg.norm(truth[:, lead - 1], axis=1))
            for lead, x in missed.items()
        },
        "spread": {lead: np.sqrt(variances[lead] / np.mean(x**2)) for lead, x in missed.items()},
        "roughness": np.diff(late).std() / np.diff(truth).std(),
        "spectrum": np.sqrt(power(late) / power(truth)),
    }
