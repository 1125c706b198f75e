"""Putting a model that was trained on many meshes on one of them, or on a new one."""

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.denoiser import noise_power
from hsidsl.runtime.bridges.objective import Objective
from hsidsl.runtime.domains import Noise
from hsidsl.runtime.domains.meshes.modes import MeshBasis


@torch.no_grad()
def carry_over(trained: Objective, model: Objective, noise: Noise) -> None:
    """`model` is new. What training kept for each point is the same at all of them."""
    assert isinstance(trained, ConditionalModel) and isinstance(model, ConditionalModel)
    state, own = trained.state_dict(), model.state_dict()
    denoiser, before = model.denoiser, trained.denoiser
    old, new = before.basis, denoiser.basis
    assert isinstance(old, MeshBasis) and isinstance(new, MeshBasis)

    def resized(x: Tensor, like: Tensor) -> Tensor:
        return x if x.shape == like.shape else x[..., :1, :].expand_as(like)

    model.load_state_dict({key: resized(x, own[key]) for key, x in state.items()})
    model.inflation.copy_(trained.inflation)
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
