"""Putting a model that was trained on many meshes on one of them, or on a new one."""

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.denoiser import noise_power
from hsidsl.runtime.bridges.examples import Examples
from hsidsl.runtime.bridges.objective import Objective
from hsidsl.runtime.domains import Mesh, Noise
from hsidsl.runtime.domains.meshes.modes import MeshBasis
from hsidsl.runtime.runs import Json
from hsidsl.runtime.subsets import spread_out

MEASURED_CASES = 8


def fit_remeshing(examples: Examples) -> Json:
    """What `carry_over` needs of a run's facts."""
    cases, sizes = examples.train.sides[examples.bridge.wanted], []
    if cases.grid.placed:
        return {}
    for case in spread_out(len(cases), MEASURED_CASES).split(1):
        mesh = cases.domain(cases.mesh_numbers(case)[0])
        assert isinstance(mesh, Mesh)
        sizes.append(mesh.unresolved(cases.take(case)[:, : mesh.size])[0])
    return {"unresolved": torch.cat(sizes).square().mean(0).sqrt().tolist()}


@torch.no_grad()
def carry_over(trained: Objective, model: Objective, noise: Noise, facts: Json) -> None:
    """`model` is new. What training kept for each point is the same at all of them."""
    assert isinstance(trained, ConditionalModel) and isinstance(model, ConditionalModel)
    state, own = trained.state_dict(), model.state_dict()
    denoiser, before = model.denoiser, trained.denoiser
    old, new = before.basis, denoiser.basis
    assert isinstance(old, MeshBasis) and isinstance(new, MeshBasis)

    def resized(x: Tensor, like: Tensor) -> Tensor:
        return x if x.shape == like.shape else x[..., :1, :].expand_as(like)

    model.load_state_dict({key: resized(x, own[key]) for key, x in state.items()})
    # A solver of second order gives another answer at another spacing, by about what its cells leave out.
    mesh = model.space.grid
    assert isinstance(mesh, Mesh)
    doubt = mesh.refinement() * trained.inflation.new_tensor(facts["unresolved"])
    model.inflation.copy_(trained.inflation.hypot(doubt / trained.usual_error.sqrt()))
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
