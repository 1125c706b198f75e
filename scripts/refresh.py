"""Rewrite everything that is derived from the code: generated/, and the manual's tables."""

import re
from pathlib import Path

from hsidsl import checks, compiler, formats, limits
from hsidsl.diagnostics import LANGUAGE_RULES
from hsidsl.editor import reference

ROOT = Path(__file__).resolve().parents[1]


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
    """Each with its generated tables rewritten."""
    statements = {
        f"`{rule.name}`": rule.statement + " (A warning.)" * (rule.level == "warning")
        for rule in checks.RULES.values()
    }
    tables = {
        "keys": reference.tables(),
        "limits": _table("| Of | Limit |", {what: f"{limit:,}" for what, limit in limits.STATED.items()}),
        "faults": _table("| Name | Meaning |", {f"`{name}`": text for name, text in LANGUAGE_RULES.items()}),
        "rules": _table("| Rule | Statement |", statements),
    }
    return {
        page: re.sub(
            r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
            lambda match: f"{match[1]}\n{tables[match[2]]}\n{match[3]}",
            page.read_text(encoding="utf-8"),
            flags=re.DOTALL,
        )
        for page in (ROOT / "docs/language.md", ROOT / "docs/rules.md")
    }


def _table(header: str, rows: dict[str, str]) -> str:
    return f"{header}\n|---|---|\n" + "".join(f"| {left} | {right} |\n" for left, right in rows.items())


if __name__ == "__main__":
    for path, text in (programs() | pages()).items():
        path.write_text(text, encoding="utf-8", newline="\n")
