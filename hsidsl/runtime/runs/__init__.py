"""A run's folder: its format, and the migrations that open every earlier one."""

from hsidsl.runtime.runs.run import Run, Trained
from hsidsl.runtime.runs.settings import probe
from hsidsl.runtime.runs.storage import Json

__all__ = ["Json", "Run", "Trained", "probe"]
