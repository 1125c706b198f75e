"""What a network is shown of the given field on a mesh, and of the mesh itself."""

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.features import ENVELOPE_MARGIN, Features, mean_field, mean_square
from hsidsl.runtime.bridges.gaps import Patterns
from hsidsl.runtime.domains import Grid, Mesh
from hsidsl.runtime.domains.meshes.mesh import description
from hsidsl.runtime.fields import FieldSet

PLACED_POINTS = 2**15
FILLING_MODES = 64
FILLING_CASES = 256


def few_if_unplaced(grid: Grid) -> slice:
    """The cases to take a first spectrum from. Each that has its own mesh needs its own basis."""
    return slice(None if grid.placed else max(PLACED_POINTS // grid.size, 4))


class MeshFeatures(Features):
    """The points' shares and places come first, as they are, since the network and the basis read them."""

    centres: Tensor

    def __init__(self, mesh: Mesh, side: FieldSet, design: Design) -> None:
        nn.Module.__init__(self)
        self.grid, self.mesh, self.design, self.fields = mesh, mesh, design, side.channels
        self.kriging, self.spreading, self.sloped = None, None, 0
        self.patterns = Patterns(mesh, side.channels) if side.sparse and mesh.shared else None
        self.filling = Filling(mesh, side.channels) if side.gappy else None
        self.differenced = mesh.shared and not side.sparse  # A batch has no neighbours of its own.
        self.register_buffer("mean", torch.zeros(mesh.size, side.channels))
        self.basis = mesh.basis()
        for name in ("envelope", "deviations"):
            self.register_buffer(name, torch.zeros(mesh.size, side.channels))
        blocks = 1 + mesh.shared + 2 * side.gappy + (mesh.dimension + 1) * self.differenced
        scaled = mesh.channels - 1 + blocks * side.channels
        self.register_buffer("centres", torch.zeros(scaled))
        self.register_buffer("scales", torch.ones(scaled))
        self.channels = 1 + mesh.dimension + scaled

    def fit(self, clean: Tensor, measured: Tensor) -> Tensor:
        clean, (read, place) = clean[..., : self.fields], self._apart(measured)
        self.mean.copy_(mean_field(clean, self.mesh))
        rest = clean - self.mean
        if self.patterns:
            self.patterns.fit(rest, read - self.mean)
            rest = rest - self.patterns(read - self.mean)
        if self.filling:
            self.filling.fit(rest, read - clean, place)
        if self.mesh.shared:
            self.envelope.copy_(ENVELOPE_MARGIN * self.basis.analyse(read.nan_to_num()).abs().amax(0))
        few = few_if_unplaced(self.mesh)
        modes = self.basis.at(place[few]).analyse((read - self.mean)[few].nan_to_num())
        self.deviations.copy_(self.basis.pooled(modes.square().mean(0)).sqrt())
        chunks = measured.split(self.mesh.rows_per_chunk(measured.device))
        moments, filled = [], []
        for chunk in chunks:
            features, fields = self._of(*self._apart(chunk))
            moments.append(
                torch.stack([features.double().mean((0, 1)), mean_square(features.double())]) * len(chunk)
            )
            filled.append(fields)
        centres, squares = torch.stack(moments).sum(0) / len(measured)
        sizes = (squares - centres**2).relu().sqrt()
        self.centres.copy_(centres)
        self.scales.copy_(torch.where(sizes > 1e-6, 1 / sizes, 0))
        return torch.cat(filled)

    def clipped(self, x: Tensor) -> Tensor:
        return super().clipped(x) if self.differenced and not self.filling else x

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x, place = self._apart(x)
        features, filled = self._of(x, place)
        scaled = (features - self.centres) * self.scales
        return torch.cat([place[..., : 1 + self.mesh.dimension], scaled], -1), filled

    def _apart(self, given: Tensor) -> tuple[Tensor, Tensor]:
        place = self.mesh.place_of(given)
        place = description(self.mesh, given.device).expand(len(given), -1, -1) if place is None else place
        return given[..., : self.fields], place

    def _of(self, x: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
        """The features before they are scaled, and x with its gaps filled."""
        anomaly, parts = x - self.mean, [place[..., 1:]]
        if self.filling:
            guess = self.patterns(anomaly) if self.patterns else torch.zeros_like(x)
            guess, known = guess + self.filling(anomaly - guess, place), ~x.isnan()
            parts += [known.to(x.dtype), (anomaly - guess).nan_to_num()]
            anomaly = anomaly.where(known, guess)
            x = self.mean + anomaly
        parts += [x, anomaly] if self.mesh.shared else [x]
        if self.differenced:
            slopes, bends = zip(*self.mesh.differences(anomaly), strict=True)
            parts += [*slopes, bends[0]]
        return torch.cat(parts, -1), x


class Filling(nn.Module):
    """Kriging among the box's smoothest cosines, with the covariance that they have in the training data."""

    roots: Tensor  # (channel, cosine, cosine), of that covariance
    leftover: Tensor  # the variance of a reading that the cosines do not explain

    def __init__(self, mesh: Mesh, channels: int) -> None:
        super().__init__()
        count = min(FILLING_MODES, mesh.trained // 2)
        self.cosines = mesh.cosines(count)
        self.register_buffer("roots", torch.eye(count).repeat(channels, 1, 1))
        self.register_buffer("leftover", torch.ones(channels))

    def fit(self, clean: Tensor, noise: Tensor, place: Tensor) -> None:
        """Each round takes the covariance of what the last one found in whole fields."""
        step = -(-len(clean) // min(FILLING_CASES, max(2**18 // clean.shape[1], 8)))
        clean, waves = clean[::step], self.cosines(place[::step])
        variance = clean.square().nanmean((0, 1)).nan_to_num() + 1e-10
        roughness = 1 + self.cosines.vectors.float().square().sum(1) / 10
        self.roots.copy_((variance[:, None].sqrt() / roughness).diag_embed())
        self.leftover.copy_(1e-3 * variance)
        for _ in range(2):
            amounts = self._amounts(clean, waves)
            covariance = torch.einsum("bkc,blc->ckl", amounts, amounts).double() / len(clean)
            own = covariance.diagonal(0, 1, 2) * self.cosines.count / (4 * len(clean))  # for having few cases
            self.roots.copy_(
                torch.linalg.cholesky(covariance + (own / 100 + 1e-8 * variance[:, None]).diag_embed())
            )
            self.leftover.copy_(
                (clean - waves @ amounts).square().nanmean((0, 1)).nan_to_num() + 1e-5 * variance
            )
        self.leftover.mul_(2).add_(noise.square().nanmean((0, 1)).nan_to_num())

    def forward(self, x: Tensor, place: Tensor) -> Tensor:
        waves = self.cosines(place)
        return waves @ self._amounts(x, waves)

    def _amounts(self, x: Tensor, waves: Tensor) -> Tensor:
        """(batch, cosine, channel)."""
        found = []
        for values, root, leftover in zip(x.unbind(-1), self.roots, self.leftover, strict=True):
            read = (waves @ root * ~values.isnan()[..., None]).double()
            system = read.mT @ read + leftover * torch.eye(len(root), device=x.device)
            white = torch.linalg.solve_ex(system, read.mT @ values.nan_to_num().double()[..., None]).result
            found.append(root @ white.to(x.dtype))
        return torch.cat(found, -1)
