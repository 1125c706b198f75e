"""Couplings: from fields to the standardised pairs of training, validation and test."""

from hsidsl.runtime.data.coupling import Coupling, Gaussian
from hsidsl.runtime.data.dataset import Dataset, load, load_as_trained
from hsidsl.runtime.data.inputs import Inputs, read_inputs
from hsidsl.runtime.data.pairs import Pairs

__all__ = ["Coupling", "Dataset", "Gaussian", "Inputs", "Pairs", "load", "load_as_trained", "read_inputs"]
