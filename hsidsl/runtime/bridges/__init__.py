"""Stochastic interpolants in Hilbert space: their objectives, models and solvers."""

from hsidsl.runtime.bridges.interpolant import Bridge, Interpolant, Sampler
from hsidsl.runtime.bridges.time_change import TimeChange

__all__ = ["Bridge", "Interpolant", "Sampler", "TimeChange"]
