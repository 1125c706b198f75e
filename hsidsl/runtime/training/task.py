"""What the trainer is told: the settings of a spec's `training` block, and one thing to train."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.runs import Json
from hsidsl.runtime.training.order import Order


@dataclass(frozen=True)
class Training:
    """None takes the task's default. Given both `steps` and `minutes`, whichever ends first ends the run."""

    steps: int | None = None
    minutes: float | None = None
    batch: int | None = None  # over all ranks
    rate: float | None = None
    warmup: int | None = None  # in steps
    ema_half_life: float | None = None  # in steps
    seed: int = 0
    # The trainer does not read these three; a task that does puts them in its settings.
    objective: str = "target"
    weight: Callable[[Tensor], Tensor] | None = None
    denoiser_weight: Callable[[Tensor], Tensor] | None = None


class Task(ABC):
    """One trained thing: a bridge or a condition. Every method is called on every rank.

    The model maps a batch to (loss, statistics by name). Both are means over the rows, so that ranks can be
    averaged, and on a GPU every step uses the same parameters. DDP wraps this call and torch.compile
    compiles it. A statistic named "loss" is logged in place of the loss itself.

    On a GPU, `complete`, the model and `update` are replayed as one graph, so whatever changes from step to
    step must reach them through `batch` or in tensors that are changed in place.
    """

    name: str
    settings: Json
    """All that the weights depend on, known without the data. A change is refused, and named by its key."""
    defaults: Training
    """Gives `batch`, `rate`, and `steps` or `minutes` or both."""
    digest: str = ""
    """Identifies the training data."""
    choices: Json = {}
    """Sizes chosen to suit the device or the data. A resumed run puts back its own before `build`."""
    matrices: bool = True
    """False trains with Adam alone."""
    weight_decay: float = 0.05
    """Of the matrices, in each step, as a share of the rate."""
    tie: float = 0.0
    """A validation score within this share of the lowest counts as equal, and the later weights win."""
    compiles: bool = True
    """False where torch.compile would have to compile again for every batch."""
    half_life_share: float = 0.01
    """The moving average's default half-life, as a share of the steps taken so far."""
    validation_cost: float = 10
    """About how many steps `validate` costs. It spaces validations when `steps` is set and no clock may."""

    @abstractmethod
    def build(self) -> nn.Module:
        """A new model. It is called under the seed, and the trainer moves it to the device."""

    @abstractmethod
    def batch(self, model: Any, step: int, draws: Draws, order: Order) -> tuple[Any, ...]:
        """This rank's rows (`draws.rows`) of the `draws.count` in the step's batch, picked by the host."""

    def complete(self, model: Any, batch: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        """The model's arguments: the batch, with whatever the device can draw for it by itself."""
        return batch

    @abstractmethod
    def validate(self, model: Any) -> float:
        """Score the averaged model, in eval mode and without gradients. The lowest score is kept."""

    def update(self, model: Any, statistics: dict[str, Tensor]) -> None:  # noqa: B027
        """Follow a step's statistics, averaged over ranks. The model's buffers may be changed in place."""

    def finish(self, model: Any, rows: int) -> Json:
        """Facts to store beside the best weights, after training on `rows` rows. It may change buffers."""
        return {}

    def keep_inputs(self, folder: Path) -> None:  # noqa: B027
        """Copy into the task's folder whatever else loading it needs. Called on the first rank alone."""

    def state(self) -> dict[str, Tensor]:
        """Whatever else an exact resume needs. It must be the same on every rank."""
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:  # noqa: B027
        """Take back what `state` gave, on the training device."""
