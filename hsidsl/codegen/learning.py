"""The network and the training, as settings."""

from hsidsl.codegen.functions import define
from hsidsl.codegen.literals import Call
from hsidsl.codegen.module import Module
from hsidsl.model import Network, Program, Training


def network(module: Module, program: Program) -> Call:
    (block,) = program.require(Network)
    return module.settings("networks.Network", block)


def training(module: Module, program: Program) -> Call:
    (block,) = program.require(Training)
    module.section("The weights of the losses")
    formulas = {"weight": block.weight, "denoiser_weight": block.denoiser_weight}
    weights = {name: define(module, name, formula) for name, formula in formulas.items() if formula}
    return module.settings("training.Training", block, **weights)
