"""A program as one spec, with no `extends` and no `--set`, in the user's own spelling."""

import os
from pathlib import Path

from hsidsl.model.program import Program
from hsidsl.model.scope import DEFAULTS
from hsidsl.model.usage import reached
from hsidsl.syntax import tree
from hsidsl.syntax.spelling import quoted


def relative_path(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder.resolve())).as_posix()
    except ValueError:  # another drive, on Windows
        return path.as_posix()


def flatten(program: Program, folder: Path) -> str:
    """The spec as it should read when saved in `folder`."""
    paths = program.scope.ledger.paths

    def line(binding: tree.Binding) -> str:
        text, start = binding.span.text, binding.span.start
        spans = {node.span for node in binding.walk() if isinstance(node, tree.Text)} & paths.keys()
        for span in sorted(spans, key=lambda span: -span.start):
            moved = quoted(relative_path(paths[span], folder))
            text = text[: span.start - start] + moved + text[span.end - start :]
        return text

    sections, used = [], []
    for block in program.blocks:
        written = (
            term.binding for key, term in block.origin.terms.items() if key != "default" or block.default
        )
        bindings = [binding for binding in written if binding and binding.span.source.name != DEFAULTS]
        if block.declared:
            header = " ".join(dict.fromkeys([block.kind, block.name]))
            body = "".join(f"\n  {line(each)}" for each in bindings)
            sections.append(f"{header} {{{body}\n}}\n" if body else f"{header} {{ }}\n")
        used += bindings
    top = program.scope.top
    needed = reached(used, top)
    constants = "".join(f"{line(binding)}\n" for name, binding in top.items() if name in needed)
    return "\n".join(filter(None, [constants, *sections]))
