"""What sample.py, evaluate.py and `hsidsl.load` ask of anything trained."""

from typing import Any, Protocol


class Posterior(Protocol):
    """A bridge or a condition. Its first argument is what is given, and results are in physical units."""

    @property
    def name(self) -> str: ...

    def sample(self, given: Any = None, /, draws: int = ..., *, seed: int = 0) -> Any:
        """The same seed gives the same draws. Raises UserError rather than return untrustworthy ones."""
