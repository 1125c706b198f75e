"""Forecasts by default: small chaotic systems, single trajectories, and 2D turbulence against peers.

python benchmarks/rollouts.py systems [NAME…] [--minutes 1]
python benchmarks/rollouts.py drifting FOLDER      (it holds AC.mat and KS.mat of maziarraissi/PINNs)
python benchmarks/rollouts.py turbulence [--size 64] [--tune SECONDS]      (needs neuraloperator)
"""

import itertools
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import rollout_peers
import rollout_problems as problems
import scipy.io
import torch
from exact_answers import trained
from harness import Experiment, main, parser_of

from hsidsl.runtime.problems import generate
from hsidsl.runtime.report import Table

KS = problems.kuramoto_sivashinsky
# Each has its training trajectories and frames, and the leads at which it is scored.
SYSTEMS = {
    "ks": (KS, 40, 100, (1, 20, 80)),
    "ks_wide": (partial(KS, points=96, length=66), 40, 100, (1, 20, 80)),
    "ks_long_steps": (partial(KS, every=4), 40, 100, (1, 5, 20)),
    "ks_noisy": (partial(KS, noise=0.03), 40, 100, (1, 20, 80)),
    "lorenz_96": (problems.lorenz_96, 100, 200, (1, 20, 80)),
    "lorenz_96_stochastic": (partial(problems.lorenz_96, noise=1), 40, 200, (1, 5, 20)),
    "lorenz_63": (problems.lorenz_63, 40, 200, (1, 5, 20)),
}
TESTED, MEMBERS = 48, 16
FLOWS, FLOW_STARTS, FLOW_STEPS = 16, (0, 11, 23), 40


def fitted(options: Namespace, name: str, spec: str, u: np.ndarray):
    (folder := options.runs / name).mkdir(exist_ok=True)
    return trained(folder, spec, u=u)()


def systems(options: Namespace) -> list[Table]:
    rows = []
    for name in options.names or SYSTEMS:
        solve, cases, frames, leads = SYSTEMS[name]
        u, test = solve(cases, frames, 1), solve(TESTED, options.steps + 1, 2)
        bridge = fitted(options, name, problems.spec_for(u, f"minutes = {options.minutes or 1}"), u)
        started = time.process_time()
        found = bridge.sample(test[:, 0], draws=options.members, rollout=options.steps)
        seconds, own = time.process_time() - started, problems.figures(found.samples, test[:, 1:], leads)
        print(name, "amplitudes over the truth's:", own["spectrum"].round(2))
        rows.append(
            [
                name,
                ", ".join(map(str, leads)),
                ", ".join(f"{100 * error:.3g}" for error in own["error"].values()),
                ", ".join(f"{ratio:.2f}" for ratio in own["spread"].values()),
                float(own["roughness"]),
                f"{own['spectrum'].min():.2f} to {own['spectrum'].max():.2f}",
                seconds,
            ]
        )
        print(rows[-1], flush=True)
    header = ["system", "leads", "error, %", "spread over skill", "roughness", "each mode", "seconds"]
    caption = (
        f"{TESTED} cases of {options.members} members for {options.steps} steps, and the CPU time that they "
        "took. Roughness and each mode's amplitude are over the truth's, in the last third."
    )
    return [Table(header, rows, caption)]


def drifting(options: Namespace) -> list[Table]:
    rows, spec = (
        [],
        'space { D = torus(512) }\ncoupling { x0 = field("u", axes = [time, x]), x1 = x0, lag = 1 }',
    )
    for name in ("AC", "KS"):
        u = scipy.io.loadmat(Path(options.names[0]) / f"{name}.mat")["uu"].T[:, :512]
        bridge = fitted(options, name, f"{spec}\ntraining {{ minutes = {options.minutes or 1} }}", u)
        given, truth = u[-25:-1], u[-24:]
        found, whole = bridge.sample(given, draws=19), bridge.sample(given[0], draws=19, rollout=24)
        for steps, mean, samples, start in (
            (1, found.mean, found.samples, given),
            (24, whole.mean[:, -1], whole.samples[:, :, -1], given[:1]),
        ):
            true = truth[-len(mean) :]
            covered = (samples.min(1) <= true) & (true <= samples.max(1))
            error = np.linalg.norm(mean - true) / np.linalg.norm(start - true)
            rows.append([f"{name}.mat", steps, float(error), float(100 * covered.mean())])
    header = ["data", "steps", "error over persistence's", "90% coverage"]
    return [Table(header, rows, "On the last 24 frames, which are the test set.")]


def turbulence(options: Namespace) -> list[Table]:
    minutes, flows = options.minutes or 1, generate("kolmogorov", 80, size=options.size)["vorticity"]
    test = generate("kolmogorov", FLOWS, 1, options.size)["vorticity"]
    test = np.concatenate([test[:, start : start + FLOW_STEPS + 1] for start in FLOW_STARTS])
    usual, rows = flows[:64].mean((0, 1, 2)), []

    def add(name: str, forecast: np.ndarray, truth: np.ndarray = test, spread: str = "") -> None:
        a, b = forecast - usual, truth[:, 1:] - usual
        errors = np.linalg.norm(a - b, axis=(2, 3)) / np.linalg.norm(truth[:, 1:], axis=(2, 3))
        cosines = (a * b).sum((2, 3)) / np.linalg.norm(a, axis=(2, 3)) / np.linalg.norm(b, axis=(2, 3))
        correlation = np.r_[1, np.nan_to_num(cosines).mean(0), -1]
        lost = int((correlation < 0.8).argmax())
        lead = lost - (0.8 - correlation[lost]) / (correlation[lost - 1] - correlation[lost])
        rows.append([name, *(float(100 * errors[:, step].mean()) for step in (0, 9)), float(lead), spread])
        print(rows[-1], flush=True)

    if "ours" in (names := options.names or ["ours", *rollout_peers.PEERS]):
        settings = [f"training.minutes = {minutes}", f"space.D = torus({options.size}, {options.size})"]
        bridge = Experiment("kolmogorov", "forward", settings, options).load()
        samples = bridge.sample(test[:, 0], draws=8, rollout=FLOW_STEPS).samples
        missed = ((samples.mean(1) - test[:, 1:]) ** 2).mean((0, 2, 3))
        ratios = np.sqrt(samples.var(1, ddof=1).mean((0, 2, 3)) * 9 / 8 / missed)[[0, 9, 29]]
        add("hsidsl, mean of 8", samples.mean(1), spread=", ".join(f"{ratio:.2f}" for ratio in ratios))
        add("hsidsl, one member", samples[:, 0])
    train = torch.tensor(flows[:64], device=options.device)
    for name in (name for name in names if name != "ours"):
        settings = rollout_peers.PEERS[name]
        for own in settings if options.tune else settings[:1]:
            step = rollout_peers.fitted(own, train, options.tune or 60 * minutes)
            truth = flows[64:72, : FLOW_STEPS + 1] if options.tune else test
            states = itertools.accumulate(
                range(FLOW_STEPS), lambda x, _, step=step: step(x), initial=train.new_tensor(truth[:, 0])
            )
            add(f"{name} {own[1:]}", torch.stack(list(states)[1:], 1).numpy(force=True), truth)
    header = ["model", "error at 1, %", "at 10", "steps of skill", "spread over skill at 1, 10, 30"]
    return [Table(header, rows, "Skill lasts until the mean anomaly correlation falls below 0.8.")]


if __name__ == "__main__":
    parser, parts = parser_of(__doc__), {part.__name__: part for part in (systems, drifting, turbulence)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--minutes", type=float, help="of training")
    parser.add_argument("--size", type=int, default=32, choices=(32, 64), help="of the flow's grid")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--members", type=int, default=MEMBERS)
    parser.add_argument("--tune", type=float, metavar="SECONDS", help="try the peers' settings on validation")
    main(parser, lambda options: parts[options.part](options))
