"""All that was measured of one bridge."""

from dataclasses import dataclass, field

from hsidsl.runtime.evaluation.cases import Cases
from hsidsl.runtime.evaluation.trial import Drawn, Metrics


@dataclass
class Findings:
    name: str
    cases: Cases
    paired: bool  # whether each case has a right answer, or only the set has a law
    mean: Metrics | None = None
    baselines: dict[str, Metrics] = field(default_factory=dict)
    drawn: dict[str, Drawn] = field(default_factory=dict)  # by sampler, the main one first
    rollout: Metrics | None = None
    theory: Metrics | None = None
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def samplers(self) -> dict[str, Metrics]:
        return {name: drawn.metrics for name, drawn in self.drawn.items()}

    @property
    def metrics(self) -> Metrics:
        return {
            "given": self.cases.sides[0],
            "grid": self.cases.grid.shape,
            "mean": self.mean,
            "samplers": self.samplers,
            "baselines": self.baselines,
            "rollout": self.rollout,
            "theory": self.theory,
        }

    @property
    def predictions(self) -> dict[str, Metrics]:
        """Everything that has errors or distances, under the label of its row."""
        rows = {"mean": self.mean} if self.mean else {}
        rows |= {f"one draw, {name}": metrics for name, metrics in self.samplers.items()}
        return rows | {name.replace("_", " "): metrics for name, metrics in self.baselines.items()}
