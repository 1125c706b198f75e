"""Which top-level bindings a spec uses. One that nothing uses is often a key outside its block."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import sympy

from hsidsl.diagnostics import Diagnostic, SpecError, suggestion
from hsidsl.model.evaluate import FAULT_COST, Evaluation
from hsidsl.model.kinds import KINDS
from hsidsl.model.scope import Scope
from hsidsl.syntax import tree


def _mentioned(bindings: Iterable[tree.Binding]) -> set[str]:
    names: set[str] = set()
    for binding in bindings:
        nodes = list(binding.value.walk())
        keys = {node.name for node in nodes if isinstance(node, tree.Binding)}
        found = {node.id for node in nodes if isinstance(node, tree.Name) and node not in keys}
        names |= (found | {name.rstrip("'") for name in found}) - {name.id for name in binding.parameters}
    return names


def reached(bindings: Iterable[tree.Binding], top: Mapping[str, tree.Binding]) -> set[str]:
    """The names that these bindings refer to, directly or through the top level."""
    names: set[str] = set()
    pending = _mentioned(set(bindings))
    while pending:
        names |= pending
        pending = _mentioned(top[name] for name in pending if name in top) - names
    return names


def idle_faults(
    scope: Scope, in_blocks: Sequence[tree.Binding], written: Sequence[tree.Binding]
) -> Iterator[Diagnostic]:
    """Faults of the bindings that no block reaches. `written` includes those that were overridden."""
    needed, mentioned = reached(in_blocks, scope.top), _mentioned(written)
    evaluation = Evaluation(scope, {})
    for name, binding in scope.top.items():
        if name in needed:
            continue
        if name not in mentioned or binding.span.source.name == "--set":
            yield _unused(binding, scope)
        try:
            evaluation.expand(binding, scope, [sympy.Dummy(real=True) for _ in binding.parameters])
        except SpecError as error:  # other faults depend on the key that would use it
            scope.ledger.operations += FAULT_COST
            if faults := [each for each in error.diagnostics if each.rule in ("cycle", "limit")]:
                yield from faults
                return


def _unused(binding: tree.Binding, scope: Scope) -> Diagnostic:
    name, from_option = binding.name, binding.span.source.name == "--set"
    message = f"nothing uses `{name.span.text}`"
    if homes := [kind for kind, schema in KINDS.items() if schema.keys().get(name.id)]:
        places = (f"--set {kind}.{name.span.text}=…" if from_option else f"`{kind} {{ }}`" for kind in homes)
        cure = ("write " if from_option else "move it into ") + " or ".join(places)
        return Diagnostic("unused", message, name.span, help=cure)
    if from_option:
        cure = suggestion(name.id, [other for other in scope.top if other != name.id])
        return Diagnostic("unused", message, name.span, help=cure)
    return Diagnostic("unused", message, name.span, "warning", help="use it or remove it")
