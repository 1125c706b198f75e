"""The method of a process program: the step, and each block's weight, recursion and loss."""

from typing import Any

from hsidsl.checks.explain.process import OPTIMAL_POWER
from hsidsl.codegen.literals import Call, Code
from hsidsl.codegen.module import Module, quote
from hsidsl.model import Condition, Process, Score
from hsidsl.model.condition import s

RESERVED = ("weight", "learned_weight", "adjoint", "score_lemma", "great_circle", "transport")
_ON_THE_SPHERE = "\n    Vectors are transported along the sphere, where the radial noise moves nothing."


def step(module: Module, process: Process) -> dict[str, Code]:
    """The process's keywords."""
    keywords = {"step": module.method("processes/step", "step")}
    if process.manifold == "sphere":
        keywords["sphere"] = module.method("processes/great_circle", "great_circle")
    return keywords


class Method:
    """Defines each function once. One that has no rival gets the plain name, such as `loss`."""

    def __init__(self, module: Module, process: Process, blocks: list[Condition | Score]) -> None:
        self.module, self.sphere, self.blocks = module, process.manifold == "sphere", blocks
        self.betas = {
            block.name: module.function(
                f"{block.name}_beta", beta.named, quote(beta), {s: "s"}, beta.constants, role="β"
            )
            for block in blocks
            if isinstance(block, Condition) and (beta := block.beta)
        }

    def of(self, block: Condition | Score) -> dict[str, Any]:
        """The block's keywords."""
        weight, mixed = self._weight(block), len({each.kind for each in self.blocks}) > 1
        name = f"{block.kind}_loss" if mixed else "loss"
        if isinstance(block, Score):
            lemma = self.module.method("processes/score_lemma", "score_lemma")
            return {
                "weight": weight,
                "lemma": lemma,
                "loss": self.module.method("processes/score_loss", name),
            }
        adjoint = self._adjoint(block)
        template = "processes/loss"
        if block.method == "reference":
            template += "_reference"
            if any(isinstance(each, Condition) and each.method == "guided" for each in self.blocks):
                name = "reference_loss"
        return {"weight": weight, "adjoint": adjoint, "loss": self.module.method(template, name)}

    def _weight(self, block: Condition | Score) -> Call:
        module, slots = self.module, {}
        source, kind = self.betas.get(block.name, block.weight), self._kind_of_weight(block)
        template, name = f"weight_{kind}", f"{kind}_weight"
        if isinstance(block, Score):
            template = f"score_weight_{block.weight}"
        elif block.beta:
            template = "weight_beta"
            slots = {
                "beta": f"{source}(times.t[:, 0] + times.dt / 2).reshape(len(times.t), -1)",
                "note": "β is read at each step's middle, since it may be infinite at an end.",
            }
        elif kind == "optimal":
            template, power = "weight_beta", float(OPTIMAL_POWER)
            slots = {
                "beta": f"times.left**{power}",
                "note": f"β(s) ∝ (T − s)^{power} is the authors' choice.",
            }
        if len(set(map(self._kind_of_weight, self.blocks))) == 1:
            name = "weight"
        shares, learned = module.method(f"processes/{template}", name, **slots), None
        if kind == "window" and block.weight == "learned":
            learned = module.method("processes/weight_learned", "learned_weight")
        return module.call("processes.Weight", source, shares, learned=learned)

    def _kind_of_weight(self, block: Condition | Score) -> str:
        """Blocks of one kind have the same formula for λ."""
        if isinstance(block, Score):
            return f"score_{block.weight}"
        named = {"learned": "window", "reparametrisation": "average"}.get(block.weight, block.weight)
        return self.betas.get(block.name, named)

    def _adjoint(self, block: Condition) -> Code:
        template, name = "adjoint", "adjoint"
        if _reparametrised(block):
            template = "adjoint_reparametrised"
            if not all(_reparametrised(each) for each in self.blocks if isinstance(each, Condition)):
                name = "reparametrised_adjoint"

        def carry(vector: str, to: str) -> str:
            if not self.sphere:
                return vector
            return f"{self.module.runtime('processes.transport')}({vector}, x, {to})"

        tangential, note = (" * (1 - 1 / x.shape[1])", _ON_THE_SPHERE) if self.sphere else ("", "")
        return self.module.method(
            f"processes/{template}", name, carry=carry, tangential=tangential, note=note
        )


def _reparametrised(block: Condition) -> bool:
    return block.weight == "reparametrisation" and not block.beta
