"""The compiled step, which only a real GPU can run."""

import pytest
import torch
from devices.kinds import KINDS, WARM_STEPS, compiled, warm_learner


@pytest.mark.cuda
def test_cuda_graphs_take_the_same_steps(tmp_path):
    program = compiled(KINDS["2d"], tmp_path)
    eager, graphed = (warm_learner(program, torch.device("cuda", 0), each) for each in (False, True))
    assert graphed.compiled
    torch.testing.assert_close(*(each.step(WARM_STEPS, 0.01) for each in (graphed, eager)), rtol=0.05, atol=0)
