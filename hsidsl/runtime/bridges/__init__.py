"""Stochastic interpolants in Hilbert space: their models, solvers and ensembles."""

from hsidsl.runtime.bridges.interpolant import Bridge, Interpolant, Sampler
from hsidsl.runtime.bridges.prediction import Prediction
from hsidsl.runtime.bridges.program import BridgeProgram
from hsidsl.runtime.bridges.time_change import TimeChange
from hsidsl.runtime.bridges.trained import Ensemble, TrainedBridge

__all__ = [
    "Bridge",
    "BridgeProgram",
    "Ensemble",
    "Interpolant",
    "Prediction",
    "Sampler",
    "TimeChange",
    "TrainedBridge",
]
