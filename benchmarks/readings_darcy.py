"""New readings on 2D Darcy flow: against models trained for them, and against two other methods.

python benchmarks/readings_darcy.py [wells] [instrument] [peers] [--size 32] [--minutes 1]
"""

from argparse import Namespace
from functools import cache

import numpy as np
import torch
from exact_answers import trained
from harness import main, parser_of
from reading_peers import ASSIMILATIONS, crps, es_mda, timed, tuned_dps
from torch import Tensor

from hsidsl.runtime.problems import darcy_2d
from hsidsl.runtime.report import Table

PAIRS = 4000
ROUGH, FINE = 1e-3, 1e-4  # two instruments' noise on the pressure, whose own spread is about 4e-3
K, P = 'field("k", values = [3, 12])', 'field("p")'


@cache
def pairs(size: int) -> tuple[Tensor, Tensor]:
    k, p = darcy_2d.draw(torch.Generator().manual_seed(0), PAIRS + 256, size)
    return k.float(), p


def bridge_of(name: str, text: str, options: Namespace, **arrays: Tensor):
    (folder := options.runs / f"{name}-{options.size}").mkdir(exist_ok=True)
    spec = f"space {{ D = box({options.size}, {options.size}, points = centres) }}\n{text}\n"
    spec += f"training {{ minutes = {options.minutes} }}"
    return trained(folder, spec, **{key: x[:PAIRS].numpy() for key, x in arrays.items()})()


def read_at(fields: Tensor, count: int, noise: float, seed: int, fixed: bool = True) -> Tensor:
    """With NaN where nothing is read."""
    random = torch.Generator().manual_seed(seed)
    order = torch.rand(1 if fixed else len(fields), fields[0].numel(), generator=random).argsort(1)
    noisy = fields + noise * torch.randn(fields.shape, generator=random)
    return noisy.where((order < count).view(-1, *fields.shape[1:]), torch.nan)


def scored(
    label: str, draws: Tensor, truth: Tensor, mean: Tensor | None = None, seconds: float | None = None
) -> list:
    """Errors are in % of the truth's spread. Ties are broken at random, so two values have a coverage too."""
    draws, count = torch.as_tensor(draws).double(), draws.shape[1]
    unit, average = float((truth - truth.mean(0)).square().mean().sqrt()) / 100, draws.mean(1)
    error = ((average if mean is None else torch.as_tensor(mean)) - truth).square().mean().sqrt()
    gaps, random = (draws - truth[:, None]) / unit, torch.Generator().manual_seed(0)
    ties = (gaps.abs() < 1e-3).sum(1)
    ranks = ((gaps <= -1e-3).sum(1) + (ties + 1) * torch.rand(truth.shape, generator=random)) / (count + 1)
    spread = (draws.var(1).mean() * (1 + 1 / count) / (average - truth).square().mean()).sqrt()
    covered = 100 * float(((ranks - 0.5).abs() < 0.45).double().mean())
    found = [label, float(error) / unit, crps(draws, truth) / unit, float(spread), covered, seconds]
    print(found, flush=True)
    return found


def sampled(label: str, bridge, inputs, truth: Tensor, options: Namespace, given: dict | None = None) -> list:
    found, seconds = timed(lambda: bridge.sample(inputs, draws=options.draws, given=given))
    assert not found.refused, found.refused
    return scored(label, found.samples, truth, found.mean, seconds)


def wells(options: Namespace) -> list[list]:
    """The permeability from a noisy pressure, and then from 20 or 100 exact readings of it too."""
    (k, p), test = pairs(options.size), slice(PAIRS, PAIRS + options.cases)
    source, cores = f'field("p", noise = {FINE})', read_at(k, 20, 0, 1)
    seen = p[test] + FINE * torch.randn(p[test].shape, generator=torch.Generator().manual_seed(2))
    text = f"coupling {{ x0 = {source}, x1 = {K} }}\ncondition cores {{ Y = x1 }}"
    bridge = bridge_of("inverse", text, options, k=k, p=p)
    marks = (cores - 7.5).nan_to_num()
    text = f'coupling {{ x0 = [{source}, field("marks")], x1 = {K} }}'
    rival = bridge_of("inverse-with-cores", text, options, k=k, p=p, marks=marks)
    return [
        sampled("inverse, plain", bridge, seen, k[test], options),
        sampled("given 20 readings", bridge, seen, k[test], options, {"cores": cores[test]}),
        sampled("trained for them", rival, {"p": seen, "marks": marks[test]}, k[test], options),
        sampled("given 100 readings", bridge, seen, k[test], options, {"cores": read_at(k, 100, 0, 1)[test]}),
    ]


def instrument(options: Namespace) -> list[list]:
    """The pressure from 500 rough readings, and then from 50 fine ones too."""
    p, test = pairs(options.size)[1], slice(PAIRS, PAIRS + options.cases)
    rough, fine = read_at(p, 500, ROUGH, 3, fixed=False), read_at(p, 50, FINE, 4)
    text = f"coupling {{ x0 = observe(x1, count = 500, noise = {ROUGH}), x1 = {P} }}"
    bridge = bridge_of("rough", f"{text}\ncondition gauges {{ Y = x1, noise = {FINE} }}", options, p=p)
    # The rival is given the best linear estimate from both instruments, and learns what that leaves.
    flat, both = p.flatten(1).double(), torch.cat([rough, fine], 1).flatten(1).double()
    usual, covariance, linear = flat[:PAIRS].mean(0), flat[:PAIRS].T.cov(), []
    for values in both:
        places = (~values.isnan()).nonzero()[:, 0]
        points, noise = places % len(usual), torch.where(places < len(usual), ROUGH, FINE)
        weights = torch.linalg.solve(
            covariance[points][:, points] + (noise**2).diag(), values[places] - usual[points]
        )
        linear.append(usual + weights @ covariance[points])
    kriged = torch.stack(linear).view_as(p).float()
    rival = bridge_of("kriged", f'coupling {{ x0 = field("kriged"), x1 = {P} }}', options, p=p, kriged=kriged)
    return [
        sampled("500 readings, plain", bridge, rough[test], p[test], options),
        sampled("given 50 more", bridge, rough[test], p[test], options, {"gauges": fine[test]}),
        sampled("trained for them", rival, kriged[test], p[test], options),
    ]


def peers(options: Namespace) -> list[list]:
    """Both fields from noise, given 20 readings of the permeability and 50 of the pressure."""
    (k, p), test = pairs(options.size), slice(PAIRS, PAIRS + min(options.cases, 6))
    text = f"k = {K}\np = {P}\ncoupling {{ x0 = gaussian, x1 = [k, p] }}\n"
    text += f"condition cores {{ Y = k, noise = 0.5 }}\ncondition gauges {{ Y = p, noise = {FINE} }}"
    bridge, truth = bridge_of("joint", text, options, k=k, p=p), torch.stack([k[test], p[test]], -1)
    given = {"cores": read_at(k, 20, 0.5, 1)[test], "gauges": read_at(p, 50, FINE, 4)[test]}
    surveys, units = torch.stack(list(given.values()), -1), torch.stack([k.std(), p.std()])
    taken = ~surveys[0].isnan()
    values, noise = (
        (surveys / units)[:, taken],
        (torch.tensor([0.5, FINE]) / units).expand(taken.shape)[taken],
    )

    def read(fields: Tensor) -> Tensor:
        return (fields / units)[:, :, taken]

    def solve(z: Tensor) -> Tensor:
        cosines, amplitudes = darcy_2d.series(options.size)
        permeability = torch.where(cosines @ (amplitudes * z) @ cosines.T >= 0, 12.0, 3.0)
        return torch.stack([permeability, darcy_2d.pressure_of(permeability)], -1)

    ours, seconds = timed(lambda: torch.tensor(bridge.sample(draws=options.draws, given=given).samples))
    nothing, shape = torch.empty(*truth.shape[:-1], 0), k.shape[1:]
    guided = tuned_dps(bridge, nothing, read, values, truth, options.draws, seconds)
    each = timed(lambda: es_mda(solve, shape, read, values[0], noise, 200))[1] / 200
    members = round(seconds / len(truth) / each)
    print(f"ES-MDA has {members} members, and assimilates {ASSIMILATIONS} times")
    smoothed = torch.stack([es_mda(solve, shape, read, y, noise, members)[: options.draws] for y in values])
    return [
        scored(f"{field}, by {method}", draws[..., channel], truth[..., channel], None, seconds)
        for channel, field in enumerate(["permeability", "pressure"])
        for method, draws in (("a condition", ours), ("DPS", guided), ("ES-MDA", smoothed))
    ]


def measure(options: Namespace) -> list[Table]:
    header = ["", "error of the mean", "CRPS", "spread over skill", "90% coverage", "CPU seconds"]
    chosen = [PARTS[name] for name in options.parts or PARTS]
    return [Table(header, part(options), str(part.__doc__)) for part in chosen]


PARTS = {part.__name__: part for part in (wells, instrument, peers)}

if __name__ == "__main__":
    np.set_printoptions(legacy="1.25")
    parser = parser_of(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--size", type=int, default=32, help="points along a side (default: %(default)s)")
    parser.add_argument("--minutes", type=float, default=1, help="of each training (default: %(default)s)")
    parser.add_argument("--cases", type=int, default=24, help="up to 256 (default: %(default)s)")
    parser.add_argument("--draws", type=int, default=16, help="for each case (default: %(default)s)")
    if unknown := set(parser.parse_args().parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}. Choose from {', '.join(PARTS)}.")
    main(parser, measure)
