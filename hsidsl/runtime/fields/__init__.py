"""Named arrays as fields: their layout in a file, their scales, and the instruments that read them."""

from hsidsl.runtime.fields.settings import Field, File, Observe, Problem
from hsidsl.runtime.fields.side import Side

__all__ = ["Field", "File", "Observe", "Problem", "Side"]
