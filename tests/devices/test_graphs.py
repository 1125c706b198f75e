"""A step or a solve that is replayed from a graph does what it does when it is launched one by one."""

import itertools
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from devices.kinds import BRIDGES, KINDS, compiled, drawing, no_waiting, ready, trained, warm_learner
from devices.recordings import graphs
from torch.nn.parallel import DistributedDataParallel
from training.toy import Toy, in_processes

from hsidsl.runtime import ranks, replay
from hsidsl.runtime.bridges import curriculum
from hsidsl.runtime.training import learner as learning
from hsidsl.runtime.training.learner import Learner
from hsidsl.runtime.training.plan import Plan

RECORDED = replay.WARM_CALLS + replay.REHEARSALS + 1  # calls, after which there is a graph
# These take the same steps as another kind does. benchmarks/launches.py records them all.
ALIKE = {"3d", "finer input", "coarser input", "uneven errors", "fixed sensors", "drifting", "invariants"}
ALIKE |= {"readings", "filter", "complex", "marginal velocity_denoiser", "velocity_denoiser", "mlp", "2d"}
ALIKE |= {"too dense to krige", "uno", "parameters", "two-valued"}
STEPPING = [*(name for name in BRIDGES if name not in ALIKE), "number", "score"]
SOLVING = {"1d with each solver": ["exponential", "euler"], "marginal": ["exponential"], "fno": [None]}
SOLVING |= {"gaussian source": [None], "sensors on meshes": [None], "named spaces": [None]}


def assert_same(found, expected, device):
    """A real GPU's sums need not keep their order, and bfloat16 magnifies that."""
    if torch.cuda.get_device_name(device) == "stand-in":
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    else:
        found, expected = (torch.cat([x.cpu().flatten() for x in each]) for each in (found, expected))
        assert (found - expected).norm() < 0.05 * expected.norm()


def moves(learner, start):
    """What two more steps log, and how far they take each tensor from `start`."""
    logged = [learner.step(step, 0.01 / step) for step in (RECORDED, RECORDED + 1)]
    learned = {key: x for key, x in learner.state().items() if x.is_floating_point() and "task/" not in key}
    return [*logged, *((x - start[key]).nan_to_num() for key, x in learned.items())]


@pytest.mark.parametrize("name", STEPPING)
def test_a_replayed_step_is_the_step_of_a_resumed_run(name, device, tmp_path):
    learner = warm_learner(ready(KINDS[name], tmp_path, device), device, steps=RECORDED)
    assert learner.replay.recorded
    start = {key: x.clone() for key, x in learner.state().items()}
    with nullcontext() if name == "transport" else no_waiting():  # The host solves a transport plan.
        replayed = moves(learner, start)
    learner.restore({key: x.clone() for key, x in start.items()})
    assert_same(replayed, moves(learner, start), device)
    assert not learner.replay.recorded
    for sampler in SOLVING.get(name, ()):
        simulator, draw = drawing(learner, sampler)
        launched = [draw(number) for number in range(RECORDED)][:2]
        assert simulator.replay.recorded
        assert_same([draw(0), draw(1)], launched, device)


@pytest.mark.parametrize("name", ["amortised", "bounded", "landmarks", "frozen bridge"])
def test_a_replayed_round_of_paths_gives_the_same_examples(name, device, tmp_path):
    learner = warm_learner(ready(KINDS[name], tmp_path, device), device, steps=1)
    task, found = learner.task, []
    for task.round in (
        *range(RECORDED - 1),
        0,
    ):  # Later rounds have other values, and fewer paths of the guide's own.
        with torch.no_grad():
            columns, weights = task.simulate(learner.model, task.round)
        found.append([x.nan_to_num(0, 0, 0) for x in (*columns, weights)])
    assert task.walks.replay.replays
    assert_same(found[-1], found[0], device)


def test_what_the_host_decides_later_reaches_the_graph(device, tmp_path, monkeypatch):
    """A review brings new turns, and then μ is held at its best weights."""
    monkeypatch.setattr(curriculum, "FIRST_REVIEW", 8)
    monkeypatch.setattr(curriculum, "TOLERATED_ASYMMETRY", 1e9)  # it has learned too little to judge yet
    learner = warm_learner(compiled(KINDS["coarser input"], tmp_path), device, steps=RECORDED)
    assert learner.replay.recorded
    learner.step(8, 0.01)
    assert len(learner.task.curriculum.turns) > 1 and not learner.replay.recorded
    stopping, weights = learner.task.stopping, list(learner.model.regression.parameters())
    stopping.stopped, stopping.best = True, [x.detach().clone() for x in weights]
    for step in range(9, 9 + RECORDED):
        learner.step(step, 0.01)
    assert learner.replay.recorded and all(map(torch.equal, weights, stopping.best))


@pytest.mark.parametrize("sampler", ["quick", None])
def test_a_replayed_rollout_recalls_its_random_numbers(sampler, device, tmp_path):
    program, found = trained(KINDS["lag"], tmp_path, device), []
    for enabled in (True, False):
        bridge = program.load(tmp_path / "run", device=device)
        bridge.simulator.replay.enabled = enabled
        bridge.stepping = replace(
            bridge.stepping, memory=0.5, anchored=False, amplitudes=torch.ones(8, 1, device=device)
        )
        rollout = bridge.sample(tmp_path / "line-inputs.npz", 2, sampler, rollout=RECORDED + 2)
        recorded = [take for take in bridge.simulator.replay.takes if take.graph]
        assert len(recorded) == enabled * (2 if sampler else 1)  # μ's, and the solver's
        found.append([torch.from_numpy(rollout.samples)])
    assert_same(*found, device)


COUNTER = itertools.count()
UNRECORDABLE = {
    "waits for the GPU": lambda x: x * x.sum().item() * 0 + x,
    "operations change": lambda x: x + (x - x) * next(COUNTER),
    "operations change ": lambda x: x + 0 * torch.tensor(np.random.rand()),
}


@pytest.mark.parametrize("reason", UNRECORDABLE)
def test_a_function_that_a_graph_would_freeze_is_not_recorded(reason, device, capsys):
    calls = replay.Replay("a network", device)
    for number in range(RECORDED + 1):
        x = torch.full((2,), float(number), device=device)
        assert calls(UNRECORDABLE[reason], x).tolist() == [number] * 2
    (warning,) = capsys.readouterr().err.splitlines()
    assert "a network cannot run as one CUDA graph" in warning and reason.strip() in warning


def test_state_that_is_replaced_and_not_changed_in_place_is_not_recorded(device, capsys):
    def add(x):
        kept.total = kept.total + x

    kept, calls = SimpleNamespace(total=torch.zeros(1, device=device)), replay.Replay("a sum", device)
    for _ in range(RECORDED + 1):
        calls(add, torch.ones(1, device=device))
    assert kept.total.item() == RECORDED + 1 and "operations change" in capsys.readouterr().err


class Steady(Toy):
    def batch(self, model, step, draws, order):
        return *super().batch(model, step, draws, order)[:2], True

    def update(self, model, statistics):
        model.scale.lerp_(statistics["error"], 0.05)


def replays_with_other_ranks():
    """Over gloo, with the wrapper that GPUs get. On a CPU, only a constant average can be recorded."""
    learning._distributed = lambda model, _: DistributedDataParallel(model, static_graph=True)
    torch.cuda.set_sync_debug_mode, host = lambda _: None, torch.device("cpu")
    with ranks.connected(host), graphs(SimpleNamespace(there=True, on_wait=None)):
        both = [Learner(Steady(), Plan(100, None, 7, 0.01, None, 0, 0), host) for _ in range(2)]
        both[0].replay.enabled = True
        for each, step in itertools.product(both, range(replay.WARM_CALLS_TOGETHER + RECORDED + 1)):
            each.step(step, 0.01)
        assert both[0].replay.recorded
        torch.testing.assert_close(*(each.state() for each in both), rtol=0, atol=0)
        del both, each
    return 0


def test_ranks_replay_their_exchanges():
    assert in_processes(2, replays_with_other_ranks) == [0, 0]


@pytest.mark.cuda
def test_compiled_kernels_are_recorded_too(tmp_path):
    program, device = compiled(KINDS["2d"], tmp_path), torch.device("cuda", 0)
    plain, fused = (warm_learner(program, device, each, RECORDED) for each in (False, True))
    assert fused.compiled and fused.replay.recorded
    torch.testing.assert_close(*(each.step(RECORDED, 0.01) for each in (fused, plain)), rtol=0.05, atol=0)
