import json
import re
from html.parser import HTMLParser

import pytest

from hsidsl.runtime.report import Picture, Report, Section, Table, write_report
from hsidsl.runtime.report.document import spelled
from hsidsl.runtime.report.plots import literal, panels

MARKUP = '"><b>$\\bad{$ & γ'


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text, self.links = set(), [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    figure, axes = panels(1, 1)
    axes[0, 0].set_title(literal(MARKUP))
    table = Table([MARKUP], [[MARKUP]], MARKUP)
    report = Report(
        MARKUP,
        {"error": [0.5, float("nan"), float("inf")]},
        table,
        [Section(MARKUP, [MARKUP, Picture(figure, MARKUP)])],
        warnings=[MARKUP],
        seeds={"training": 1234567},
        digest="c0ffee",
    )
    manifest = {
        "version": "0.1.0",
        "verdicts": [{"rule": "trace_class", "subject": MARKUP, "verdict": "refuted"}],
        "waivers": [{"rule": "trace_class", "subject": "covariance"}],
    }
    write_report(report, folder, {MARKUP: [{"step": 1, "loss": 2.0}, {"step": 2, "validation": 1}]}, manifest)
    return folder


def test_a_users_text_stays_text(folder):
    page = Parsed((folder / "report.html").read_text(encoding="utf-8"))
    assert "b" not in page.tags
    assert page.text.count(MARKUP) == 11


def test_the_page_needs_no_other_file_and_states_its_origin(folder):
    page = Parsed((folder / "report.html").read_text(encoding="utf-8"))
    assert all(re.match("#|data:image/png", link) for link in page.links)
    assert sum(link.startswith("data:") for link in page.links) == 2
    assert {"c0ffee", "1234567", "refuted", "waived rule"} <= set(page.text)
    assert (folder / "report.png").read_bytes().startswith(b"\x89PNG")


def test_metrics_are_strict_json(folder):
    assert json.loads((folder / "metrics.json").read_text(encoding="utf-8"))["error"] == [0.5, None, None]


@pytest.mark.parametrize(
    ("cell", "text"),
    [(1.0, "1.00"), (123.4, "123"), (999.7, "1,000"), (1.234e-5, "1.23e-05"), (4000, "4,000"), (None, "–")],
)
def test_figures_have_three_digits(cell, text):
    assert spelled(cell) == text
