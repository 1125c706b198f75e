"""A syntax tree to one typed program: pydantic schemas holding SymPy expressions."""

from hsidsl.model.bridge import Bridge, Sampler, Schedule
from hsidsl.model.condition import Condition, Score
from hsidsl.model.coupling import Coupling, Field, File, Observe, Problem
from hsidsl.model.covariance import Covariance
from hsidsl.model.formula import Formula, Obligation, k, r, t
from hsidsl.model.kinds import KINDS
from hsidsl.model.learning import Network, Training
from hsidsl.model.process import Process
from hsidsl.model.program import Program
from hsidsl.model.questions import FieldCondition, Quantity
from hsidsl.model.resolve import resolve
from hsidsl.model.schema import Block
from hsidsl.model.space import Axis, Space

__all__ = [
    "KINDS",
    "Axis",
    "Block",
    "Bridge",
    "Condition",
    "Coupling",
    "Covariance",
    "Field",
    "FieldCondition",
    "File",
    "Formula",
    "Network",
    "Obligation",
    "Observe",
    "Problem",
    "Process",
    "Program",
    "Quantity",
    "Sampler",
    "Schedule",
    "Score",
    "Space",
    "Training",
    "k",
    "r",
    "resolve",
    "t",
]
