"""Conditioning a given diffusion on readings of its path or on an event, by Malliavin calculus."""

from hsidsl.runtime.processes.chain import Chain, Increment, Process
from hsidsl.runtime.processes.condition import Condition, Score, Times, Weight
from hsidsl.runtime.processes.factor import Factor
from hsidsl.runtime.processes.fields import FieldProcess, coordinates, distances, laplacian, on_grid
from hsidsl.runtime.processes.frozen import FrozenBridge
from hsidsl.runtime.processes.pool import Perceptron
from hsidsl.runtime.processes.sphere import transport

__all__ = [
    "Chain",
    "Condition",
    "Factor",
    "FieldProcess",
    "FrozenBridge",
    "Increment",
    "Perceptron",
    "Process",
    "Score",
    "Times",
    "Weight",
    "coordinates",
    "distances",
    "laplacian",
    "on_grid",
    "transport",
]
