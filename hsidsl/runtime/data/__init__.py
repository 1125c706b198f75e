"""From files and built-in problems to standardised tensors, and back."""

from hsidsl.runtime.data.dataset import Dataset, load
from hsidsl.runtime.data.drafting import Draft, draft
from hsidsl.runtime.data.inputs import Inputs, read_inputs
from hsidsl.runtime.data.pairs import Pairs
from hsidsl.runtime.data.rollout import advance, feedback
from hsidsl.runtime.data.settings import Coupling, Field, File, Gaussian, Observe, Problem
from hsidsl.runtime.data.side import Side
from hsidsl.runtime.data.writer import check_output, write_arrays

__all__ = [
    "Coupling",
    "Dataset",
    "Draft",
    "Field",
    "File",
    "Gaussian",
    "Inputs",
    "Observe",
    "Pairs",
    "Problem",
    "Side",
    "advance",
    "check_output",
    "draft",
    "feedback",
    "load",
    "read_inputs",
    "write_arrays",
]
