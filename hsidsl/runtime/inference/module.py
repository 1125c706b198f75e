"""A trained bridge as a `torch.nn.Module` in physical units, differentiable in its inputs."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.simulation import Ensemble
from hsidsl.runtime.data.held_inputs import HeldInputs, example_inputs, standardised
from hsidsl.runtime.data.named_outputs import key_of
from hsidsl.runtime.errors import UserError, whole_number
from hsidsl.runtime.fields.export import exported
from hsidsl.runtime.fields.spaces import as_returned
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.given_noise import GivenNoise, NoiseLayout
from hsidsl.runtime.inference.quantities import Quantity, member_ends
from hsidsl.runtime.inference.verdicts import covering, stepped_keys, verdicts_in_graph, verdicts_on
from hsidsl.runtime.tracing import differentiating, every_branch, is_tracing

Inputs = Tensor | Mapping[str, Tensor] | None
Results = dict[str, Tensor]


class BridgeModule(nn.Module):
    """`module(inputs)` is the mean, and `module(inputs, noise)` the draws, as `.sample` gives them.

    The bridge's weights are not its parameters, so no optimiser, `.train()` or `.to()` can change them.
    """

    def __init__(self, bridge: Ensembles, sampler: str | None = None, check: bool = True) -> None:
        """With `check`, an input that `.sample` would refuse raises UserError."""
        super().__init__()
        if not bridge.grid.placed:
            raise UserError(
                "a module works on one mesh, but each of this bridge's cases has its own. Name a file that "
                "holds it: mesh='FILE'"
            )
        self.bridge, self.sampler, self.check = bridge, sampler, check
        bridge.model.requires_grad_(False)
        self._layout, spaces = NoiseLayout(), (returned := as_returned(bridge.target)).spaces
        self.apart = spaces.apart
        self._parts = [(part, part.side(returned)) for part in spaces.outputs] if spaces else []
        with torch.no_grad(), every_branch():
            found = self._ensemble(
                self._given(self.example(), torch.empty(1)), 1, self._layout, torch.zeros(1)
            )
        self.has_mean, self.noise_size = found.mean is not None, sum(self._layout.sizes)

    def example(self) -> dict[str, Tensor] | None:
        """One made-up case, which shows each input's key and shape."""
        return example_inputs(self.bridge.source) if self.bridge.source else None

    def noise(self, cases: int, draws: int, seed: int = 0) -> Tensor:
        """The standard normal numbers (case, draw, noise_size) that `.sample` uses with this seed."""
        sizes = whole_number("cases", cases, 1), whole_number("draws", draws, 1)
        return self._layout.numbers(self.bridge.simulator, whole_number("seed", seed), *sizes)

    def forward(self, inputs: Inputs = None, noise: Tensor | None = None) -> Any:
        """A tensor, or one for each field if named spaces hold them apart."""
        if noise is None and not self.has_mean:
            raise UserError("only this bridge's draws can tell its mean: pass `noise`, and average them")
        found, kind = self._results(inputs, noise, {}), "mean" if noise is None else "samples"
        return {part.label: found[key_of(part, kind)] for part in self.apart} or found[kind]

    def results(self, inputs: Inputs = None, noise: Tensor | None = None) -> dict[str, Tensor]:
        """`mean` if it needs no draws; and with noise, `samples` and each of the spec's quantities."""
        return self._results(inputs, noise, self.bridge.questions.quantities)

    def recorded_verdicts(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """For an export: which cases are refused, and the size of each one's disturbance."""
        return verdicts_in_graph(self.bridge, self._given(inputs, torch.empty(1)))

    def recorded_results(self, inputs: Inputs, noise: Tensor | None, disturbed: Tensor | None) -> Results:
        return self._results(inputs, noise, self.bridge.questions.quantities, disturbed)

    def _results(
        self,
        inputs: Inputs,
        noise: Tensor | None,
        wanted: Mapping[str, Quantity],
        disturbed: Tensor | None = None,
    ) -> Results:
        bridge = self.bridge
        if noise is not None and not (
            isinstance(noise, Tensor) and noise.ndim and (is_tracing() or noise.isfinite().all())
        ):
            raise UserError(
                "the noise must be a tensor of finite numbers, as `module.noise(cases, draws)` is"
            )
        given = self._given(inputs, torch.empty(1) if noise is None else noise)
        draws = 0 if noise is None else _draws_in(noise, len(given), self.noise_size)
        seed = 0 if noise is None else GivenNoise(self._layout, noise.to(bridge.device, torch.float32))
        disturbed = self._judged(given) if disturbed is None else disturbed
        with differentiating():
            found = self._ensemble(given, draws, seed, disturbed)
            results = {
                key: values
                for kind, x in (("mean", found.mean), ("samples", found.samples if draws else None))
                if x is not None
                for key, values in self._exported(kind, x)
            }
            ends = member_ends(bridge.simulator, given[:, None], found.samples) if draws and wanted else {}
            return results | {name: quantity.of(ends) for name, quantity in wanted.items() if ends}

    def _exported(self, kind: str, x: Tensor) -> Iterator[tuple[str, Tensor]]:
        target = self.bridge.target
        physical = self.bridge.invariants.exact(target.physical(target.spaces.evened(x)), self.bridge.grid)
        if not self._parts:
            yield kind, exported(physical, target.layouts, target.scales)
        for part, side in self._parts:
            own = part.placement.picked(physical[..., part.physical])
            yield key_of(part, kind), exported(own, side.layouts, side.scales)

    def _given(self, inputs: Inputs, noise: Tensor) -> Tensor:
        source, device = self.bridge.source, self.bridge.device
        if source:
            return standardised(inputs, source).to(device)
        if inputs is not None:
            raise UserError("this bridge starts from noise, so it takes no input: pass `noise=` alone")
        return noise.new_empty(len(noise), *self.bridge.grid.shape, 0, dtype=torch.float32, device=device)

    def _judged(self, given: Tensor) -> Tensor | None:
        """The size of each disturbance that a case's spread is to cover, if there is any."""
        if not (self.check and self.bridge.source):
            return None
        with torch.no_grad():
            verdicts = verdicts_on(self.bridge, HeldInputs.judged(given.detach().cpu(), self.bridge.source))
        if verdicts.refused:
            raise UserError(next(iter(verdicts.refused.values())))
        sizes = [verdicts.disturbed.get(case, 0.0) for case in range(len(given))]
        return torch.tensor(sizes) if any(sizes) else None

    def _ensemble(self, given: Tensor, draws: int, seed: int, disturbed: Tensor | None) -> Ensemble:
        bridge = self.bridge
        found = bridge.ensemble(given, bridge.grid, draws, self.sampler, seed)
        if draws and disturbed is not None and stepped_keys(bridge):
            return covering(bridge, found, bridge.grid, disturbed, seed, range(len(given)))
        return found


def _draws_in(noise: Tensor, cases: int, size: int) -> int:
    if noise.ndim != 3 or noise.shape[::2] != (cases, size) or not noise.shape[1]:
        raise UserError(
            f"the noise has the shape {tuple(noise.shape)}, and must have (case, draw, noise_size) = "
            f"({cases}, draws, {size}), as `module.noise({cases}, draws)` has"
        )
    return noise.shape[1]
