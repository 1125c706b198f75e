"""A process program: the drift and the diffusion, and each condition's observation and weight."""

import itertools
from typing import Any

import sympy
from sympy import Expr

from hsidsl.checks.bounds import bounds
from hsidsl.codegen import data, formulas, process_method
from hsidsl.codegen.literals import Call, Code
from hsidsl.codegen.module import Module, quote
from hsidsl.codegen.printer import number
from hsidsl.diagnostics import fault
from hsidsl.model import Condition, Formula, Network, Process, Program, Score, Space, Training, t
from hsidsl.model.arithmetic import substitute
from hsidsl.model.arrays import arrays_in
from hsidsl.model.formula import Value
from hsidsl.model.lists import leaves
from hsidsl.model.readings import Readings
from hsidsl.model.state import COORDINATES, DISTANCE, IDENTITY, LAPLACIAN, MEAN, State, X, shape_of

_SUMMARY = """The process, and the same process given an observation Y of its path, are

    dX = b dt + σ dB
    dX = (b + σσᵀ u) dt + σ dB,        u = ∇log p(Y | X_t) = E[∫ β(s) Jᵀ σ⁻ᵀ dB_s | X_t, Y]

where J carries a change of X_t forward to time s, and β is any weight whose integral over [t, T] is 1.
The network learns u. A function of X takes a batch of states, whose first axis is the path."""


def write(program: Program, module: Module) -> None:
    (process,) = program.require(Process)
    learned: list[Condition | Score] = [*program.all(Condition), *program.all(Score)]
    learned.sort(key=lambda block: not block.default)
    if not learned:
        program.require(Condition)
    network, training = program.require(Network, Training)
    module.summary = _summary(program, process)
    module.reserve(*process_method.RESERVED)

    module.section("The process")
    space = program.one(Space)
    grid = data.grid(module, space) if space else None
    diffusion = module.assign("PROCESS", _process(module, program, process, grid))

    module.section("The method. Edits take effect, and a run records those that it was trained with.")
    method = process_method.Method(module, process, learned)
    methods = {block.name: method.of(block) for block in learned}

    module.section("What is learned, the default first")
    conditions = {
        block.name: _condition(module, block, process, grid, methods[block.name])
        if isinstance(block, Condition)
        else module.settings("processes.Score", block, **methods[block.name])
        for block in learned
    }
    named = module.assign("CONDITIONS", conditions)

    module.program(
        "programs.ProcessProgram",
        program.name,
        process=diffusion,
        conditions=named,
        network=module.settings("processes.Perceptron", network, type=None),
        training=module.settings("training.Training", training),
    )


def _summary(program: Program, process: Process) -> str:
    notes = [_SUMMARY]
    if process.bridge:
        notes.append("Here b and σ are those of a trained bridge, frozen and run from X = 0.")
    elif process.state.layout == "field":
        notes.append("X is a function on the grid, and B is a Wiener process of covariance C.")
    if process.manifold == "sphere":
        notes.append("Each increment is projected on the sphere's tangent plane, and follows a great circle.")
    if process.parameters:
        notes.append("A parameter has one value for each path.")
    if program.all(Score):
        notes.append("A `Score` learns ∇log p_t, the score of the process that is not conditioned.")
    return "\n\n".join(notes)


def _process(module: Module, program: Program, process: Process, grid: Code | None) -> Call:
    state, equation = process.state, process.equation
    if not equation:
        written = program.scope.ledger.paths.values()
        bridge, run = (
            module.path(path, path not in written) for path in (process.bridge, process.run) if path
        )
        step = process_method.step(module, process)
        return module.call(
            "processes.FrozenBridge", program=bridge, run=run, grid=grid, steps=process.steps, **step
        )
    parts = process.coefficients(equation.named) or process.coefficients()
    if not parts:
        cure = "write dX = … * dt + … * dB"
        raise fault("process_linear", "b and σ cannot be read off this equation", equation.span, cure)

    names = {symbol: module.variable(symbol.name) for symbol in process.parameters}

    def coefficient(name: str, what: str, value: Value) -> Code:
        tensors = _tensors(module, state, value, grid, names)
        for term in arrays_in(sympy.Tuple(*leaves(value))) if grid else ():
            about = quote(equation, f"{term}, a term of {{}}")
            function = formulas.of_state(module, f"{name}_term", about, term, equation.constants, Code(grid))
            tensors[term] = f"{function}(X)" + f"[:{', None' * len(state.shape)}]" * (not term.extent.axes)
        doc = quote(equation, what + " in {}")
        arguments = ("t", "X", *names.values())
        return module.function(name, value, doc, tensors, equation.constants, parameters=arguments)

    settings: dict[str, Any] = {
        "drift": coefficient("drift", "The drift b", _elementwise(parts.drift, state))
    }
    if parts.pairwise:
        settings["matrix"] = coefficient("diffusion", "σ for each pair of landmarks,", parts.diffusion[0][0])
    elif (diagonal := parts.diagonal) is None:
        exact = [[substitute(entry, equation.constants) for entry in row] for row in parts.diffusion]
        varies = any(entry.free_symbols for entry in leaves(exact))
        settings["matrix"] = (
            coefficient("diffusion", "The matrix σ", parts.diffusion) if varies else _numbers(exact)
        )
    elif set(diagonal) != {1}:
        settings["scale"] = coefficient("diffusion", "The diagonal of σ", _elementwise(diagonal, state))
    settings |= {"horizon": module.scalar(process.horizon), "steps": process.steps}
    settings["refine"] = process.refined or None
    ranges = {each.spelling: (float(each.low), float(each.high)) for each in process.parameters.values()}
    settings["parameters"] = ranges or None
    if not grid:
        step = process_method.step(module, process)
        settings["bounds"] = _bounds(process)
        return module.call("processes.Process", **settings, start=_numbers(state.start), **step)

    noise = data.covariance(module, program)
    assert state.profile
    start = _on_grid(module, "start", state.profile, state, grid)
    step = process_method.step(module, process)
    return module.call("processes.FieldProcess", grid=grid, covariance=noise, **settings, start=start, **step)


def _bounds(process: Process) -> tuple[tuple[Code, ...], ...] | None:
    if not (found := bounds(process)):
        return None
    return tuple(tuple(Code(number(end)) for end in ends) for ends in zip(*found, strict=True))


def _elementwise(lines: list[Expr], state: State) -> Value:
    """One formula in the whole state if every coordinate follows it, and else a formula for each."""
    entries = leaves(state.symbols)
    shared = {substitute(line, {entry: X}) for line, entry in zip(lines, entries, strict=True)}
    if len(shared) == 1 and (len(lines) == 1 or not any(line.has(*entries) for line in shared)):
        return shared.pop()
    return lines


def _tensors(
    module: Module, state: State, value: Value, grid: Code | None, parameters: dict[sympy.Symbol, Code]
) -> dict[sympy.Symbol, str]:
    """Each symbol's code. A coefficient that ignores the state is computed once for all paths."""
    used = sympy.Tuple(*leaves(value)).free_symbols
    if isinstance(value, list):
        entries = {
            entry: f"X[:, {i}]" if state.shape else "X" for i, entry in enumerate(leaves(state.entries))
        }
        entries |= parameters
        if used.isdisjoint(entries):
            return {t: "t"}
        lone_time = any(line.has(t) and not line.has(*entries) for line in leaves(value))
        return entries | {t: "t.expand(len(X))" if lone_time else "t"}
    tensors = {t: "t", X: "X", IDENTITY: "torch.eye(X.shape[1], dtype=X.dtype, device=X.device)"}
    spread = f"[:{', None' * len(state.shape)}]" if state.shape else ""
    tensors |= {symbol: name + spread for symbol, name in parameters.items()}
    calls = {LAPLACIAN: ("laplacian", f"(X, {grid})"), DISTANCE: ("distances", "(X)")}
    calls |= {axis: ("coordinates", f"({grid}, X.device)[{i}]") for i, axis in enumerate(COORDINATES)}
    for symbol, (name, arguments) in calls.items():
        if symbol in used:
            tensors[symbol] = module.call(f"processes.{name}").function + arguments
    return tensors


def _numbers(value: Value) -> Any:
    return tuple(map(_numbers, value)) if isinstance(value, list) else float(value)


def _on_grid(module: Module, name: str, profile: Formula, state: State, grid: Code) -> Call:
    axes = {axis: axis.name for axis in COORDINATES[: len(state.shape)]}
    function = module.function(name, profile.named, quote(profile), axes, profile.constants)
    return module.call("processes.on_grid", function, grid)


def _condition(
    module: Module, block: Condition, process: Process, grid: Code | None, method: dict[str, Any]
) -> Call:
    observation, given, state = block.observation, block.given, process.state
    whole = observation.expr == state.entries
    if grid and isinstance(given, Formula):
        given = _on_grid(module, f"{block.name}_given", given, state, grid)
    elif given is not None:
        given = _numbers(given)
    numbers = ("noise", "above", "below")
    return module.settings(
        "processes.Condition",
        block,
        observation=None,
        observe=None if whole else _observe(module, block.name, observation, state, grid),
        linear=(observation.linear and not whole) or None,
        times=_times(observation, process),
        **{key: _numbers(value) for key in numbers if (value := getattr(block, key)) is not None},
        given=given,
        beta=None,
        **method,
    )


def _times(observation: Readings, process: Process) -> Any:
    times = observation.times
    if observation.any_time:
        return "any"
    if len(set(times)) > 1:
        return _numbers(list(times))
    return None if times[0] == process.horizon else float(times[0])


def _observe(module: Module, name: str, formula: Readings, state: State, grid: Code | None) -> Code:
    if grid and (whole := formula.over_fields) is not None:
        return formulas.of_state(module, f"{name}_observe", quote(formula), whole, formula.constants, grid)
    indices = dict(zip(leaves(state.entries), itertools.product(*map(range, state.shape)), strict=True))
    value, tensors = formula.named, {entry: _subscript(*index) for entry, index in indices.items()}
    tensors[MEAN] = f"X.flatten(1, {len(state.shape)}).mean(1)"
    # A block of entries is a slice, however large it is.
    picked = [indices.get(entry) for entry in leaves(value)]
    if isinstance(value, list) and picked[0] is not None and picked[-1] is not None:
        spans = [range(low, high + 1) for low, high in zip(picked[0], picked[-1], strict=True)]
        shape = shape_of(value)
        sliced = [len(span) > 1 or len(shape) == len(spans) for span in spans]
        kept = tuple(len(span) for span, keep in zip(spans, sliced, strict=True) if keep)
        if picked == list(itertools.product(*spans)) and kept == shape:
            parts = (
                f"{r.start}:{r.stop}" if keep else r.start for r, keep in zip(spans, sliced, strict=True)
            )
            value, tensors = X, {X: _subscript(*parts)}
    return module.function(
        f"{name}_observe", value, quote(formula), tensors, formula.constants, parameters=("X",), role="Y"
    )


def _subscript(*parts: object) -> str:
    return f"X[:, {', '.join(map(str, parts))}]" if parts else "X"
