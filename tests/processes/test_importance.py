import math

import pytest
import torch

from hsidsl.runtime.processes.importance import Quality, effective_share, tempered


def test_tempering_stops_at_the_share_asked_for_and_ignores_lost_paths():
    log_weights = 30 * torch.randn(1, 500, generator=torch.Generator().manual_seed(0)).double()
    log_weights[0, :50] = -math.inf
    weights = tempered(log_weights, 0.3)
    assert effective_share(weights[:, 50:]) == pytest.approx(0.3, abs=0.01) and not weights[0, :50].any()
    assert Quality.of(log_weights[0, :50]) == Quality(0, -math.inf, math.inf, 1)
