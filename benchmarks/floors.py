"""The errors of the exact posterior, from the problems' own priors and solvers. No honest model has less.

python benchmarks/floors.py
"""

from argparse import Namespace

import torch
from harness import main, parser_of
from torch import Tensor

from hsidsl.runtime.problems import darcy_2d, navier_stokes
from hsidsl.runtime.report import Table

SIZE, READINGS = 128, 500
SWEEPS = 300
HIGHEST_ORDER = 22  # viscosity takes any higher wave far below rounding


def percent(guesses: Tensor, truths: Tensor) -> float:
    return 100 * float(((guesses - truths).norm(dim=(1, 2)) / truths.norm(dim=(1, 2))).mean())


def navier_stokes_inverse(cases: int) -> float:
    """The mean's error at 64², with the solver linearised about a case and its rounding as the only noise."""
    initial, final = navier_stokes.draw(torch.default_generator, 8 * cases, SIZE)
    torch.set_default_dtype(torch.float64)
    forcing, about = navier_stokes.usual_forcing(SIZE), initial[:1].double()
    exact = navier_stokes.solve(about, forcing)
    noise = torch.fft.fft2((final[:1] - exact)[0, ::2, ::2], norm="ortho")[12:52].abs().square().mean().sqrt()

    orders, x = torch.fft.fftfreq(SIZE) * SIZE, torch.arange(SIZE) / SIZE
    half = navier_stokes.amplitudes(SIZE) / SIZE
    deviations = torch.cat([half, half[:, 1:-1].flip(1)], 1)
    seen, responses = (orders[:, None].hypot(orders) <= HIGHEST_ORDER) & (deviations > 0), []
    for modes, sizes in zip(seen.nonzero().split(4), deviations[seen].split(4), strict=True):
        kx, ky = 2 * torch.pi * orders[modes].T[..., None, None]
        phase = kx * x[:, None] + ky * x
        nudge = 1e-4 * sizes[:, None, None] * (phase.cos() + phase.sin())
        responses.append((navier_stokes.solve(about + nudge, forcing) - exact)[:, ::2, ::2].flatten(1) / 1e-4)
    directions, gains, _ = torch.linalg.svd(torch.cat(responses), full_matrices=False)
    torch.set_default_dtype(torch.float32)
    kept = (directions**2 / (1 + (gains / noise) ** 2)).sum(1)
    variance = kept @ deviations[seen] ** 2 + deviations[~seen].square().sum()
    return 100 * float((variance / initial.square().mean((1, 2))).sqrt().mean())


def navier_stokes_sparse(cases: int) -> float:
    """The initial field is Gaussian, so a fresh one, kriged to the readings, is an exact draw."""
    initial, final = navier_stokes.draw(torch.default_generator, 2 * cases, SIZE)
    spectrum = navier_stokes.amplitudes(SIZE).double() ** 2
    kernel, draws = torch.fft.irfft2(spectrum), []
    for truth, fresh in zip(initial[:cases], initial[cases:], strict=True):
        rows, columns = _sensors()
        gram, weights = kernel[rows[:, None] - rows, columns[:, None] - columns], torch.zeros_like(kernel)
        weights[rows, columns] = torch.linalg.solve(gram, (truth - fresh)[rows, columns].double())
        draws.append(fresh + torch.fft.irfft2(spectrum * torch.fft.rfft2(weights)).float())
    return percent(navier_stokes.solve(torch.stack(draws), navier_stokes.usual_forcing(SIZE)), final[:cases])


def darcy_sparse(cases: int) -> float:
    """Gibbs sampling of the Gaussian field at the sensors, given its signs. The chains start at the truth,
    so too few sweeps could only understate the error."""
    cosines, amplitude = darcy_2d.series(SIZE)
    truths, fresh = torch.randn(2, cases, SIZE**2)
    sensors = [_sensors() for _ in range(cases)]

    def reading(case: int) -> Tensor:
        rows, columns = sensors[case]
        return (cosines[rows, :, None] * cosines[columns, None] * amplitude).flatten(1)

    precisions = torch.stack([torch.linalg.inv((r @ r.T).double()) for r in map(reading, range(cases))])
    values = torch.stack([reading(case) @ truths[case] for case in range(cases)]).double()
    signs, deviations = values.sign(), precisions.diagonal(0, 1, 2).rsqrt()
    for step in range(SWEEPS * READINGS):
        i = step % READINGS
        scale = signs[:, i] * deviations[:, i]
        centre = values[:, i] - (precisions[:, i] * values).sum(1) * scale**2
        allowed = torch.special.ndtr(centre / scale) * (1 - torch.rand_like(centre))
        values[:, i] = centre - scale * torch.special.ndtri(allowed.clamp_max(1 - 1e-16))
    for case, matrix in enumerate(map(reading, range(cases))):
        fresh[case] += matrix.T @ (precisions[case] @ (values[case] - matrix @ fresh[case])).float()

    fields = (cosines @ (amplitude * white.view(-1, SIZE, SIZE)) @ cosines.T for white in (fresh, truths))
    return percent(*(darcy_2d.pressure_of(torch.where(field >= 0, 12.0, 3.0)) for field in fields))


def _sensors() -> tuple[Tensor, ...]:
    return torch.unravel_index(torch.randperm(SIZE**2)[:READINGS], (SIZE, SIZE))


def floors(options: Namespace) -> list[Table]:
    torch.manual_seed(0)
    rows = [
        ["NS inverse, the mean", navier_stokes_inverse(options.cases // 4)],
        ["Darcy forward from 500 readings, one draw", darcy_sparse(options.cases)],
        ["NS forward from 500 readings, one draw", navier_stokes_sparse(options.cases)],
    ]
    return [Table(["", "floor"], rows, f"Relative L² error in %, in physical units. {options.cases} cases.")]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--cases", type=int, default=96, help="default: %(default)s")
    main(parser, floors)
