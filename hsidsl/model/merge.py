"""Merge a spec's base files, its own statements and `--set`, key by key. No name is resolved yet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hsidsl import limits
from hsidsl.diagnostics import Diagnostic, Label, Source, Span, SpecError, fault, suggestion
from hsidsl.model.kinds import KINDS
from hsidsl.syntax import parse, parse_setting, read_source, tree


@dataclass
class Draft:
    """A block before validation."""

    kind: str
    name: str
    span: Span
    parent: tree.Name | None = None
    bindings: dict[str, tree.Binding] = field(default_factory=dict)
    declared: bool = True

    def update(self, bindings: Iterable[tree.Binding]) -> None:
        """Later keys win. A key also drops the earlier keys that it is an alternative to."""
        later = {binding.name.id: binding for binding in bindings}
        for group in KINDS[self.kind].alternatives:
            if later.keys() & group:
                self.bindings = {key: old for key, old in self.bindings.items() if key not in group}
        self.bindings |= later


@dataclass
class Merged:
    top: dict[str, tree.Binding] = field(default_factory=dict)
    drafts: dict[tuple[str, str], Draft] = field(default_factory=dict)
    written: list[tree.Binding] = field(default_factory=list)  # every binding, overridden or not, in order
    faults: list[Diagnostic] = field(default_factory=list)

    def add_file(self, statements: Sequence[tree.Statement]) -> None:
        self.top |= self._distinct(each for each in statements if isinstance(each, tree.Binding))
        for section in statements:
            if not isinstance(section, tree.Section):
                continue
            bindings = self._distinct(section.bindings)
            if (kind := section.kind.id) not in KINDS:
                message = f"there is no kind of block called `{section.kind.span.text}`"
                cure = suggestion(kind, KINDS)
                self.faults.append(Diagnostic("unknown_block", message, section.kind.span, help=cure))
                continue
            name = section.name.id if section.name else kind
            draft = self.drafts.setdefault((kind, name), Draft(kind, name, section.span))
            draft.parent = section.parent or draft.parent
            draft.update(bindings.values())

    def add_setting(self, setting: tree.Setting) -> None:
        self.written.append(setting.binding)
        if setting.target:
            self._target(setting).update([setting.binding])
        else:
            self.top[setting.binding.name.id] = setting.binding

    def inherited(self, draft: Draft) -> Draft:
        """The block with its ancestors' keys under its own. Being default or disabled is not inherited."""
        line = [draft]
        while name := line[-1].parent:
            parent = self.drafts.get((draft.kind, name.id))
            if parent is None and name.id == KINDS[draft.kind].built_in:
                break
            if parent is None:
                others = [other for kind, other in self.drafts if kind == draft.kind and other != draft.name]
                message = f"there is no {draft.kind} called `{name.span.text}`"
                raise fault("unknown_name", message, name.span, suggestion(name.id, others))
            if parent in line:
                raise fault("cycle", f"{draft.kind} `{parent.name}` extends itself", parent.span)
            if len(line) == limits.BASES:
                raise limits.exceeded("too many blocks extend one another", limits.BASES, name.span)
            line.append(parent)
        whole = Draft(draft.kind, draft.name, draft.span, declared=draft.declared)
        for ancestor in reversed(line[1:]):
            whole.update(old for key, old in ancestor.bindings.items() if key not in ("default", "enabled"))
        whole.update(draft.bindings.values())
        return whole

    def _distinct(self, bindings: Iterable[tree.Binding]) -> dict[str, tree.Binding]:
        distinct: dict[str, tree.Binding] = {}
        for binding in bindings:
            self.written.append(binding)
            if (first := distinct.setdefault(binding.name.id, binding)) is not binding:
                message = f"`{binding.name.span.text}` is defined twice"
                related = (Label(first.name.span, "first here"),)
                self.faults.append(Diagnostic("duplicate", message, binding.name.span, related=related))
        return distinct

    def _target(self, setting: tree.Setting) -> Draft:
        """`kind.name`, `kind` if there is at most one such block, or `name` if no other block has it."""
        path = tuple(name.id for name in setting.target)
        span = setting.target[0].span.to(setting.target[-1].span)
        candidates = dict(self.drafts)
        for kind, schema in KINDS.items():
            if not any(kind == other for other, _ in self.drafts):
                name = schema.built_in or kind
                candidates[kind, name] = Draft(kind, name, span)
        matches = [key for key in candidates if path in (key, key[1:])]
        matches = matches or [key for key in candidates if path == key[:1]]
        if len(matches) == 1:
            return self.drafts.setdefault(matches[0], candidates[matches[0]])
        forms = [".".join(dict.fromkeys(key)) for key in matches or candidates]
        message = f"`{span.text}` names {'several blocks' if matches else 'no block'}"
        raise fault("unknown_block", message, span, suggestion("" if matches else span.text, forms))


def merge(source: Source, settings: Sequence[str]) -> Merged:
    """Raises SpecError if a file cannot be parsed: faults that follow from that would only be noise."""
    merged = Merged()
    for statements in reversed(_files(source)):
        merged.add_file(statements)
    for text in settings:
        try:
            merged.add_setting(parse_setting(text))
        except SpecError as error:
            merged.faults += error.diagnostics
    return merged


def _files(source: Source) -> list[list[tree.Statement]]:
    """The statements of a spec, then of its base, and so on."""
    files: list[list[tree.Statement]] = []
    seen: list[Path] = []
    while True:
        files.append(statements := parse(source))
        for misplaced in statements[1:]:
            if isinstance(misplaced, tree.Base):
                raise fault("syntax", "`extends` comes once, first in the file", misplaced.span)
        if not (statements and isinstance(base := statements[0], tree.Base)):
            return files
        if len(files) > limits.BASES:
            raise limits.exceeded("too many files extend one another", limits.BASES, base.span)
        seen.append((source.path or Path("_")).resolve())
        path = (source.path or Path("_")).parent / base.path.value
        try:
            found = path.is_file()
            if found and path.resolve() not in seen:
                source = read_source(path)
                continue
        except OSError as error:
            raise fault("file", f"cannot read {path}: {error.strerror}", base.path.span) from None
        if found:
            raise fault("cycle", f"{path} extends itself", base.path.span)
        raise fault("file", f"there is no file {path}", base.path.span, "the path is relative to this spec")
