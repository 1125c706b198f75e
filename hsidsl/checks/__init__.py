"""From a program to verdicts. Each family of rules is a module with `RULES` and `judge(program)`.

`judge` yields `decide(rule, block, span, test)`, where `test` returns None for a proof, returns a `Failure`,
or raises `Undecided`. `analysis.Function` answers the usual questions about a formula. Work is counted in
steps and not in seconds, so that a spec gets the same verdicts on every machine.
"""

from collections.abc import Iterator

from hsidsl.checks import (
    conditions,
    coupling,
    covariance,
    drawing,
    floats,
    process,
    questions,
    schedule,
    spaces,
    stepping,
    stiffness,
    time_change,
    weights,
)
from hsidsl.checks.analysis.budget import forget
from hsidsl.checks.findings import DEFINED, Finding
from hsidsl.diagnostics import Diagnostic, Verdict, closest
from hsidsl.model import Program

FAMILIES = (spaces, schedule, time_change, covariance, weights, process, questions)
# Whether the program can run. Each is judged only once those before it have passed.
PRACTICAL = (coupling, floats, stiffness, stepping, conditions, drawing)
RULES = {DEFINED.name: DEFINED} | {rule.name: rule for each in FAMILIES + PRACTICAL for rule in each.RULES}
GRAVITY = ("proved", "undecided", "refuted")


def check(program: Program, practical: bool = True) -> tuple[list[Verdict], list[Diagnostic]]:
    """One verdict for each rule and subject, and a diagnostic for each failure that is not waived."""
    forget()
    findings = [finding for family in FAMILIES for finding in family.judge(program)]
    for family in PRACTICAL if practical else ():
        if not any(f.failure and not _is_waived(f) and RULES[f.rule].level == "error" for f in findings):
            findings += family.judge(program)
    verdicts: dict[tuple[str, str], Verdict] = {}
    for finding in sorted(findings, key=lambda finding: list(RULES).index(finding.rule)):
        subject = ", ".join(block.subject for block in (finding.block, finding.partner) if block)
        verdict = Verdict(finding.rule, subject, finding.verdict, _is_waived(finding))
        earlier = verdicts.get((finding.rule, subject), verdict)
        verdicts[finding.rule, subject] = max(earlier, verdict, key=lambda each: GRAVITY.index(each.verdict))

    failed = [finding for finding in findings if finding.failure and not _is_waived(finding)]
    if any(finding.rule == "defined" and finding.verdict == "refuted" for finding in failed):
        failed = [finding for finding in failed if not finding.unreal]
    failed = [finding for finding in failed if not any(each.rule == finding.follows for each in failed)]
    diagnostics = [*_unknown_waivers(program), *map(_diagnostic, failed)]
    return list(verdicts.values()), list(dict.fromkeys(diagnostics))


def _is_waived(finding: Finding) -> bool:
    blocks = (block for block in (finding.block, finding.partner) if block)
    return finding.verdict != "proved" and any(finding.rule in block.allow for block in blocks)


def _diagnostic(finding: Finding) -> Diagnostic:
    assert finding.failure
    failure, advice = finding.failure, [finding.failure.help]
    if finding.verdict == "undecided":
        waiver = f"`allow = [{finding.rule}]`"
        advice.append(f"if you know that it holds, add {waiver} to `{finding.block.subject}`")
    cure = "; ".join(filter(None, advice)) or RULES[finding.rule].cure
    span, level = failure.span or finding.span, RULES[finding.rule].level
    return Diagnostic(finding.rule, failure.message, span, level, failure.label, failure.related, cure)


def _unknown_waivers(program: Program) -> Iterator[Diagnostic]:
    for block in program.blocks:
        for name in block.allow:
            if name not in RULES:
                cure = closest(name, RULES) or "the manual's page of rules lists them"
                message = f"there is no rule `{name[:40]}`"
                yield Diagnostic("unknown_rule", message, block.span_of("allow"), help=cure)
