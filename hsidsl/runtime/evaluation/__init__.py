"""Scores a trained run on its test data, and writes the report."""

from hsidsl.runtime.evaluation.page import write_report
from hsidsl.runtime.evaluation.plots import literal, panels
from hsidsl.runtime.evaluation.report import Picture, Report, Section, Table

__all__ = ["Picture", "Report", "Section", "Table", "literal", "panels", "write_report"]
