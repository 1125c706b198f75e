"""`hsidsl init`: a first spec for a data file."""

from hsidsl.runtime.drafting.spec import draft

__all__ = ["draft"]
