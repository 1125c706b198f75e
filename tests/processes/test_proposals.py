import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hsidsl.runtime.processes.proposals import Conditional


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 2**32))
def test_the_proposal_is_the_gaussian_conditional(outputs, size, seed):
    rng = torch.Generator().manual_seed(seed)
    sensitivity, root = (torch.randn(1, outputs, n, generator=rng).double() for n in (size, outputs))
    rest, gap = root @ root.mT + 0.1 * torch.eye(outputs), torch.randn(1, outputs, generator=rng).double()
    proposal, identity = Conditional(gap, sensitivity, rest), torch.eye(size).double()
    gain = (sensitivity.mT @ torch.linalg.inv(sensitivity @ sensitivity.mT + rest))[0]
    colours = proposal.colour(identity)
    torch.testing.assert_close(proposal.mean, gap @ gain.T)
    torch.testing.assert_close(colours.T @ colours, identity - gain @ sensitivity[0])
    torch.testing.assert_close(proposal.whiten(colours), identity)
    torch.testing.assert_close(proposal.log_volume[0], colours.logdet())
