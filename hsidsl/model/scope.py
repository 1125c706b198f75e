"""Where names are looked up: a block, then the top level."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hsidsl import limits
from hsidsl.diagnostics import Diagnostic, Label, Span, SpecError, closest, fault
from hsidsl.syntax.tree import Binding, Name

DEFAULTS = "<defaults>"  # the name of the built-in defaults' source

_CURES = {
    "e": "write exp(…) for a power of e",
    "ln": "write log(…), which is the natural logarithm",
    "pow": "write a^b",
    "log10": "write log(x)/log(10)",
    "log2": "write log(x)/log(2)",
    "log1p": "write log(1 + x)",
    "expm1": "write exp(x) - 1",
    "arctan": "write atan(…)",
    "arcsinh": "write asinh(…)",
    "erfc": "write 1 - erf(x)",
    "sech": "write 1/cosh(x)",
    "coth": "write 1/tanh(x)",
    "cot": "write 1/tan(x)",
    "sinc": "write sin(x)/x",
    "sigmoid": "write 1/(1 + exp(-x))",
    "softplus": "write log(1 + exp(x))",
    "relu": "write max(x, 0)",
    "sign": "write x/abs(x), or tanh(x/width) for a smooth one",
    **dict.fromkeys(["asin", "arcsin"], "write 2*atan(x/(1 + sqrt(1 - x^2)))"),
    **dict.fromkeys(["acos", "arccos"], "write pi/2 - 2*atan(x/(1 + sqrt(1 - x^2)))"),
    **dict.fromkeys(["atanh", "arctanh"], "write log((1 + x)/(1 - x))/2"),
    **dict.fromkeys(["acosh", "arccosh"], "write log(x + sqrt(x^2 - 1))"),
    "parameter": "a parameter(…) may be used only in a process's `dX`",
    **dict.fromkeys(
        ["rbf", "matern"], "it belongs in a covariance's `C`, as in C = rbf(0.1) + matern(0.02)/9"
    ),
    **dict.fromkeys(
        ["white", "nugget"], "white noise is no function; add a rough term such as matern(0.001)"
    ),
    "periodic": "on a torus of length 1, write k(r) = exp(-2*sin(pi*r)^2/ℓ^2)",
}


@dataclass
class Ledger:
    """What reading one spec has used so far."""

    folder: Path
    operations: int = 0
    paths: dict[Span, Path] = field(default_factory=dict)  # each text that names a file, and that file

    def spend(self, operations: int, span: Span) -> None:
        self.operations += operations
        if self.operations > limits.OPERATIONS:
            raise limits.exceeded("the spec takes too many operations to expand", limits.OPERATIONS, span)


@dataclass(frozen=True)
class Scope:
    ledger: Ledger
    top: Mapping[str, Binding]
    block: Mapping[str, Binding] = field(default_factory=dict)

    def find(self, name: str, asker: Span) -> tuple[Binding, "Scope"] | None:
        """A name's definition, and the scope that the definition itself sees."""
        if name in self.block:
            return self.block[name], self
        if name in self.top and asker.source.name != DEFAULTS:  # a user's `d` must not capture a default's
            return self.top[name], replace(self, block={})
        return None

    def unknown(self, name: Name, others: Iterable[str]) -> SpecError:
        known = {*self.block, *self.top, *others}
        cuts = range(1, min(len(name.id), 40))
        halves = [(name.id[:cut], name.id[cut:]) for cut in cuts]
        cure = _CURES.get(name.id) or next((f"write `{a}*{b}`" for a, b in halves if {a, b} <= known), "")
        if not cure and name.id in ("alpha", "beta", "gamma") and "epsilon" in self.block:
            cure = "a sampler may use the schedule in a function of time: ε(t) = …"
        if not cure and name.id in ("t", "k", "r", "s", "x"):
            cure = f"a function lists its parameter on the left: f({name.id}) = …"
        cure = cure or closest(name.id, sorted(known)[:200])
        cure = cure or f"define it at the top level: {name.span.text} = …"
        return fault("unknown_name", f"`{name.span.text}` is not defined", name.span, cure)


def cycle(bindings: Sequence[Binding]) -> SpecError:
    """The same diagnostic wherever the cycle is entered, so that it is reported once."""
    first = min(range(len(bindings)), key=lambda i: (bindings[i].span.source.name, bindings[i].span.start))
    ring = [*bindings[first:], *bindings[:first]]
    route = " → ".join(binding.name.span.text for binding in [*ring, ring[0]])
    related = tuple(Label(binding.name.span, "part of the cycle") for binding in ring[1:4])
    cure = "a block's key hides a top-level name, so give that one another name" if len(ring) == 1 else ""
    message = f"these definitions form a cycle: {route}"
    return SpecError(Diagnostic("cycle", message, ring[0].name.span, related=related, help=cure))
