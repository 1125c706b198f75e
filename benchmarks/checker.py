"""The checker beside plain SymPy on the model-labelled cases: python benchmarks/checker.py [FILE].

Plain SymPy answers each rule with `limit`, `integrate`, `solveset` and `Sum.is_convergent`, on exact
rationals, and is stopped after `--patience` seconds. `defined` is left out, since SymPy simplifies before it
can be asked. Times are CPU times, without parsing.
"""

import argparse
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import sympy
from sympy import Expr, Interval, S, oo
from sympy.calculus.util import continuous_domain

from hsidsl.checks import check
from hsidsl.model import Covariance, Program, Sampler, Schedule, Space, Training, k, t

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from checks.checking import cases, labels_of, program_of, spec_of  # noqa: E402

UNIT = Interval.open(0, 1)


class TimedOut(BaseException):
    """Not an Exception, which SymPy catches in places."""


def ends(f: Expr) -> list[Expr]:
    values = [sympy.limit(f, t, 0, "+"), sympy.limit(f, t, 1, "-")]
    if any(value.has(sympy.Limit) for value in values):
        raise NotImplementedError
    return values


def finite(value: Expr) -> bool:
    if value.has(sympy.Integral):
        raise NotImplementedError
    return not value.has(oo, -oo, sympy.zoo, sympy.nan, sympy.AccumBounds)


def never(condition: sympy.Basic, variable: sympy.Symbol = t, domain: sympy.Set = UNIT) -> bool:
    if (empty := sympy.solveset(condition, variable, domain).is_empty) is None:
        raise NotImplementedError
    return empty


def continuous(f: Expr, at_ends: bool = True) -> bool:
    if at_ends and not all(map(finite, ends(f))):
        return False
    steps = (step.args[0] for step in f.atoms(sympy.sign, sympy.Heaviside))
    points = [p for step in steps for p in sympy.FiniteSet(*sympy.solve(step, t)) & UNIT]
    if not f.has(sympy.sign, sympy.Heaviside) and continuous_domain(f, t, UNIT) != UNIT:
        return False
    return all(sympy.simplify(sympy.limit(f, t, p, "+") - sympy.limit(f, t, p, "-")) == 0 for p in points)


def plain_tests(program: Program) -> dict[str, Callable[[], bool]]:
    schedule, sampler = program.one(Schedule), program.one(Sampler)
    a, b, g = schedule.alpha.expr, schedule.beta.expr, schedule.gamma.expr
    weight, spectrum = program.one(Training).weight, program.one(Covariance)

    def bounded() -> bool:
        theta = sympy.integrate(sampler.rate.expr, (t, 0, t))
        total = sympy.integrate(sampler.rate.expr, (t, 0, 1))
        c = g.diff(t) - sampler.epsilon.expr / g
        return finite(total) and all(map(finite, ends(c.subs(t, theta / total) * sampler.rate.expr)))

    def summable() -> bool:
        n = sympy.Symbol("n", integer=True, positive=True)
        term = spectrum.formula.expr.subs(k, n) * n ** (program.one(Space).dimension - 1)
        return bool(sympy.Sum(term, (n, 1, oo)).is_convergent())

    def meets_ends() -> bool:
        values = [value for f in (a, b, g) for value in ends(f)]
        return all(
            sympy.simplify(v - wanted) == 0 for v, wanted in zip(values, (1, 0, 0, 1, 0, 0), strict=True)
        )

    return {
        "boundary": meets_ends,
        "nonnegative": lambda: never(a < 0) and never(b < 0),
        "smooth": lambda: continuous(a.diff(t)) and continuous(b.diff(t)) and continuous(g.diff(t), False),
        "gamma_positive": lambda: never(g <= 0),
        "gamma_integrable": lambda: finite(sympy.integrate(1 / g, (t, 0, 1))),
        "gamma_product": lambda: continuous((g**2).diff(t)),
        "time_change_monotone": lambda: continuous(sampler.rate.expr) and never(sampler.rate.expr < 0),
        "time_change_bounded": bounded,
        "trace_class": summable,
        "positive_definite": lambda: never(spectrum.formula.expr <= 0, k, Interval.open(S.Zero, oo)),
        "weight_positive": lambda: never(weight.expr <= 0),
        "weight_integrable": lambda: finite(sympy.integrate(weight.expr, (t, 0, 1))),
    }


def with_sympy(program: Program, rules: list[str], patience: float) -> dict[str, str]:
    verdicts, tests = {}, plain_tests(program)
    for rule in rules:
        try:
            signal.setitimer(signal.ITIMER_PROF, patience)
            verdicts[rule] = "proved" if tests[rule]() else "refuted"
        except TimedOut:
            verdicts[rule] = "timed out"
        except Exception:
            verdicts[rule] = "undecided"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return verdicts


def with_checker(program: Program, rules: list[str], patience: float) -> dict[str, str]:
    return {verdict.rule: verdict.verdict for verdict in check(program)[0]}


def interrupt(*_: object) -> None:
    raise TimedOut


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default="conditions.jsonl", help="in tests/checks")
    parser.add_argument("--patience", type=float, default=2, help="seconds for each of SymPy's verdicts")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, interrupt)
    print(
        "| | Right | Wrong | No answer | Timed out | Median a case | In all |\n|---|---|---|---|---|---|---|"
    )
    for name, method in (("hsidsl", with_checker), ("plain SymPy", with_sympy)):
        counts, times = Counter[str](), []
        for case in cases(options.file):
            labels = {rule: label for rule, label in labels_of(case).items() if rule != "defined"}
            program, start = program_of(spec_of(case)), time.process_time()
            verdicts = method(program, list(labels), options.patience)
            times.append(time.process_time() - start)
            for rule, label in labels.items():
                found = verdicts.get(rule, "undecided")
                counts[
                    "right" if found == label else "wrong" if found in ("proved", "refuted") else found
                ] += 1
        cells = " | ".join(str(counts[key]) for key in ("right", "wrong", "undecided", "timed out"))
        print(
            f"| {name} | {cells} | {statistics.median(times) * 1000:.0f} ms | {sum(times):.1f} s |",
            flush=True,
        )
