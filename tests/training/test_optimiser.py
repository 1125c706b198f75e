import copy

import pytest
import torch
from torch import nn

from hsidsl.runtime.training import optimiser


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e9])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(size):
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(rows, 16))[0] for rows in (16, 70))
    values = torch.cat([torch.logspace(0, -2, 14), torch.zeros(2)])
    wide = size * left * values @ right.T
    both = torch.stack([torch.randn_like(wide), wide])
    for found in (stack[1] for stack in optimiser.orthogonalise([both, both.mT])):
        levelled = left.T @ (found if len(found) == 16 else found.T) @ right
        assert (levelled - levelled.diag().diag()).abs().max() < 0.02
        assert 0.6 < levelled.diag()[:14].min() < levelled.diag().max() < 1.25
        assert levelled.diag()[14:].abs().max() < 1e-3


def test_without_matrices_the_steps_are_adams():
    torch.manual_seed(0)
    ours, x = nn.Linear(16, 16), torch.randn(8, 16)
    theirs = copy.deepcopy(ours)
    mine = optimiser.MuonAdam(ours, matrices=False)
    adam = torch.optim.Adam(theirs.parameters(), 0.01, (optimiser.MOMENTUM, optimiser.SECOND_MOMENTUM), 1e-12)
    for _ in range(5):
        adam.zero_grad()
        (ours(x).square().mean() + theirs(x).square().mean()).backward()
        mine.step(torch.tensor(0.01))
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
