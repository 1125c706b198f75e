"""The report of a process: one table of its conditions, and each one's pictures."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from hsidsl.runtime.evaluation.processes import LEAST_SHARE, ConditionFindings, ScoreFindings
from hsidsl.runtime.inference.queries import StepError
from hsidsl.runtime.report.document import Picture, Report, Section, Table
from hsidsl.runtime.report.paths import curve_picture, picture, routes_picture, score_picture
from hsidsl.runtime.runs import Trained

COLUMNS = {
    "covered": "covers Y",
    "ess": "ESS",
    "untrained_ess": "ESS untrained",
    "density": "density",
    "probability": "probability",
    "error": "± %",
    "steps": "steps",
    "step": "step's error",
    "shares": "routes",
    "exact_density": "exact density",
    "mvc": "MVc",
    "mvw2": "MVw2",
    "dist": "Dist",
    "score_identity_error": "score identity error",
}
CAPTION = (
    "ESS is the effective sample size as a share of the paths, and ± is one standard error. The step's error "
    "is how far the chain's figure is from the equation's. MVc and MVw2 compare unweighted marginals "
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
    rows = [(task, row | _shown(row)) for task, findings in found.items() for row in findings.rows]
    keys = [key for key in COLUMNS if any(key in row for _, row in rows)]
    cells = [[task, row.get("label"), *(_cell(row.get(key)) for key in keys)] for task, row in rows]
    return Report(
        name,
        {"conditions": metrics},
        Table(["condition", "given", *(COLUMNS[key] for key in keys)], cells, CAPTION * ("ess" in keys)),
        [Section(task, _blocks(findings)) for task, findings in found.items()],
        [warning for findings in found.values() for warning in findings.warnings],
        {"evaluation": seed},
        trained=trained,
    )


def _cell(value: Any) -> Any:
    return ("yes" if value else "NO") if isinstance(value, bool) else value


def _shown(row: dict[str, Any]) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    if (error := row.get("density_relative_error", row.get("probability_relative_error"))) is not None:
        shown["error"] = 100 * error
    if "step_error" in row:
        shown["step"] = str(StepError(row["step_error"], row["step_error_uncertainty"]))
    if len(shares := [each["share"] for each in row.get("routes", ()) if each["share"] >= LEAST_SHARE]) > 1:
        shown["shares"] = ", ".join(f"{share:.0%}" for share in shares)
    return shown


def _blocks(findings: ConditionFindings | ScoreFindings) -> list[Picture | Table]:
    if isinstance(findings, ScoreFindings):
        return [score_picture(findings.times, findings.states, findings.scores)]
    blocks: list[Picture | Table] = []
    for label, paths, exact, routes in findings.examples:
        drawn = [picture(findings.chain, paths, findings.free.to(paths), exact)]
        if len(routes) > 1:
            drawn.append(routes_picture(findings.chain, routes))
        blocks += [Picture(each.figure, f"Given {label}. {each.caption}") for each in drawn]
    several = [row for row in findings.rows if "shares" in _shown(row)]
    cells = [
        [row["label"], number, *(100 * route[key] for key in ("share", "standard_error", "drawn"))]
        for row in several
        for number, route in enumerate(row["routes"])
    ]
    if cells:
        caption = "A route's share is of the weight. Drawn is its share of the paths, without their weights."
        blocks.append(Table(["given", "route", "share, %", "± %", "drawn, %"], cells, caption))
    return blocks + _curves(findings.rows)


def _curves(rows: list[dict[str, Any]]) -> list[Picture]:
    """For the first value of Y: each parameter, with the others at the values that most rows have."""
    rows = [row for row in rows if row["given"] == rows[0]["given"] and row["covered"]]
    pictures = []
    for name in rows[0]["parameters"] if rows else ():
        lines = defaultdict(list)
        for row in rows:
            kind = "density" if "density" in row else "probability"
            others = tuple(value for other, value in row["parameters"].items() if other != name)
            lines[others].append((row["parameters"][name], row[f"log_{kind}"], row[f"{kind}_relative_error"]))
        if len(points := max(lines.values(), key=len)) > 2:
            pictures.append(curve_picture(name, f"log {kind}", sorted(points)))
    return pictures
