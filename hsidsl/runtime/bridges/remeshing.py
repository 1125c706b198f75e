"""Putting a model that was trained on many meshes on one of them, or on a new one."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.denoiser import noise_power
from hsidsl.runtime.bridges.examples import Examples
from hsidsl.runtime.bridges.features import mean_square
from hsidsl.runtime.bridges.objective import Objective
from hsidsl.runtime.bridges.setup import Setup
from hsidsl.runtime.domains import Mesh, Noise, weighed
from hsidsl.runtime.domains.meshes.modes import MeshBasis
from hsidsl.runtime.domains.meshes.variants import shaken, subdivided
from hsidsl.runtime.runs import Json
from hsidsl.runtime.subsets import spread_out

MEASURED_CASES, MEASURED_POINTS = 48, 2**14  # On larger meshes, a network's sums are all but exact.


@torch.no_grad()
def fit_remeshing(setup: Setup, name: str, trained: Objective, examples: Examples) -> Json:
    """The errors that another mesh would bring, in each channel and for each unit of its `unlikeness`.

    A model learns to match its solver on training's meshes, errors of both included. On another mesh both
    change. The model's change is measured, by giving it the same cases on other meshes. The solver's is taken
    to be of second order: what linear cells leave out of its answer, and for a new make, the model's again.
    """
    given, wanted = (
        examples.train.sides.get(side) for side in (examples.bridge.given, examples.bridge.wanted)
    )
    if not (given and wanted and wanted.meshes) or wanted.grid.placed:
        return {}
    assert isinstance(trained, ConditionalModel) and (source := trained.space.source)

    def mean_on(mesh: Mesh, x: Tensor) -> Tensor:
        space = replace(
            trained.space, grid=mesh, source=source.on(mesh), target=trained.space.target.on(mesh)
        )
        model = setup.on(mesh).model(name, space, trained.regression.design).to(x.device).eval()
        assert isinstance(model, ConditionalModel)
        _copy_weights(trained, model)
        return model.regression(x[None]).mean[0]

    squares, random = [], np.random.default_rng(0)
    count = min(MEASURED_CASES, len(wanted) // 16, MEASURED_POINTS // wanted.grid.size)
    for case in spread_out(len(wanted), max(count, 4)).split(1):
        mesh = wanted.meshes.mesh(wanted.mesh_numbers(case)[0])
        x, y = (side.take(case)[0, : mesh.size] for side in (given, wanted))
        finer = other = torch.zeros_like(y[0])
        if len(mesh.own.cells) and not source.gappy and mesh.size <= MEASURED_POINTS:
            mean, variants = mean_on(mesh, x), (subdivided(mesh.own), shaken(mesh.own, random))
            finer, other = (_change(mesh, mesh.on(variant), x, mean, mean_on) for variant in variants)
        # Half the spacing removes three quarters of an error.
        spacing = mesh.unresolved(y[None])[0, 0].hypot(finer / 0.75)
        squares.append((torch.stack([spacing, math.sqrt(2) * other]) / mesh.own.coarseness).square())
    return {"remeshing": torch.stack(squares).mean(0).sqrt().tolist()}


def _change(
    mesh: Mesh, other: Mesh, x: Tensor, mean: Tensor, mean_on: Callable[[Mesh, Tensor], Tensor]
) -> Tensor:
    change = (mean_on(other, mesh.move(x[None], other)[0]) - mesh.move(mean[None], other))[:, : mesh.size]
    return mean_square(weighed(change, mesh.shares(None, x.device), 0.5)).sqrt()


def _copy_weights(trained: ConditionalModel, model: ConditionalModel) -> None:
    """What training kept for each point is the same at all of them."""

    def resized(x: Tensor, like: Tensor) -> Tensor:
        return x if x.shape == like.shape else x[..., :1, :].expand_as(like)

    own = model.state_dict()
    model.load_state_dict({key: resized(x, own[key]) for key, x in trained.state_dict().items()})


@torch.no_grad()
def carry_over(trained: Objective, model: Objective, mesh: Mesh, noise: Noise, facts: Json) -> None:
    """`model` is new, and on this mesh."""
    assert isinstance(trained, ConditionalModel) and isinstance(model, ConditionalModel)
    denoiser, before = model.denoiser, trained.denoiser
    old, new = before.basis, denoiser.basis
    assert isinstance(old, MeshBasis) and isinstance(new, MeshBasis)
    _copy_weights(trained, model)
    unlikeness, errors = map(trained.inflation.new_tensor, (mesh.unlikeness(), facts["remeshing"]))
    doubt = (unlikeness[:, None] * errors).norm(dim=0)
    model.inflation.copy_(trained.inflation.hypot(doubt / (before.variance + 1e-14).sqrt()))
    denoiser.spectra.copy_(_in_basis(before.spectra, new))
    denoiser.noise_power.copy_(noise_power(noise, model.space.grid, denoiser.spectra.device))
    assert model.features and trained.features
    model.features.deviations.copy_(_in_basis(trained.features.deviations**2, new).sqrt())
    # The network then sees the smooth modes, and corrects them, at the size that it did in training.
    counts = torch.where(
        torch.arange(new.points, device=denoiser.spectra.device) < new.smooth, old.points, new.points
    )
    denoiser.whitening = counts[:, None]


def _in_basis(power: Tensor, basis: MeshBasis) -> Tensor:
    """The smooth modes keep their power, and the others share what is left."""
    (smooth, rest), others = power.tensor_split([basis.smooth], -2), basis.points - basis.smooth
    return torch.cat([smooth, (rest.sum(-2, keepdim=True) / others).expand(*rest.shape[:-2], others, -1)], -2)
