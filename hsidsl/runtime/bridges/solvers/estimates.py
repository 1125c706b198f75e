"""What an exponential step holds fixed: the estimates of the two ends."""

from torch import Tensor

from hsidsl.runtime.bridges.interpolant import Instant
from hsidsl.runtime.bridges.solvers.drift import Drift
from hsidsl.runtime.bridges.solvers.gaussian_part import GaussianPart


class Estimate:
    """Gives a = E[x0 | X] and m = E[x1 | X], and remembers the latest, and how they differ from those before.

    The program's `step(estimate, x, now, then, integrals, noise)` evaluates it once, at `then`.
    """

    def __init__(self, drift: Drift, at: Instant, x: Tensor) -> None:
        self._drift, self.latest = drift, drift.endpoints(at, x)
        self.change = x.new_zeros(()), x.new_zeros(())

    def __call__(self, at: Instant, x: Tensor) -> tuple[Tensor, Tensor]:
        before, self.latest = self.latest, self._drift.endpoints(at, x)
        self.change = self.latest[0] - before[0], self.latest[1] - before[1]
        return self.latest

    def hold(self, now: Instant, then: Instant, x: Tensor) -> None:
        """Before each step."""

    def end(self, now: Instant, x: Tensor) -> Tensor:
        """The draw, after the last step."""
        return self.latest[1]


class GaussianEstimate(Estimate):
    """For the ODE. Its m is the one that, held over the step, ends where the Gaussian part's flow does.

    So a step is left to correct only for what the network adds, and a few steps are enough.
    """

    def __init__(self, drift: Drift, gaussian: GaussianPart, at: Instant, x: Tensor) -> None:
        super().__init__(drift, at, x)
        self._gaussian = gaussian
        self._rest = self._rest_of(at, x, self.latest[1])

    def __call__(self, at: Instant, x: Tensor) -> tuple[Tensor, Tensor]:
        before, self._rest = self._rest, self._rest_of(at, x, self._drift.endpoints(at, x)[1])
        change = self._gaussian.uncertainty(at.sigma) * (self._rest - before)
        return self.latest[0], self.latest[1] + self._gaussian.basis.synthesise(change)

    def caught_up(self, at: Instant, x: Tensor) -> Tensor:
        """The first state, moved by what the network would have added at all higher noise."""
        return x + at.beta / 2 * self._gaussian.basis.synthesise(
            self._gaussian.uncertainty(at.sigma) * self._rest
        )

    def hold(self, now: Instant, then: Instant, x: Tensor) -> None:
        noisy, kept = self._gaussian.modes(now, self._drift.origin, x), then.sigma / now.sigma
        carried = self._gaussian.carried(noisy, self._rest, now.sigma, then.sigma)
        self.latest = self.latest[0], self._gaussian.field((carried - kept * noisy) / (1 - kept))

    def end(self, now: Instant, x: Tensor) -> Tensor:
        noisy = self._gaussian.modes(now, self._drift.origin, x)
        return self._gaussian.field(self._gaussian.carried(noisy, self._rest, now.sigma, 0.0))

    def _rest_of(self, at: Instant, x: Tensor, m: Tensor) -> Tensor:
        return self._gaussian.rest(at.sigma, self._gaussian.modes(at, self._drift.origin, x), m)
