"""All that a program says about its bridges, and the models and stored settings that follow from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from torch import nn

from hsidsl.runtime import networks
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.crossing import OnOwnSpace, denoised_on
from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.format_2 import Format2Conditional, Format2Marginal
from hsidsl.runtime.bridges.interpolant import Bridge
from hsidsl.runtime.bridges.marginal import MarginalModel
from hsidsl.runtime.bridges.objective import Objective
from hsidsl.runtime.bridges.published import PublishedModel
from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.data import Coupling
from hsidsl.runtime.domains import Covariance, Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import FieldSet, Observe
from hsidsl.runtime.networks import Network
from hsidsl.runtime.runs import Json, probe
from hsidsl.runtime.training import Training

FEWEST_POINTS = 8  # for a grid's structure to help


@dataclass(frozen=True, kw_only=True)
class Setup:
    grid: Grid
    coupling: Coupling
    covariance: Covariance
    bridges: Mapping[str, Bridge]  # the default first
    space: Literal["product", "shared"] = "product"
    network: Network = field(default_factory=Network)
    training: Training = field(default_factory=Training)
    spec_folder: Path | None = None  # where a user's own network is looked for

    def on(self, grid: Grid) -> Self:
        """A spec only declares a domain. Its points come with the data, or with a run."""
        return replace(self, grid=grid)

    def task_of(self, name: str) -> str:
        """The bridge whose weights this one uses: marginal bridges share the first one's."""
        if self.bridges[name].type != "marginal":
            return name
        return next(other for other, bridge in self.bridges.items() if bridge.type == "marginal")

    def state_space(self, name: str, sides: Mapping[str, FieldSet]) -> StateSpace:
        bridge, noise_source = self.bridges[name], "x0" not in sides
        if noise_source and any(other.given == "x1" for other in self.bridges.values()):
            raise UserError("with x0 = gaussian there is nothing to infer from x1: use `given = x0`")
        source, target = sides.get(bridge.given), sides[bridge.wanted]
        shared, marginal = self.space == "shared" or noise_source, bridge.type == "marginal"
        if source and shared and source.channels != target.channels:
            raise UserError(
                f"H = L2(D) needs as many channels in x0 as in x1, but the data have {sides['x0'].channels} "
                f"and {sides['x1'].channels}. Use H = L2(D) × L2(D)."
            )
        if marginal and source and (source.sparse or target.sparse):
            raise UserError("a marginal bridge ignores which readings it was given: use type = conditional")
        marginal |= noise_source and self.training.objective != "target"  # pure noise is nothing to be given
        informative = not noise_source and self.coupling.pairing != "independent"
        return StateSpace(self.grid, source, target, shared, marginal, informative)

    def model(self, name: str, space: StateSpace, design: Design) -> Objective:
        def build(
            inputs: int, outputs: int, *, timed: bool = True, narrow: bool = False, patch: int | None = None
        ) -> nn.Module:
            width, depth = self.network.width or design.width, self.network.depth or design.depth
            width = max(width // 2, 1) if width and narrow else width
            if design.perceptron and not timed:  # a larger μ learns noisy targets by heart, and misleads D
                width, depth = max((width or 0) // 2, 1), max((depth or 0) // 2, 1)
            usual, at = self.network.type == "spectral", denoised_on(space) if timed else None
            regular = (at.own if at else self.grid).regular
            kind = (
                "vectors" if design.perceptron else "points" if usual and not regular else self.network.type
            )
            settings = replace(
                self.network, type=kind, width=width, depth=depth, patch=patch, widest=design.widest
            )
            if at and usual and not design.perceptron:
                if at.own.size < FEWEST_POINTS:
                    settings = replace(settings, type="vectors", width=4 * (width or 16), depth=depth or 3)
                return OnOwnSpace(networks.build(settings, at.own, inputs, outputs, timed), at)
            return networks.build(settings, self.grid, inputs, outputs, timed, self.spec_folder)

        bridge, migrated = self.bridges[name], design.format_2_denoiser
        if not self.grid.placed:
            self._refuse_what_needs_one_mesh(space)
        if self.training.objective == "velocity_denoiser":
            return PublishedModel(space, bridge, build)
        if space.marginal:
            return (Format2Marginal if migrated else MarginalModel)(space, bridge, build)
        return (Format2Conditional if migrated else ConditionalModel)(space, bridge, build, design)

    def _refuse_what_needs_one_mesh(self, space: StateSpace) -> None:
        faults = {
            "a marginal bridge would forget it. Use type = conditional": space.marginal,
            "the published networks are not told of it. Leave `objective` out": self.training.objective
            != "target",
            "`mlp` needs the same points in every case. Leave `type` out": self.network.type == "mlp",
        }
        for fault in filter(faults.get, faults):
            raise UserError(f"each case has its own mesh, and {fault}")

    def settings(self, name: str) -> Json:
        """What the weights depend on, beside the data. Under `target`, only a marginal's schedule is."""
        bridge, training, source = self.bridges[name], self.training, self.coupling.x0
        noise = self.grid.fingerprint(self.covariance)
        settings: Json = {
            "space": self.grid.settings() | {"H": self.space},
            "coupling": {
                side: [asdict(replace(f, data=None)) for f in fields]
                for side, fields in self.coupling.fields.items()
            },
            "observe": asdict(replace(source, of=())) if isinstance(source, Observe) else None,
            "pairing": self.coupling.pairing,
            "lag": self.coupling.lag,
            # Two axes that swap their lengths may leave the eigenvalues as they were.
            "covariance": [float((noise**power).sum()) for power in (1, 2, 3)]
            + [length for term in (self.covariance, *self.covariance.terms) for length in term.lengths],
            "bridge": {"given": bridge.given, "type": bridge.type},
            "network": asdict(self.network),
            "objective": training.objective,
            "loss": bridge.loss_version,
        }
        if bridge.type == "marginal" or training.objective != "target":
            settings["schedule"] = probe(bridge.interpolant.differentiated().table)
        if training.objective != "target":
            settings["weights"] = [w and probe(w) for w in (training.weight, training.denoiser_weight)]
        return settings
