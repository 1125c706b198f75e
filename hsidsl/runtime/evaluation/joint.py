"""A test of the joint law given the input: can a classifier pick the truth out from among its draws?

Each feature treats a case's truth and draws alike, and the classifier is fitted on other cases. So for a
right model the truth's score has a flat rank, whatever the features are.
"""

from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.evaluation.coordinates import Coordinates
from hsidsl.runtime.evaluation.estimates import ratio
from hsidsl.runtime.evaluation.evidence import departure
from hsidsl.runtime.evaluation.ranks import FEWEST_FOR_COVERAGE, contrasts, rank_counts
from hsidsl.runtime.evaluation.scores import Sums
from hsidsl.runtime.subsets import spread_out

NEIGHBOURS = 8
MOST_CASES = 1024
CHANCE = 2.0  # standard errors of a feature's weight that are put down to chance


class JointTest:
    """Fitted on the coordinates of training pairs, which say where an input's answer should lie."""

    def __init__(self, source: Coordinates, target: Coordinates, inputs: Tensor, targets: Tensor) -> None:
        self.source, self.target = source, target
        self.inputs, self.targets = source(inputs), target(targets)
        self.slopes = torch.linalg.pinv(_regressors(self.inputs)) @ self.targets

    def sums(self, given: Tensor, samples: Tensor, truth: Tensor) -> Sums:
        """The truth is the first member. The references are a regression's answer, then similar cases'."""
        members = torch.cat([truth[:, None], samples[:, :FEWEST_FOR_COVERAGE]], 1)
        inputs = self.source(given)
        similar = torch.cdist(inputs, self.inputs).argsort(stable=True)[:, :NEIGHBOURS]
        return {
            "members": self.target(members.masked_fill(truth[:, None].isnan(), torch.nan)),
            "references": torch.cat([(_regressors(inputs) @ self.slopes)[:, None], self.targets[similar]], 1),
        }


def joint_test(sums: Sums) -> dict[str, Any]:
    chosen = spread_out(len(sums["members"]), MOST_CASES)
    members, references = sums["members"][chosen], sums["references"][chosen]
    halves = _features(members, references).tensor_split(2)
    scores = torch.cat([half @ _weights(other) for half, other in zip(halves, halves[::-1], strict=True)])
    ranks = rank_counts((scores[:, 1:] - scores[:, :1])[:, None], torch.ones(len(scores), 1))
    wins = ranks @ torch.linspace(0, 1, ranks.shape[1], dtype=torch.float64)
    return {
        "accuracy": ratio(wins, torch.ones_like(wins), share=True),
        "told_apart": departure(-contrasts(ranks)[0], members[:, 1:].mean(1) - members[:, 0], crossed=True),
        "miss": float((members[:, 1:] - members[:, :1]).norm(dim=-1).mean()),
    }


def _features(members: Tensor, references: Tensor) -> Tensor:
    """(case, member, feature), each standardised within its case."""
    x, count = _standardised(members), members.shape[1]
    first, second = torch.triu_indices(x.shape[-1], x.shape[-1])
    between = torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")
    # Leverage is the Mahalanobis distance under the case's own covariance, which may turn with the input.
    gram = x @ x.mT
    leverage = torch.linalg.solve(gram + torch.eye(count), gram).diagonal(dim1=1, dim2=2)
    gaps = (members[:, :, None] - references[:, None]).abs()
    gaps = torch.cat([gaps, gaps.norm(dim=-1, keepdim=True)], -1)
    features = [
        x,
        x[..., first] * x[..., second],
        torch.stack([leverage, between.sort().values[..., 1], between.mean(-1)], -1),
        gaps[:, :, 0],
        gaps[:, :, 1:].amin(2),
        gaps[:, :, 1:].mean(2),
    ]
    return _standardised(torch.cat(features, -1))


def _weights(features: Tensor) -> Tensor:
    """Nearest shrunken centroids: a few telling features are not drowned by the many others."""
    return torch.nn.functional.softshrink(features[:, 0].sum(0) / max(len(features), 1) ** 0.5, CHANCE)


def _standardised(x: Tensor) -> Tensor:
    """The floor keeps rounding from becoming a feature."""
    x = x - x.mean(1, keepdim=True)
    return x / x.square().mean(1, keepdim=True).sqrt().clamp_min(1e-4)


def _regressors(x: Tensor) -> Tensor:
    return torch.cat([torch.ones(len(x), 1), x, x.square()], 1)
