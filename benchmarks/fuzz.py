"""Fuzz the compiler: python benchmarks/fuzz.py [--minutes 10] [--seed 0].

Half of the inputs are the example specs with random edits, and half are specs of random formulas. A find is a
traceback, an input that takes too long, or a proof that a sampled value contradicts. Times are CPU times.
"""

import argparse
import contextlib
import faulthandler
import math
import random
import re
import signal
import time
import traceback
from collections import Counter
from pathlib import Path

from hsidsl.checks import check
from hsidsl.checks.analysis import Function
from hsidsl.checks.explain import explain_program
from hsidsl.checks.floats import computed
from hsidsl.checks.periodic_kernels import periods
from hsidsl.codegen import generate
from hsidsl.diagnostics import Source, SpecError
from hsidsl.model import Covariance, Sampler, Schedule, Space, resolve, t

SPECS = [path.read_text("utf-8") for path in sorted((Path(__file__).parents[1] / "specs").glob("*.hsi"))]
TOKEN = re.compile(r"[\d.]+|\w+|\s+|.", re.DOTALL)
NUMBERS = ["1", "2", "3", "0.5", "0.3", "pi", "7", "0.01", "1/3", "sqrt(2)"]
EXTREMES = ["0", "1e-30", "1e30", "999", "0.123456789", "1e-300", "1e300", "9^9^9", "-1", "exp(-1e5)"]
NOISE = [
    *"(){}[],=^*/-'\"\\#∝×Δ∇²−\t\r\n\0\ufeff\u202e",
    "extends",
    "auto",
    "allow",
    "**",
    "(" * 60,
    *EXTREMES,
]
COUPLING = 'coupling { data = file("d.npz"), x0 = field("a"), x1 = field("u") }'
FUNCTIONS = ["sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "abs", "sinh", "cosh", "asinh", "atan", "erf"]


class TooSlow(BaseException):
    """Not an Exception, so that nothing in the product can swallow it."""


def formula(rng: random.Random, variable: str, depth: int) -> str:
    if depth == 0:
        number = rng.choice(EXTREMES if rng.random() < 0.1 else NUMBERS)
        return rng.choice(
            [variable, variable, f"(1 - {variable})", f"({variable} + {number})", f"({number})"]
        )
    a, b = formula(rng, variable, depth - 1), formula(rng, variable, rng.randrange(depth))
    power = rng.choice(EXTREMES if rng.random() < 0.15 else [*NUMBERS, "-1", "-2", "-0.5", b])
    calls = [f"{rng.choice(FUNCTIONS)}({a})" for _ in range(3)] + [f"{rng.choice(['min', 'max'])}({a}, {b})"]
    return rng.choice(
        [f"({a} + {b})", f"({a} - {b})", f"({a}*{b})", f"({a}/{b})", f"({a})^({power})", *calls]
    )


def invented(rng: random.Random) -> str:
    def of(variable: str) -> str:
        return formula(rng, variable, rng.randrange(1, 5))

    def number() -> str:
        return rng.choice(EXTREMES if rng.random() < 0.2 else NUMBERS)

    space = (
        f"space {{ D = {rng.choice(['box(8)', 'torus(8, 8)', 'box(4, 4, basis = dirichlet) × torus(4)'])} }}"
    )
    clock = rng.choice(["θ' = auto", f"θ'(t) ∝ {of('t')}", f"θ'(t) ∝ t*(1 - t)*{of('t')}"])
    sampler = f"sampler s {{ ε = {rng.choice(NUMBERS + EXTREMES)}, {clock}, solver = em2 }}"
    kernels = [
        f"{rng.choice(['rbf', 'matern'])}({size})" for size in (number(), f"[{number()}, {number()}]", "0.1")
    ]
    terms = [f"{number()}*{rng.choice([*kernels, of('Δ')])}" for _ in range(rng.randint(1, 3))]
    wave = rng.choice(["sin(pi*r)^2", "abs(sin(pi*r))", "cos(2*pi*r)", "cos(3*pi*r)^2"])
    event = f"condition {{ Y = {of('X(t)')}, above = 1 }}"
    published = f"{space}\n{COUPLING}\ntraining {{ objective = velocity_denoiser }}"
    return rng.choice(
        [
            f"{space}\n{COUPLING}\ncovariance {{ C = {rng.choice('++-*').join(terms)} }}",
            f"space {{ D = torus(8, 8) }}\n{COUPLING}\ncovariance {{ k(r) = {of(f'({wave})')} }}",
            f"{space}\ncovariance {{ k(r) = exp(-{of(f'({wave})')}) }}",
            f"{published}\nsampler s {{ ε(t) = {of('t')}, {clock}, solver = em2, steps = 9 }}",
            f"{space}\n{COUPLING}\nsampler s {{ ε(t) = {of('γ(t)')} }}\nbridge back {{ given = x1 }}",
            f"process {{ dX = {of('X')}*dt + dB, X0 = {number()} }}\n{event}",
            f"schedule {{ {rng.choice('αβγ')}(t) = {of('t')} }}",
            f"schedule {{ β(t) = t + t*(1 - t)*{of('t')} }}",
            f"schedule {{ γ(t) = sqrt(t*(1 - t))*{of('t')} }}\n{sampler}\nbridge back {{ given = x1 }}",
            sampler,
            f"{space}\ncovariance {{ spectrum(k) = {of('k')} }}",
            f"{space}\ncovariance {{ k(r) = exp(-r)*{of('r')} }}",
            f"training {{ objective = velocity_denoiser, weight(t) = {of('t')} }}",
        ]
    )


def edited(rng: random.Random) -> str:
    tokens = TOKEN.findall(rng.choice(SPECS))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(tokens))
        choices = ["", rng.choice(NOISE), rng.choice(TOKEN.findall(rng.choice(SPECS))), formula(rng, "t", 2)]
        tokens[at] = rng.choice(choices) + rng.choice(["", tokens[at]])
    return "".join(tokens)


def exercise(text: str, explain: bool) -> list[str]:
    """The verdicts on a spec, after holding its proofs of positivity against samples."""
    try:
        program, faults = resolve(Source("fuzz.hsi", text))
    except SpecError:
        return []
    verdicts, failures = check(program)
    if not (faults or failures):
        with contextlib.suppress(SpecError):
            compile(generate(program, Path("generated"))["model.py"], "model.py", "exec")
    if explain and not faults:
        explain_program(program, latex=len(text) % 2 == 0)
    proved = {v.rule for v in verdicts} - {v.rule for v in verdicts if v.verdict != "proved"}
    for sampler in program.all(Sampler) if "epsilon_nonnegative" in proved else ():
        assert not any(value < 0 for _, value in Function(sampler.epsilon.expr, t).samples()), "ε"
    for covariance in program.all(Covariance) if {"positive_definite", "trace_class"} <= proved else ():
        if periods(part := covariance.parts[0], program.all(Space)):
            values = [computed(part.formula.expr)(n / 32) for n in range(32)]
            modes = [sum(x * math.cos(math.pi * m * n / 16) for n, x in enumerate(values)) for m in range(17)]
            assert not min(modes) < -1e-9 * max(modes), "positive_definite"
    if (schedule := program.one(Schedule)) and schedule.declared:
        for rule, function in (("nonnegative", schedule.beta), ("gamma_positive", schedule.gamma)):
            if rule in proved:
                assert not any(value < 0 for _, value in Function(function.expr, t).samples()), rule
    return [verdict.verdict for verdict in verdicts]


def interrupt(*_: object) -> None:
    raise TooSlow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=10, help="seconds that one input may take")
    options = parser.parse_args()
    rng, counts, finds, slowest = random.Random(options.seed), Counter[str](), Counter[str](), 0.0
    signal.signal(signal.SIGPROF, interrupt)
    while (start := time.process_time()) < 60 * options.minutes:
        text, explain = rng.choice([edited, invented])(rng), rng.random() < 0.1
        counts["inputs"] += 1
        try:
            # A signal cannot interrupt C code, so this stops the run with a traceback instead.
            faulthandler.dump_traceback_later(30 * options.patience, exit=True)
            signal.setitimer(signal.ITIMER_PROF, options.patience)
            counts.update(exercise(text, explain))
        except (Exception, TooSlow) as error:
            frames = [
                frame for frame in traceback.extract_tb(error.__traceback__) if "hsidsl" in frame.filename
            ]
            place = " < ".join(f"{Path(frame.filename).name}:{frame.name}" for frame in frames[:-6:-1])
            finds[kind := f"{type(error).__name__} in {place}"] += 1
            if finds[kind] == 1:
                print(f"{kind}: {str(error)[:100]}\n{text!r}\n", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        slowest = max(slowest, time.process_time() - start)
    print(f"{dict(counts)}; the slowest input took {slowest:.1f} s; {finds.total()} finds")
    raise SystemExit(bool(finds))


if __name__ == "__main__":
    main()
