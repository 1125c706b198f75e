"""Trying torch.compile leaves no trace, and where it fails, training goes on without it."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn
from training.programs import SPECS, compiled, program_in
from training.toy import Toy, assert_same_training, in_processes, train, trained

from hsidsl.runtime import ranks
from hsidsl.runtime.programs import commands
from hsidsl.runtime.runs import Run
from hsidsl.runtime.runs.storage import read
from hsidsl.runtime.training import trainer


def test_training_goes_on_without_a_c_compiler(tmp_path, monkeypatch, capfd):
    def weights(run):
        commands.train(program_in(folder), ["--run", str(tmp_path / run), "--device", "cpu"])
        return read(Run(tmp_path / run).weights_path("forward"))[0]

    folder = compiled(tmp_path, SPECS["marginal"], steps=3)
    eager = weights("eager")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr(trainer, "_compiling_pays", lambda *_: True)
    torch.compiler.reset()
    with torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "nowhere"),)}):
        torch.testing.assert_close(weights("fallen back"), eager, rtol=0, atol=0)
    (note,) = capfd.readouterr().err.splitlines()
    assert "goes on uncompiled" in note and "C++ compiler" in note


@dataclass
class Normalised(Toy):
    """Its forward pass changes buffers, and draws dropout's masks."""

    def build(self):
        model = super().build()
        model.network.insert(1, nn.BatchNorm1d(self.choices["width"]))
        return model


class Compiled(nn.Module):
    """Stands for a compiled model. If it `fails`, it does so halfway through the backward pass."""

    def __init__(self, model, fails):
        super().__init__()
        self.model, self.fails = model, fails

    def forward(self, *batch):
        def refuse(gradient):
            raise RuntimeError("no kernel for this\nand a long explanation")

        def plant(layer, inputs, output):
            if self.fails:
                output.register_hook(refuse)

        with self.model.network[0].register_forward_hook(plant):
            return self.model(*batch)


def train_compiled(path, failing_ranks, set_attribute=setattr):
    def compile_(model, **options):
        return Compiled(model, ranks.rank() in failing_ranks)

    set_attribute(trainer, "_compiling_pays", lambda *_: True)
    set_attribute(torch, "compile", compile_)
    return train(path, Normalised(), steps=4)


@pytest.mark.parametrize("fails", [False, True])
def test_the_trial_changes_no_result(fails, tmp_path, monkeypatch, capsys):
    assert train(tmp_path / "eager", Normalised(), steps=4) == 0
    assert train_compiled(tmp_path / "tried", [0] * fails, monkeypatch.setattr) == 0
    assert_same_training(tmp_path / "tried", tmp_path / "eager")
    assert trained(tmp_path / "tried").summary["compiled"] != fails
    note = "warning: torch.compile failed, so training goes on uncompiled: no kernel for this\n"
    assert capsys.readouterr().err == note * fails


def test_if_one_rank_cannot_compile_none_does(tmp_path):
    assert in_processes(2, train, tmp_path / "eager", Normalised(), steps=4) == [0, 0]
    assert in_processes(2, train_compiled, tmp_path / "tried", [1]) == [0, 0]
    assert_same_training(tmp_path / "tried", tmp_path / "eager")
    assert not trained(tmp_path / "tried").summary["compiled"]
