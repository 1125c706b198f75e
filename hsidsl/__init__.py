"""A language and compiler for generative bridges between functions."""

__version__ = "0.1.0"
