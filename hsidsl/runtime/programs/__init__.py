"""What a generated model.py fills in, and the commands of its three scripts."""

from hsidsl.runtime.programs.bridges import BridgeProgram
from hsidsl.runtime.programs.processes import ProcessProgram

__all__ = ["BridgeProgram", "ProcessProgram"]
