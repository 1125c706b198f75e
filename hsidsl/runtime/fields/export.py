"""Results in the form that the user's file had."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.fields.channels import Channel
from hsidsl.runtime.fields.layout import Layout


def export(
    physical: Tensor, layouts: Sequence[Layout], channels: Sequence[Channel], spread: bool = False
) -> np.ndarray:
    return exported(physical.cpu(), layouts, channels, spread).numpy()


def exported(
    physical: Tensor, layouts: Sequence[Layout], channels: Sequence[Channel], spread: bool = False
) -> Tensor:
    """Values, or standard deviations if `spread`: complex if they were, and in float32 if that holds them."""
    narrow = all(abs(c.transform.mean) < 1e3 * c.unit and 1e-30 < c.unit < 1e30 for c in channels)
    values = physical.to(torch.float32 if narrow else torch.float64)
    if not layouts[0].stored:  # no space
        values = values.squeeze(-2)
    parts, reals = [], iter(values.unbind(-1))
    join = torch.hypot if spread else torch.complex
    for layout in layouts:
        for _ in range(layout.channels):
            parts.append(join(next(reals), next(reals)) if layout.complex else next(reals))
    return torch.stack(parts, -1) if len(parts) > 1 else parts[0].contiguous()
