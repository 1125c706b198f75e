"""Named arrays as fields: their layout in a file, their scales, and the instruments that read them."""

from hsidsl.runtime.fields.field_set import FieldSet
from hsidsl.runtime.fields.settings import Field, File, Observe, Problem

__all__ = ["Field", "File", "Observe", "Problem", "FieldSet"]
