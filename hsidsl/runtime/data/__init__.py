"""From files and built-in problems to standardised tensors, and back."""

from hsidsl.runtime.data.settings import Coupling, Field, File, Gaussian, Observe, Problem

__all__ = ["Coupling", "Field", "File", "Gaussian", "Observe", "Problem"]
