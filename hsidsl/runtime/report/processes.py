"""The report of a process: one table of its conditions, and each one's pictures."""

from collections.abc import Mapping
from typing import Any

from hsidsl.runtime.evaluation.processes import ConditionFindings, ScoreFindings
from hsidsl.runtime.report.document import Picture, Report, Section, Table
from hsidsl.runtime.report.paths import picture, score_picture
from hsidsl.runtime.runs import Trained

COLUMNS = {
    "covered": "covers Y",
    "ess": "ESS",
    "untrained_ess": "ESS untrained",
    "density": "density",
    "exact_density": "exact density",
    "mvc": "MVc",
    "mvw2": "MVw2",
    "dist": "Dist",
    "score_identity_error": "score identity error",
}
CAPTION = (
    "ESS is the effective sample size as a share of the paths. MVc and MVw2 compare unweighted marginals "
    "with the exact ones. Dist is the mean distance from the value given; for an exact Y, a guided last step "
    "makes it 0. Whether a model covers Y is also judged on the fixed batch that sample.py checks."
)


def process_report(
    name: str,
    found: Mapping[str, ConditionFindings | ScoreFindings],
    trained: Mapping[str, Trained],
    seed: int,
) -> Report:
    metrics = {
        task: each.rows[0] | {"values": each.rows, "training": trained[task].summary}
        for task, each in found.items()
    }
    rows = [(task, row) for task, findings in found.items() for row in findings.rows]
    keys = [key for key in COLUMNS if any(key in row for _, row in rows)]
    cells = [[task, row.get("label"), *(_cell(row.get(key)) for key in keys)] for task, row in rows]
    return Report(
        name,
        {"conditions": metrics},
        Table(["condition", "given", *(COLUMNS[key] for key in keys)], cells, CAPTION * ("ess" in keys)),
        [Section(task, _pictures(findings)) for task, findings in found.items()],
        [warning for findings in found.values() for warning in findings.warnings],
        {"evaluation": seed},
        trained=trained,
    )


def _cell(value: Any) -> Any:
    return ("yes" if value else "NO") if isinstance(value, bool) else value


def _pictures(findings: ConditionFindings | ScoreFindings) -> list[Picture]:
    if isinstance(findings, ScoreFindings):
        return [score_picture(findings.times, findings.states, findings.scores)]
    pictures = []
    for label, paths, exact in findings.examples:
        drawn = picture(findings.chain, paths, findings.free.to(paths), exact)
        pictures.append(Picture(drawn.figure, f"Y = {label}. {drawn.caption}"))
    return pictures
