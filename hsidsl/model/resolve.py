"""From merged statements to the typed program, gathering every fault on the way."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from hsidsl import limits
from hsidsl.diagnostics import Diagnostic, Label, Source, Span, SpecError, fault
from hsidsl.model.kinds import KINDS, ON_BRIDGES, kinds_of
from hsidsl.model.merge import Draft, Merged, merge
from hsidsl.model.program import Program
from hsidsl.model.schema import Block, Origin
from hsidsl.model.scope import DEFAULTS, Ledger, Scope
from hsidsl.model.sizes import excesses
from hsidsl.model.term import Term
from hsidsl.model.usage import idle_faults


def resolve(source: Source, settings: Sequence[str] = ()) -> tuple[Program, list[Diagnostic]]:
    """Raises SpecError only if the text cannot be parsed."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 10 * limits.DEFINITIONS))
    merged = merge(source, settings)
    if len(merged.drafts) > limits.BLOCKS:
        raise limits.exceeded("the spec has too many blocks", limits.BLOCKS, Span(source, 0, 0))
    path = source.path or Path("spec")
    scope = Scope(Ledger(path.parent), merged.top)
    faults = merged.faults

    drafts = []
    for draft in merged.drafts.values():
        try:
            whole = merged.inherited(draft)
            if "enabled" not in whole.bindings or _terms(whole, scope)["enabled"].flag():
                drafts.append(whole)
        except SpecError as error:
            faults += error.diagnostics

    program = Program(path.stem, path.parent.resolve(), _family(drafts, faults), scope)
    program.declared = frozenset(draft.kind for draft in drafts)
    for kind, schema in kinds_of(program.family).items():
        of_kind = [draft for draft in drafts if draft.kind == kind]
        program.names[kind] = [draft.name for draft in of_kind]
        if not of_kind and schema.built_in:
            of_kind = [
                Draft(kind, schema.built_in, Span(Source(DEFAULTS, kind), 0, len(kind)), declared=False)
            ]
        for draft in of_kind:
            try:
                if draft is not of_kind[0] and not schema.several:
                    cure = f"merge it with `{of_kind[0].span.text}`, or give one of them `enabled = false`"
                    raise fault("duplicate", f"a spec has one `{kind}`", draft.span, cure)
                program.blocks.append(_read(schema, draft, scope, program))
            except SpecError as error:
                faults += error.diagnostics
        faults += _choose_default(program, schema, merged)
    for block in program.blocks:
        for key, reason in block.idle_keys().items():
            faults.append(
                Diagnostic("unused", f"`{key}` has no effect", block.span_of(key), "warning", help=reason)
            )
    faults += excesses(program)
    in_blocks = [binding for draft in merged.drafts.values() for binding in draft.bindings.values()]
    faults += idle_faults(scope, in_blocks, merged.written)
    # Once a limit is passed, every later key would pass it too.
    distinct = {each.message if each.rule == "limit" else each: each for each in reversed(faults)}
    return program, list(reversed(distinct.values()))


def _terms(draft: Draft, top: Scope) -> dict[str, Term]:
    scope = Scope(top.ledger, top.top, draft.bindings)
    return {key: Term(binding.value, scope, binding) for key, binding in draft.bindings.items()}


def _read(schema: type[Block], draft: Draft, scope: Scope, program: Program) -> Block:
    missing = {
        key: binding for key, binding in schema.default_bindings().items() if key not in draft.bindings
    }
    whole = Draft(draft.kind, draft.name, draft.span, bindings=missing)
    whole.update(draft.bindings.values())
    return schema.read(Origin(draft.name, draft.span, _terms(whole, scope), draft.declared), program)


def _family(drafts: Sequence[Draft], faults: list[Diagnostic]) -> str:
    first: dict[str, Draft] = {}
    for draft in [draft for draft in drafts if draft.kind not in ON_BRIDGES]:
        if family := KINDS[draft.kind].family:
            first.setdefault(family, draft)
    if len(first) > 1:
        (family, one), (other_family, other), *_ = first.items()
        message = f"`{other.kind}` belongs to a {other_family} spec, and this is a {family} spec"
        related = (Label(one.span, f"this makes it a {family} spec"),)
        faults.append(Diagnostic("value", message, other.span, related=related, help="put them in two files"))
    return next(iter(first), "process" if any(draft.kind in ON_BRIDGES for draft in drafts) else "bridge")


def _choose_default(program: Program, schema: type[Block], merged: Merged) -> Iterator[Diagnostic]:
    """A file's `default = true` beats its base's, and `--set` beats both."""
    marked = [block for block in program.all(schema) if block.default]
    if len(marked) < 2:
        return
    order = [binding.span for binding in merged.written]
    *beaten, winner = sorted(marked, key=lambda block: order.index(block.span_of("default")))
    span, rival = winner.span_of("default"), beaten[-1].span_of("default")
    if span.source == rival.source:
        related = (Label(rival, "and so is this"),)
        yield Diagnostic("duplicate", f"only one {schema.kind} can be the default", span, related=related)
    losers = {id(block) for block in beaten}
    program.blocks = [
        block.model_copy(update={"default": False}) if id(block) in losers else block
        for block in program.blocks
    ]
