"""Draws given new readings, with no training. docs/readings.md has the method."""
