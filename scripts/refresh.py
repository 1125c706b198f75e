"""Rewrite everything that is derived from the code: generated/, and the manual's tables and rules."""

import re
from pathlib import Path

from hsidsl import checks, compiler, formats, limits
from hsidsl.diagnostics import LANGUAGE_RULES
from hsidsl.editor import reference

ROOT = Path(__file__).resolve().parents[1]
RULES_INTRODUCTION = """\
# Rules

<!-- Generated from the rules' own texts in hsidsl/checks/. -->

`hsidsl check` gives each rule one of three verdicts: **proved**, **refuted** with a witness (a point, a
limit or a rate of growth), or **undecided**, which fails as well. [The checker](checker.md) says how it
decides. `allow = [rule]` in the block concerned waives a rule, and the manifest and the report record that.
`hsidsl explain RULE` prints a section of this page. Numbered results are those of the paper on stochastic
interpolants in Hilbert spaces, which the README cites."""


def programs() -> dict[Path, str]:
    """The specs that have a folder in generated/. To add one, compile it there."""
    texts = {}
    for folder in sorted(path.parent for path in ROOT.glob("generated/*/manifest.json")):
        (spec,) = ROOT.glob(f"specs/**/{folder.name}.hsi")
        files, findings = compiler.generate(spec, folder)
        if findings.failed:
            raise SystemExit(formats.text([findings]))
        texts |= {folder / name: text for name, text in files.items()}
    return texts


def pages() -> dict[Path, str]:
    tables = {
        "keys": reference.tables(),
        "limits": _table("| Of | Limit |", {what: f"{limit:,}" for what, limit in limits.STATED.items()}),
        "faults": _table("| Name | Meaning |", {f"`{name}`": text for name, text in LANGUAGE_RULES.items()}),
    }
    language = ROOT / "docs/language.md"
    text = re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{tables[match[2]]}\n{match[3]}",
        language.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    return {language: text, ROOT / "docs/rules.md": _rules_page()}


def _rules_page() -> str:
    rules = checks.RULES.values()
    rows = [f"| [`{rule.name}`](#{rule.name}) | {rule.statement} | {rule.level} |" for rule in rules]
    table = "\n".join(["| Rule | Statement | Level |", "|---|---|---|", *rows])
    sections = ["\n\n".join([f"## {rule.name}", *rule.paragraphs()]) for rule in rules]
    return "\n\n".join([RULES_INTRODUCTION, table, *sections]) + "\n"


def _table(header: str, rows: dict[str, str]) -> str:
    return f"{header}\n|---|---|\n" + "".join(f"| {left} | {right} |\n" for left, right in rows.items())


if __name__ == "__main__":
    for path, text in (programs() | pages()).items():
        path.write_text(text, encoding="utf-8", newline="\n")
