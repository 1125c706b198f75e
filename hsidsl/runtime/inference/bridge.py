"""A trained bridge as its users hold it."""

from typing import Any

from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.module import BridgeModule
from hsidsl.runtime.inference.on_meshes import lone_mesh, predictor
from hsidsl.runtime.inference.prediction import DEFAULT_DRAWS, Prediction
from hsidsl.runtime.io.frames import as_table
from hsidsl.runtime.progress import stage
from hsidsl.runtime.threads import on_free_cores


class TrainedBridge(Ensembles):
    @on_free_cores()
    @stage("sampling")
    def sample(
        self,
        inputs: Any = None,
        draws: int = DEFAULT_DRAWS,
        sampler: str | None = None,
        seed: int = 0,
        rollout: int | None = None,
        given: Any = None,
    ) -> Prediction:
        """Draws for new inputs, in physical units: an array, arrays by key, a DataFrame or a file's path.

        `given` has the readings of each condition to draw given, by its name and with the case first, and
        `NAME_noise` for another noise. None stands for the spec's own value. It may be a file's path too.

        A case that the model cannot answer for is NaN, with a warning. If every case is, UserError is raised.
        """
        with as_table(inputs) as table, as_table(given) as readings:
            return predictor(self, table, draws, sampler, seed, rollout, readings).whole()

    def module(self, sampler: str | None = None, check: bool = True, mesh: Any = None) -> BridgeModule:
        """The bridge as a `torch.nn.Module` in physical units, differentiable in its inputs.

        Where each case had its own mesh, `mesh` is a file or arrays by key that hold the one to work on.
        """
        return BridgeModule(self if mesh is None else self.on(lone_mesh(self, mesh)), sampler, check)

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """E[x1 | x1 + σz = noisy] of an unconditional bridge, differentiable in `noisy`."""
        if self.source or not isinstance(self.model, ConditionalModel):
            raise UserError("this needs a conditional bridge from x0 = gaussian, with objective = target")
        guess = self.model.guess(noisy)
        return guess.mean + self.model.denoise(noisy - guess.mean, sigma, guess)[0]
