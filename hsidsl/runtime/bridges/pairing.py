"""Which target goes with which source in a batch."""

import torch
from torch import Tensor

from hsidsl.runtime.domains import weighed
from hsidsl.runtime.errors import UserError


def transport(sources: Tensor, targets: Tensor, shares: Tensor | None = None) -> Tensor:
    """The targets, reordered so that the total squared distance in H to the sources is least."""
    import ot

    if sources.shape != targets.shape:
        raise UserError("optimal transport compares x0 with x1, so they need the same number of channels")
    x0, x1 = (weighed(x.nan_to_num(), shares, 0.5).flatten(1).double() for x in (sources, targets))
    costs = torch.cdist(x0, x1).square()
    # Between equal numbers of equal masses, the plan is a permutation.
    plan = ot.emd([], [], costs.cpu().numpy(), numItermax=10**8)
    return targets[torch.from_numpy(plan.argmax(1))]
