"""A language and compiler for generative bridges between functions."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    """`hsidsl.load` is found on first use, since the compiler and the runtime must not load each other."""
    if name != "load":
        raise AttributeError(f"module 'hsidsl' has no attribute {name!r}")
    return import_module("hsidsl.api").load
