"""Conditioning a given diffusion on an observation of its end, by Malliavin calculus."""

from hsidsl.runtime.processes.chain import Process
from hsidsl.runtime.processes.fields import FieldProcess, coordinates, distances, laplacian, on_grid
from hsidsl.runtime.processes.frozen import FrozenBridge
from hsidsl.runtime.processes.sampler import Condition
from hsidsl.runtime.processes.score import Score
from hsidsl.runtime.processes.task import Perceptron

__all__ = [
    "Condition",
    "FieldProcess",
    "FrozenBridge",
    "Perceptron",
    "Process",
    "Score",
    "coordinates",
    "distances",
    "laplacian",
    "on_grid",
]
