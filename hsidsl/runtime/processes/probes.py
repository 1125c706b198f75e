"""A process's functions at a few fixed states: whether they changed, and whether an edit can be honoured."""

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.condition import Weight
from hsidsl.runtime.processes.factor import Factor
from hsidsl.runtime.randomness import generator
from hsidsl.runtime.runs import Json, probe


def probe_states(chain: Chain) -> Tensor:
    """Near and far from the start. Rounding in a long simulation cannot have moved them."""
    offsets = _normal(chain, "probes", 6) * chain.tensor([0, 0.01, 0.1, 0.3, 1, 3])[:, None]
    return chain.start + offsets * (1 + chain.start.abs())


def summary(values: Tensor) -> list[float]:
    """A few numbers that change if any of the values does."""
    values = values.reshape(len(values), -1).nan_to_num(0.0, 0.0, 0.0).cpu()
    mix = torch.rand(values.shape[1], generator=generator("summary")).double() + 0.5
    return (values @ mix).tolist() + (values.abs() @ mix).tolist()


def process_settings(chain: Chain) -> Json:
    process = chain.process
    described: Json = {"X0": summary(chain.start), "T": float(process.horizon), "steps": chain.steps}
    if process.prior:  # a network's rounding varies with the device
        return described | {"bridge": process.prior.checksum}
    x, noise = probe_states(chain), _normal(chain, "probe noise", 1)
    if process.parameters:
        described["parameters"] = dict(process.parameters)
        chain = chain.at(
            chain.ranges[0].lerp(
                chain.ranges[1], _normal(chain, "parameters", len(x), len(process.parameters)).sigmoid()
            )
        )
    paces = (1 + chain.times[:-1] / process.horizon).tolist()
    steps = [(chain.increment(k, x), pace) for k, pace in enumerate(paces)]
    shifts = [step.shift * pace for step, pace in steps]
    kicks = [step.factor.times(noise.expand_as(x)) * pace for step, pace in steps]
    drift, diffusion = (summary(torch.stack(each).sum(0)) for each in (shifts, kicks))
    return described | {"drift": drift, "diffusion": diffusion, "sphere": chain.on_sphere}


def weight_setting(weight: Weight, chain: Chain) -> str | list[float]:
    return probe(weight.source, 0, chain.process.horizon) if callable(weight.source) else weight.source


def require_exact_weights(chain: Chain) -> None:
    """Refuses a step under which the importance weights would not give Y's density."""
    x = probe_states(chain)
    for k in (0, chain.steps // 2, chain.steps - 1):
        # The first row keeps its state, and has other companions.
        steps = [_gaussian_step(chain, k, states) for states in (x, x[:1].repeat(len(x), 1))]
        first, second = (step.at(torch.ones_like(x))[0] for step in steps)
        if not torch.allclose(first, second, rtol=1e-4, equal_nan=True):
            raise UserError(
                "a path's `step` must depend on its own time and state alone, and not on other paths or on "
                "random numbers of its own: the importance weights could not allow for them."
            )
    if chain.on_sphere:
        _require_one_to_one(chain, x / x.norm(dim=1, keepdim=True))


def _gaussian_step(chain: Chain, k: int, x: Tensor) -> Increment:
    step = chain.increment(k, x)
    if not (isinstance(step, Increment) and isinstance(step.factor, Factor)):
        raise UserError(
            "`step` must return Increment(shift, factor), with factor a multiple of chain.diffusion(t, x). "
            "The guide, the landing on Y and the importance weights need a Gaussian step."
        )
    shift, scale = torch.as_tensor(step.shift), step.factor.scale
    if shift.shape != x.shape or scale.shape not in {(r, c) for r in (1, len(x)) for c in (1, chain.size)}:
        raise UserError(
            f"for states of shape {tuple(x.shape)}, `step` gave a shift of shape {tuple(shift.shape)} and "
            f"scaled the diffusion by {tuple(scale.shape)}. Keep one row for each path."
        )
    return step


def _require_one_to_one(chain: Chain, x: Tensor) -> None:
    """The landing finds one increment that reaches Y, so no other likely one may."""
    tangent = _normal(chain, "directions", len(x))
    tangent = tangent - x * (x * tangent).sum(1, keepdim=True)
    tangent = tangent / tangent.norm(dim=1, keepdim=True)
    lengths = chain.tensor(range(61))[:, None, None] / 20
    reached = chain.move(x.repeat(len(lengths), 1), (lengths * tangent).flatten(0, 1)).reshape(-1, *x.shape)
    angles = torch.atan2((reached * tangent).sum(2), (reached * x).sum(2))[..., None]
    on_circle = torch.allclose(reached, angles.cos() * x + angles.sin() * tangent, atol=1e-6)
    if not (on_circle and (angles.diff(dim=0) > 0).all()):
        raise UserError(
            "`great_circle` must keep a state on the unit sphere, and take it further in the increment's "
            "direction the longer the increment is, up to a length of 3. Or Y's density would be wrong."
        )


def _normal(chain: Chain, purpose: str, rows: int, size: int | None = None) -> Tensor:
    """Stored settings depend on these keys."""
    return chain.tensor(torch.randn(rows, size or chain.size, generator=generator("survey", purpose)))
