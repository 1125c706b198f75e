"""Linear maps that commute with a turn about the poles: a matrix over the latitudes for each zonal wave.

A matrix for every wave would take the cube of the grid's side in memory. So on a fine grid the short waves,
which differ little from their neighbours, share one among a few.
"""

import torch
from torch import Tensor, nn

EXACT_VALUES = 2**23  # in the matrices of the waves that have their own
FEWEST_EXACT = 16


def groups(latitudes: int, orders: Tensor) -> Tensor:
    """The number of the matrix for each of these zonal wave numbers. Groups double in size every octave."""
    exact = 2 * (max(EXACT_VALUES // latitudes**2, FEWEST_EXACT) // 2)
    octave = (2 * orders / exact).clamp_min(1).log2().floor().long()
    return octave * (exact // 2) + (orders >> octave)


class Zonal(nn.Module):
    """On (batch, latitude, zonal wave, channel)."""

    matrices: Tensor  # (group, new, old)
    members: Tensor
    places: Tensor

    def __init__(self, matrices: Tensor, chosen: Tensor) -> None:
        """`chosen` has each wave's matrix. Groups of like size are padded to make one product."""
        super().__init__()
        rooms = 2 ** chosen.bincount().double().log2().ceil().long().cummax(0).values
        self.runs = list(
            zip(*(x.tolist() for x in rooms.unique_consecutive(return_counts=True)), strict=True)
        )
        earlier = (chosen[:, None] == chosen).tril(-1).sum(1)
        places = (rooms.cumsum(0) - rooms)[chosen] + earlier
        members = places.new_zeros(int(rooms.sum())).index_copy(0, places, torch.arange(len(chosen)))
        for name, x in {"matrices": matrices, "members": members, "places": places}.items():
            self.register_buffer(name, x, persistent=False)

    def forward(self, x: Tensor, transposed: bool = False) -> Tensor:
        matrices = self.matrices.to(x.dtype).split([count for _, count in self.runs])
        rows = x.permute(2, 0, 3, 1).index_select(0, self.members)
        parts = rows.split([room * count for room, count in self.runs])
        products = [
            (part.reshape(len(own), -1, x.shape[1]) @ (own if transposed else own.mT)).view(
                *part.shape[:3], -1
            )
            for part, own in zip(parts, matrices, strict=True)
        ]
        return torch.cat(products).index_select(0, self.places).permute(1, 3, 0, 2)
