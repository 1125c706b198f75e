"""Scores a trained run on its test data, and writes the report."""

from hsidsl.runtime.evaluation.bridges import evaluate_bridges
from hsidsl.runtime.evaluation.options import add_options
from hsidsl.runtime.evaluation.page import write_report
from hsidsl.runtime.evaluation.plots import literal, panels
from hsidsl.runtime.evaluation.report import Picture, Report, Section, Table

__all__ = [
    "Picture",
    "Report",
    "Section",
    "Table",
    "add_options",
    "evaluate_bridges",
    "literal",
    "panels",
    "write_report",
]
