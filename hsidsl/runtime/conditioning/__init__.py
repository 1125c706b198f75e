"""Conditioning a given diffusion on an observation of its end, by Malliavin calculus."""

from hsidsl.runtime.conditioning.chain import Process
from hsidsl.runtime.conditioning.fields import FieldProcess, coordinates, distances, laplacian, on_grid
from hsidsl.runtime.conditioning.frozen import FrozenBridge
from hsidsl.runtime.conditioning.program import ProcessProgram
from hsidsl.runtime.conditioning.sampler import Condition
from hsidsl.runtime.conditioning.score import Score, TrainedScore
from hsidsl.runtime.conditioning.task import Perceptron
from hsidsl.runtime.conditioning.trained import Sample, TrainedCondition

__all__ = [
    "Condition",
    "FieldProcess",
    "FrozenBridge",
    "Perceptron",
    "Process",
    "ProcessProgram",
    "Sample",
    "Score",
    "TrainedCondition",
    "TrainedScore",
    "coordinates",
    "distances",
    "laplacian",
    "on_grid",
]
