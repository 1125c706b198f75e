"""Scores as tables, pictures and one page."""

from hsidsl.runtime.report.document import Picture, Report, Section, Table
from hsidsl.runtime.report.page import write_report

__all__ = ["Picture", "Report", "Section", "Table", "write_report"]
