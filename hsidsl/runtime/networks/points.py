"""The network for meshes: gated blocks at each point, which meet through integrals against a box's cosines.

The integrals use the points' areas, so neither their order nor their number matters, and the cost is linear.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.domains import Mesh
from hsidsl.runtime.domains.meshes.mesh import description
from hsidsl.runtime.networks.layers import Pointwise
from hsidsl.runtime.networks.settings import Network
from hsidsl.runtime.networks.spectral import DAMPED_ENERGY, TIME_FEATURES

DEPTH = 3
MODES = {2: 32, 3: 64}
OWN_FEATURES = 16  # that each point of a shared mesh learns for itself


class Block(nn.Module):
    def __init__(self, width: int, modes: int, dropout: float, timed: bool) -> None:
        super().__init__()
        self.gains = nn.Parameter(torch.zeros(modes, width))
        self.across, self.among = Pointwise(modes, modes, 0.5), Pointwise(width, width)
        self.split, self.mix = Pointwise(width, 2 * width), Pointwise(width, width, gain=0)
        self.clock = Pointwise(TIME_FEATURES, width) if timed else None
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()

    def forward(self, x: Tensor, waves: Tensor, weighted: Tensor, time: Tensor | None) -> Tensor:
        """On a region that is no box the cosines are no eigenfunctions, so they are mixed `across` too."""
        modes = weighted @ x
        h = torch.baddbmm(x, waves, 4 * self.gains * modes + self.among(self.across(modes.mT).mT) / 2)
        gate, value = self.split(h).chunk(2, -1)
        if self.clock and time is not None:
            gate = gate + self.clock(time)
        damping = (1 + h.square().mean(-1, keepdim=True) / DAMPED_ENERGY).rsqrt()
        return x + self.mix(self.dropout(functional.silu(gate) * value * damping))


class PointOperator(nn.Module):
    """Where each case has its own mesh, the inputs begin with the points' shares and places."""

    place: Tensor | None

    def __init__(self, mesh: Mesh, inputs: int, outputs: int, settings: Network, timed: bool) -> None:
        super().__init__()
        width = max(settings.width or 32, min(2 * outputs, settings.widest or 2 * outputs))
        modes = settings.modes**mesh.dimension if settings.modes else MODES[mesh.dimension]
        self.cosines = mesh.cosines(modes)
        place = description(mesh, torch.device("cpu")) if mesh.shared else None
        self.register_buffer("place", place, persistent=False)
        self.own = nn.Parameter(torch.zeros(mesh.size, OWN_FEATURES)) if mesh.shared else None
        self.placed = Pointwise(modes + OWN_FEATURES * mesh.shared, width, 0.3)
        self.clock = nn.Sequential(nn.Linear(1, TIME_FEATURES), nn.SiLU()) if timed else None
        self.lift = Pointwise(inputs, width)
        self.blocks = nn.ModuleList(
            Block(width, modes, settings.dropout, timed) for _ in range(settings.depth or DEPTH)
        )
        self.project, self.shortcut = Pointwise(width, outputs, gain=0), Pointwise(inputs, outputs, gain=0)
        self.output_scale = 8 / width

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        place = x.detach() if self.place is None else self.place
        waves = 1.5 * self.cosines(place)
        weighted = (waves * (place[..., :1] / x.shape[1])).mT.expand(len(x), -1, -1)
        if self.clock and time is not None:
            time = self.clock(2 * time[:, None, None])
        if self.own is None:
            x = functional.pad(x[..., 1:], (1, 0))  # A point's share changes with refinement.
        h = self.lift(x) + self.placed(waves if self.own is None else torch.cat([waves, self.own[None]], -1))
        for block in self.blocks:
            h = block(h, waves.expand(len(x), -1, -1), weighted, time)
        return torch.add(self.shortcut(x), self.project(h), alpha=self.output_scale)
