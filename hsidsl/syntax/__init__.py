"""Text to a tree with spans."""

from hsidsl.syntax.parser import parse, parse_setting, read_source

__all__ = ["parse", "parse_setting", "read_source"]
