"""The part of `hsidsl explain` about a process: its coefficients, and what each condition learns."""

import sympy

from hsidsl.checks.analysis import budget
from hsidsl.checks.bounds import bounds
from hsidsl.checks.explain.typeset import Document
from hsidsl.checks.process import partial_noise
from hsidsl.model import Condition, Process, Program, Score
from hsidsl.model.condition import s
from hsidsl.model.lists import leaves

OPTIMAL_POWER = sympy.Rational(618, 1000)
MOST_SHOWN = 16  # entries of a list
SHARES = {
    "first": "1",
    "last": "0",
    "average": "dt/(T - t_k)",
    "window": "max(dt/(T - t_k), dt/w)",
    "learned": "λ(t_k, X_k, Y)",
}
ASSUMED = (
    "Paths stay finite and meet no singular $σ$, and $Y$ has a density at the value given. Sampling "
    "measures all three, and fails if its paths do not cover the observation.",
)


def explain_process(page: Document, program: Program, process: Process) -> None:
    page.heading("Process")
    page.show("dX = b dt + σ dB,  T = {},  dt = {}", process.horizon, process.horizon / process.steps)
    if process.refined:
        page.say("That is the longest step. Sampling shortens it until the density settles.")
    _coefficients(page, process)
    for symbol, parameter in process.parameters.items():
        page.show("{} < {} < {}", parameter.low, symbol, parameter.high)
    if conditions := program.all(Condition):
        page.heading("Estimator")
        page.say("$A_k$ is the Jacobian of step $k$, and $z_k$ is its noise over $σ dt$. Back from the end,")
        page.show("D_k = λ_k z_k + (1 - λ_k) S_{k+1},  S_k = A_k^T D_k - λ_k ∇log |det σ|")
        page.say(
            "Given $X_k$ and $Y$, the mean of $S_k$ is $∇log p(Y | X_k)$, and the mean $d$ of $D_k$ gives "
            "the conditioned step's mean $X_k + (b + σ σ^T d) dt$. The last $λ$ is 1."
        )
    for condition in conditions:
        _condition(page, condition, process)
    for score in program.all(Score):
        page.heading(f"Score `{score.name}`")
        page.show("R_{k+1} = -λ_k z_k + (1 - λ_k) A_k^{-T} (R_k - ∇log |det A_k|)")
        page.show("λ_k = max(dt/t_{k+1}, dt/w)" if score.weight == "window" else "λ_k = dt/t_{k+1}")
        page.say("The mean of $R_k$ given $X_k$ is $∇log p_k(X_k)$.")


def _coefficients(page: Document, process: Process) -> None:
    if not process.equation:
        page.say("The trained bridge's denoiser gives the drift, on a clock $θ(t)$, from $X = 0$:")
        page.show("b = θ' (E[x1 | X] - X)/(1 - θ),  σ σ^T = θ' C")
    elif parts := process.coefficients(process.equation.named):
        _show(page, "b", parts.drift)
        if diagonal := parts.diagonal:
            _show(page, "σ", diagonal if len(set(diagonal)) > 1 else diagonal[:1])
        for i, row in enumerate([] if diagonal else parts.diffusion[:MOST_SHOWN]):
            _show(page, f"σ[{i}]", row)
        with budget():
            partial = not parts.pairwise and partial_noise(parts)
        if partial:
            page.say(
                "The noise reaches some directions only through the drift. $σ$ has no inverse, so the "
                "network predicts each step's own noise, as with $λ = 1$."
            )
    for x, ends in zip(leaves(process.state.entries), bounds(process) or (), strict=False):
        for end in filter(lambda end: end.is_finite, ends):
            page.say("The noise dies at an edge of the domain, where paths are held:")
            page.show("{} = {}", x, end)
    if process.manifold == "sphere":
        page.say("Each increment is projected on the sphere's tangent plane, and follows a great circle.")


def _condition(page: Document, condition: Condition, process: Process) -> None:
    page.heading(f"Condition `{condition.name}`: {condition.method}")
    observed, times = condition.observation.expr, condition.observation.times
    if observed == process.state.entries and set(times) == {process.horizon}:
        page.show("Y = X(T)")
    elif condition.observation.over_fields is not None:
        page.show("Y = {}", condition.observation.over_fields)
    else:
        _show(page, "Y", leaves(observed))
    if condition.observation.any_time:
        page.say("The event counts if it holds at any step up to $T$.")
    elif set(times) != {process.horizon}:
        page.say("Its numbers are read at these times, at each of which $λ$ is 1.")
        _show(page, "t", list(times))
    for key, sign in (("above", ">"), ("below", "<")):
        if (threshold := getattr(condition, key)) is not None:
            _show(page, "Y", leaves(threshold), sign)
    if condition.noise is not None:
        page.say("$Y$ is measured with Gaussian noise.")
    if condition.given is None and not condition.event:
        page.say("One training serves every value of $Y$.")
    if condition.beta or condition.weight == "optimal":
        page.show("λ_k = β(t_k) dt / ∫_{t_k}^T β ds")
        weight = condition.beta.expr if condition.beta else (process.horizon - s) ** OPTIMAL_POWER
        _show(page, "β(s)", leaves(weight))
    elif condition.weight == "reparametrisation":
        page.show("λ_k = dt/(T - t_k),  S_k = A_k^T z_k - ∇log |det σ| + D_k - z_k")
    else:
        page.show(f"λ_k = {SHARES[condition.weight]}")


def _show(page: Document, name: str, entries: list[sympy.Expr], sign: str = "=") -> None:
    slots = ", ".join(["{}"] * len(entries[:MOST_SHOWN]) + ["..."] * (len(entries) > MOST_SHOWN))
    page.show(
        f"{name} {sign} [{slots}]" if len(entries) > 1 else f"{name} {sign} {slots}", *entries[:MOST_SHOWN]
    )
