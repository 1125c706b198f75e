"""Telling an edited definition of a model.py from the compiler's own, without running either."""

import ast
import hashlib
from collections import defaultdict
from typing import Any

# Fields of a syntax tree that cannot change a result, or that only some versions of Python have.
_IGNORED = {"annotation", "returns", "ctx", "kind", "type_comment", "type_params"}


def fingerprints(source: str) -> dict[str, str]:
    """A digest for each name that the module defines, which also covers the definitions that it uses.

    Comments, docstrings, annotations and layout do not count. Raises SyntaxError.
    """
    statements = ast.parse(source).body
    defining = defaultdict(set)
    for place, statement in enumerate(statements):
        for name in _defined_by(statement):
            defining[name].add(place)
    shapes = [_shape(statement) for statement in statements]
    uses = [{n.id for n in ast.walk(statement) if isinstance(n, ast.Name)} for statement in statements]

    def digest(name: str) -> str:
        reached, new = set[int](), defining[name]
        while new:
            reached |= new
            new = {other for place in new for used in uses[place] for other in defining.get(used, ())}
            new -= reached
        return hashlib.sha256(repr([shapes[place] for place in sorted(reached)]).encode()).hexdigest()[:12]

    return {name: digest(name) for name in defining}


def _defined_by(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    return set().union(*map(_defined_by, ast.iter_child_nodes(node)))


def _shape(node: Any) -> Any:
    if isinstance(node, list):
        return [_shape(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.AST):
        fields = [_shape(value) for name, value in ast.iter_fields(node) if name not in _IGNORED]
        return [type(node).__name__, *fields]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
