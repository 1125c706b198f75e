"""A test of one set of fields against another: can a forest of trees tell them apart?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid, radial_spectrum
from hsidsl.runtime.evaluation.coordinates import Coordinates
from hsidsl.runtime.evaluation.estimates import Estimate, ratio
from hsidsl.runtime.evaluation.evidence import Departure, departure

FEWEST_CASES = 8
TREES = 64
SHARES = (0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1)
# Each feature gets noise of this many standard deviations of its field, or the forest would tell draws
# apart by flaws too small to matter, such as flat stretches that are not flat to the last digit.
RESOLUTION = 0.02


def two_sample_test(fields: Tensor, truth: Tensor, grid: Grid, scalar: Sequence[bool]) -> dict[str, Any]:
    """For equally many standardised fields (case, *grid, channel) with the same gaps, in the cases' order.

    Each half of the cases is scored by a forest fitted on the other. Shuffled folds would let it recognise
    the neighbours of a time series.
    """
    from sklearn.ensemble import ExtraTreesClassifier

    if len(truth) < FEWEST_CASES:
        return {"accuracy": Estimate(), "told_apart": Departure()}
    features = _features(torch.cat([fields, truth]), grid, scalar)
    features += RESOLUTION * torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    halves, leads, wins = features.unflatten(0, (2, -1)).tensor_split(2, dim=1), [], []
    for half, other in zip(halves, halves[::-1], strict=True):
        forest = ExtraTreesClassifier(TREES, min_samples_leaf=3, max_features=0.3, random_state=0)
        forest.fit(other.flatten(0, 1).numpy(), np.repeat([0, 1], other.shape[1]))
        drawn, true = torch.from_numpy(forest.predict_proba(half.flatten(0, 1).numpy())[:, 1]).chunk(2)
        leads.append(true - drawn)
        wins.append(((true[:, None] - drawn).sign().mean(1) + 1) / 2)
    lead, won = torch.cat(leads), torch.cat(wins)
    return {
        "accuracy": ratio(won, torch.ones_like(won), share=True),
        "told_apart": departure(lead / lead.square().mean().sqrt().clamp_min(1e-12), crossed=True),
    }


def _features(x: Tensor, grid: Grid, scalar: Sequence[bool]) -> Tensor:
    """Principal components, and each field's sorted values, sorted steps and amplitude in each octave."""
    features = [Coordinates(x, scalar)(x)]
    if not all(scalar):
        x = x[..., ~torch.tensor(scalar)]
        features += [_quantiles(part) for part in (x.flatten(1, -2), *grid.steps(x)) if part.numel()]
        power = radial_spectrum(x.nan_to_num(), grid)[1]
        edges = [2**octave for octave in range((power.shape[1] - 1).bit_length())]
        for octave, shells in enumerate(power.tensor_split(edges, dim=1)):
            features.append((shells.mean(1) * 2 ** (octave * grid.ndim)).sqrt())  # by its number of modes
    return torch.cat(features, 1)


def _quantiles(x: Tensor) -> Tensor:
    """Over the points of (case, point, channel) that are not NaN, which sorting puts last."""
    ordered = torch.from_numpy(np.sort(x.mT.numpy()))
    last = ((~ordered.isnan()).sum(-1, keepdim=True) - 1).clamp_min(0)
    return ordered.gather(-1, (last * torch.tensor(SHARES)).round().long()).nan_to_num().flatten(1)
