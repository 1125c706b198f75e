"""On a GPU, every step of a training round's paths as one graph. They are most of training's launches."""

from dataclasses import replace

import torch
from torch import Tensor

from hsidsl.runtime.processes.atlas import Atlas
from hsidsl.runtime.processes.features import Features
from hsidsl.runtime.processes.guide import Guide
from hsidsl.runtime.processes.proposals import Conditional, Dense, Isotropic
from hsidsl.runtime.processes.route_guide import RouteGuide
from hsidsl.runtime.processes.sampler import Paths, Sampler
from hsidsl.runtime.processes.twisting import Twist
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.replay import Replay, see_into

see_into(Sampler, Features, RouteGuide, Twist, Atlas)  # which each round makes afresh
see_into(Paths, Isotropic, Dense, Conditional)  # which it gets back


class RecordedWalks:
    def __init__(self, name: str, device: torch.device) -> None:
        self.draws = Draws([(name,)], 0, device)
        self.replay = Replay(f"simulating `{name}`", device, self.draws.generators)

    @torch.no_grad()
    def walk(
        self, sampler: Sampler, guide: Guide, y: Tensor, draws: Draws, noises: Tensor, unaided: float
    ) -> Paths:
        """What `sampler.walk` gives, for new `draws` and a chance below 1."""
        own, own.count = self.draws, draws.count
        own.generators[0].manual_seed(draws.generators[0].initial_seed())
        # The chance falls from round to round, so the graph is told only who is aided, and that some are not.
        aided = own.uniform() >= unaided if unaided else None
        paths = self.replay(Sampler.walk, sampler, guide, y, own, noises, unaided and 0.5, aided)
        return replace(paths, unaided=unaided)
