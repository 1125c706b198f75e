"""Writes a report into a run: metrics.json, one self-contained report.html, and its main picture."""

import base64
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

from hsidsl.runtime.files import write_atomically
from hsidsl.runtime.report.document import Picture, Report, Section, Table, spelled
from hsidsl.runtime.report.plots import History, learning_curves, png
from hsidsl.runtime.runs import Trained

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d5d9e0 }
nav a { margin-right: 1rem; color: #1f5fa8; display: inline-block }
figure { margin: 1.2rem 0; overflow-x: auto }
figcaption { color: #566070; font-size: 13px; margin-top: .4rem; max-width: 60rem }
img { max-width: 100%; height: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: left; border-bottom: 1px solid #e6e8ec }
th { border-bottom-color: #1c2330; vertical-align: bottom }
.warning { background: #fff4dc; border-left: 4px solid #d08a00; padding: .5rem .8rem }
"""
# Even a fault in the escaping could then neither run a script nor reach the network.
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(report: Report, folder: Path, history: History, manifest: Mapping[str, Any]) -> Path:
    """Writes the three files and returns the page's path.

    `history` has each trained thing's records, with a `step` and a `loss` or `validation`.
    `manifest` is the compiler's, and is empty for a hand-written model.
    """
    seeds = {f"training {name}": trained.training["seed"] for name, trained in report.trained.items()}
    report = replace(report, seeds=report.seeds | seeds)
    record = {**report.metrics, "warnings": report.warnings, "seeds": report.seeds, "data": report.digest}
    text = json.dumps(_finite(record), indent=2, ensure_ascii=False)
    write_atomically(folder / "metrics.json", text + "\n")

    training = _training(history, report.trained)
    sections = [*report.sections, *training, _checker(manifest), _provenance(report, manifest)]
    pictures = [block for section in sections for block in section.blocks if isinstance(block, Picture)]
    images = {picture: png(picture.figure) for picture in pictures}
    if pictures:
        write_atomically(folder / "report.png", images[pictures[0]])
    page = folder / "report.html"
    write_atomically(page, _page(report, sections, images))
    return page


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so a figure that does not exist is null."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _training(history: History, trained: Mapping[str, Trained]) -> list[Section]:
    blocks: list[Picture | Table] = []
    if history := {name: records for name, records in history.items() if records}:
        caption = "The weights with the lowest validation score are kept. Test data chooses nothing."
        blocks.append(Picture(learning_curves(history), caption))
    if trained:
        keys = ["steps", "best_step", "seconds", "parameters", "device", "ranks"]
        rows = [[name, *(each.summary[key] for key in keys)] for name, each in trained.items()]
        blocks.append(Table(["", *(key.replace("_", " ") for key in keys)], rows, "What each training took."))
    return [Section("Training", blocks)] if blocks else []


def _checker(manifest: Mapping[str, Any]) -> Section:
    if not manifest:
        return Section("Checker", ["This model was not compiled from a spec, so nothing in it was checked."])
    verdicts, waivers = manifest.get("verdicts", []), manifest.get("waivers", [])
    keys = ("rule", "subject", "verdict")
    return Section(
        "Checker",
        [
            Table(keys, [[verdict[key] for key in keys] for verdict in verdicts]),
            Table(("waived rule", "subject"), [[waiver["rule"], waiver["subject"]] for waiver in waivers])
            if waivers
            else "No rule was waived.",
        ],
    )


def _provenance(report: Report, manifest: Mapping[str, Any]) -> Section:
    rows = [(f"seed of {name}", str(seed)) for name, seed in report.seeds.items()]
    facts = {"hash of the data": report.digest, "compiled by hsidsl": manifest.get("version")}
    rows += [(name, value) for name, value in facts.items() if value]
    return Section("Provenance", [Table(("what", "value"), rows)])


def _page(report: Report, sections: list[Section], images: Mapping[Picture, bytes]) -> str:
    links = (f'<a href="#s{n}">{escape(section.title)}</a>' for n, section in enumerate(sections))
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(report.name)}</title>\n<style>{STYLE}</style>\n<h1>{escape(report.name)}</h1>",
        f"<nav>{''.join(links)}</nav>",
        *(f'<p class="warning">{escape(warning)}</p>' for warning in report.warnings),
        _block(report.summary, images),
    ]
    for n, section in enumerate(sections):
        parts.append(f'<h2 id="s{n}">{escape(section.title)}</h2>')
        parts.extend(_block(block, images) for block in section.blocks)
    return "\n".join([*parts, "</html>\n"])


def _block(block: str | Table | Picture, images: Mapping[Picture, bytes]) -> str:
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    if isinstance(block, Table):
        rows = [_row("th", block.header), *(_row("td", map(spelled, row)) for row in block.rows)]
        body = "<table>\n" + "\n".join(rows) + "\n</table>"
    else:
        source = base64.b64encode(images[block]).decode()
        body = f'<img alt="{escape(block.caption)}" src="data:image/png;base64,{source}">'
    return f"<figure>{body}<figcaption>{escape(block.caption)}</figcaption></figure>"


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
