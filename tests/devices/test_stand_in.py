"""The stand-in keeps CUDA's rules, and so finds faults that are planted in a program."""

import copy
import re
from functools import partial

import numpy as np
import pytest
import torch
from devices.kinds import KINDS, sampled, trained
from devices.stand_in import WrongDevice, stand_in
from torch import nn

from hsidsl import compiler
from hsidsl.runtime import randomness
from hsidsl.runtime.domains.basis import Waves

# `x` and `rows` are on the device, and `host` and `host_rows` on the CPU. A real GPU runs these too.
ON_THE_DEVICE = [
    "y = x * torch.tensor(2.0)",
    "y = torch.tensor(2.0) - x",
    "y = x[host_rows]",
    "y = x[1:].T.detach()",
    "y = x.copy_(host)",
    "y = x; y[:1] = host[:1]",
    "y = x; y[rows] = torch.tensor(1.0)",
    "y = torch.zeros_like(x)",
    "y = x.new_tensor([1.0])",
    "y = host.to(x)",
    "y = host.pin_memory().to(x.device, non_blocking=True)",
    "y = torch.as_tensor(host, device=x.device)",
    "y = torch.randn(2, device=x.device, generator=torch.Generator(x.device))",
    "y = copy.deepcopy(nn.Linear(3, 1).to(x.device))(x)",
    "layer = nn.Linear(3, 1).to(x.device); layer(x).sum().backward(); y = layer.bias.grad",
    "(y,) = torch.autograd.grad(x.requires_grad_().cpu().sum(), x)",
]
ON_THE_HOST = [
    "y = x.cpu()",
    "y = host.copy_(x)",
    "y = host; y[:1] = x[:1]",
    "y = host[rows[0]]",
    "y = host.expand_as(x)",
    "y = torch.from_numpy(x.numpy(force=True))",
    "y = host; y.to(x.device); torch.as_tensor(y, device=x.device)",
    "(y,) = torch.autograd.grad(host.requires_grad_().to(x.device).sum(), host)",
]
REFUSED = [
    "x + host",
    "x * torch.ones(1)",
    "host * x.sum()",
    "torch.tensor(0.0).add_(x.sum())",
    "torch.stack([x.sum(), host.sum()])",
    "host[rows]",
    "x[rows] = host",
    "x.index_select(0, host_rows)",
    "x.numpy()",
    "np.asarray(x)",
    "x.pin_memory()",
    "rows @ rows",
    "nn.Linear(3, 1)(x)",
    "torch.randn(2, device=x.device, generator=torch.Generator())",
    "torch.randn(2, generator=torch.Generator(x.device))",
]
WAITING = [
    "float(x.sum())",
    "x.cpu()",
    "host.to(x.device)",
    "x.new_tensor([1.0])",
    "x[x > 0]",
    "x[host_rows]",
]


def operands(device):
    names = {"torch": torch, "nn": nn, "np": np, "copy": copy}
    names |= {"x": torch.ones(2, 3, device=device), "rows": torch.arange(2, device=device)}
    return names | {"host": torch.ones(2, 3), "host_rows": torch.arange(2)}


@pytest.mark.parametrize("statement", ON_THE_DEVICE + ON_THE_HOST)
def test_a_result_lies_where_cuda_puts_it(statement, device):
    exec(statement, names := operands(device))
    assert names["y"].device == (device if statement in ON_THE_DEVICE else torch.device("cpu"))


@pytest.mark.parametrize("statement", REFUSED)
def test_what_cuda_refuses_is_refused(statement, device):
    names = operands(device)
    with pytest.raises((WrongDevice, RuntimeError, TypeError)):
        exec(statement, names)
    exec(statement.replace("x.pin_memory()", "x"), operands("cpu"))  # so it is the device that is to blame


@pytest.mark.parametrize("statement", WAITING)
def test_waiting_for_the_device_is_noticed(statement, device):
    names = operands(device)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises((WrongDevice, RuntimeError), match="waits|synchroniz"):
            exec(statement, names)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def attribute_for_a_buffer(patch):
    patch.setattr(Waves, "register_buffer", lambda self, name, value, **_: setattr(self, name, value))


def generator_on_the_cpu(patch):
    patch.setattr(randomness, "generator", lambda *key, device, made=randomness.generator: made(*key))


def constant_in(function, patch):
    """The generated function multiplies its result by a 1 that was made without `device=`."""

    def write(files, *arguments, original=compiler.write):
        last_line = rf"(?s)(\ndef {function}\(.*?\n    return )([^\n]*)"
        text, count = re.subn(last_line, r"\1(torch.ones(1) * (\2)).squeeze(0)", files["model.py"])
        assert count == 1
        original(files | {"model.py": text}, *arguments)

    patch.setattr(compiler, "write", write)


FAULTS = {
    "a plain attribute for a buffer": attribute_for_a_buffer,
    "a generator on the CPU": generator_on_the_cpu,
    "a constant in the loss": partial(constant_in, "loss"),
    "a constant in the solver's step": partial(constant_in, "step"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_passes_on_the_cpu_and_fails_on_the_stand_in(fault, tmp_path, monkeypatch):
    def drawn(folder, device):
        kind = KINDS["gaussian source"]
        return sampled(kind, trained(kind, folder, device), folder, device)["samples"]

    FAULTS[fault](monkeypatch)
    assert np.isfinite(drawn(tmp_path / "cpu", "cpu")).all()
    with stand_in() as device, pytest.raises(WrongDevice):
        drawn(tmp_path / "device", device)
