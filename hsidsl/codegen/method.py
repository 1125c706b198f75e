"""The losses and the solvers' steps that a program of bridges uses, each from its template."""

from hsidsl.codegen.functions import define
from hsidsl.codegen.literals import Code
from hsidsl.codegen.module import Module
from hsidsl.model import Bridge, Coupling, Program, Sampler, Training


def weights(module: Module, program: Program) -> dict[str, Code]:
    """The functions of t that multiply the published losses."""
    (training,) = program.require(Training)
    formulas = {"weight": training.weight, "denoiser_weight": training.denoiser_weight}
    module.section("What is minimised")
    used = {name: f for name, f in formulas.items() if f and training.objective == "velocity_denoiser"}
    return {name: define(module, name, formula) for name, formula in used.items()}


def losses(module: Module, program: Program, weights: dict[str, Code]) -> dict[str, Code]:
    """Each bridge's loss."""
    kinds = {bridge.name: _objective(program, bridge) for bridge in program.all(Bridge)}
    factors = {
        key: f"{weights[key]}(at.t) * " if key in weights else "" for key in ("weight", "denoiser_weight")
    }
    alone = len(set(kinds.values())) == 1
    module.section("What is minimised")
    return {
        name: module.method(f"bridges/{kind}_loss", "loss" if alone else f"{kind}_loss", **factors)
        for name, kind in kinds.items()
    }


def steps(module: Module, program: Program) -> dict[str, Code]:
    """The step of each solver that a sampler uses, and the exponential one if calibration needs it."""
    solvers = list(dict.fromkeys(sampler.solver for sampler in program.all(Sampler)))
    module.section("How a draw is made")
    defined = {}
    for solver in solvers:
        increment = None if solver == "exponential" else module.method("bridges/increment", "increment")
        name = "step" if len(solvers) == 1 else f"{solver}_step"
        defined[str(solver)] = module.method(f"bridges/{solver}_step", name, increment=increment)
    if "exponential" not in defined and any(is_calibrated(program, each) for each in program.all(Bridge)):
        module.section("What the spread is calibrated with when training ends. No sampler takes this step.")
        defined["exponential"] = module.method("bridges/exponential_step", "calibration_step")
    return defined


def is_calibrated(program: Program, bridge: Bridge) -> bool:
    (coupling,) = program.require(Coupling)
    return _objective(program, bridge) == "conditional" and coupling.pairing == "paired"


def _objective(program: Program, bridge: Bridge) -> str:
    coupling, training = program.require(Coupling, Training)
    if training.objective == "velocity_denoiser":
        return "published"
    unrelated = coupling.x0 == "gaussian" or coupling.pairing == "independent"
    return "unconditional" if unrelated and bridge.type == "conditional" else bridge.type
