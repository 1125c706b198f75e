import random
import signal
from dataclasses import replace

import pytest
import torch
from training.toy import (
    Signal,
    Toy,
    assert_same_training,
    contents,
    in_processes,
    train,
    train_until,
    trained,
)

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.runs import Run
from hsidsl.runtime.training import Training, loop

STEPS = 20


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken")
    assert train(path, steps=STEPS) == 0
    return path


@pytest.fixture(scope="module")
def moments(tmp_path_factory):
    path = tmp_path_factory.mktemp("counted")
    assert in_processes(1, train_until, None, 0, path, steps=STEPS) == [0]
    return int((path / "moments").read_text())


@pytest.mark.parametrize("seed", range(30))
def test_a_run_stopped_at_any_moment_ends_as_an_unbroken_one(seed, moments, unbroken, tmp_path):
    number = signal.SIGKILL if seed < 20 else (signal.SIGTERM, signal.SIGINT)[seed % 2]
    moment = random.Random(seed).randrange(100, moments)
    (code,) = in_processes(1, train_until, moment, number, tmp_path, steps=STEPS)
    assert code in (-number, 128 + number)
    assert train(tmp_path, steps=STEPS) == 0
    assert_same_training(tmp_path, unbroken)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first(number, unbroken, tmp_path, capsys):
    assert train(tmp_path, Toy(events={10: Signal(number)}), steps=STEPS) == 128 + number
    step = Run(tmp_path).last_checkpoint("forward")[1]["position"]["step"]
    assert 10 < step < STEPS
    assert f"saved at step {step}" in capsys.readouterr().err
    with pytest.raises(UserError, match="has not finished training"):
        trained(tmp_path)
    assert train(tmp_path, steps=STEPS) == 0
    assert f"resuming at step {step}" in capsys.readouterr().out
    assert_same_training(tmp_path, unbroken)


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    twice = Toy(events={10: Signal(signal.SIGINT), 11: Signal(signal.SIGINT)})
    assert train(tmp_path, twice, steps=STEPS) == 130
    assert Run(tmp_path).last_checkpoint("forward")[1]["position"]["step"] == 8


def test_a_finished_run_is_left_alone_until_its_budget_is_raised(tmp_path, capsys):
    train(tmp_path, steps=STEPS)
    before, first = contents(tmp_path), trained(tmp_path)
    assert train(tmp_path, steps=STEPS) == train(tmp_path, steps=5) == 0
    assert "already trained for 20 steps" in capsys.readouterr().out
    assert contents(tmp_path) == before

    assert train(tmp_path, Toy(events={25: Signal(signal.SIGTERM)}), steps=100) == 143
    assert trained(tmp_path).summary == first.summary
    assert "extension of `forward` is unfinished" in capsys.readouterr().err

    assert train(tmp_path, steps=100) == 0
    assert [entry["step"] for entry in Run(tmp_path).history("forward")] == list(range(1, 101))
    assert trained(tmp_path).summary["validation"] < first.summary["validation"]


def test_lowering_the_budget_finishes_with_what_there_is(tmp_path):
    train(tmp_path, Toy(events={0: Signal(signal.SIGTERM)}), steps=1000)
    assert train(tmp_path, steps=1) == 0
    assert trained(tmp_path).summary["best_step"] == 1
    best = Run(tmp_path).last_checkpoint("forward")[0]["best/network.0.weight"]
    assert torch.equal(best, trained(tmp_path).weights["network.0.weight"])


def test_a_run_keeps_the_defaults_and_choices_that_it_began_with(unbroken, tmp_path):
    train(tmp_path, Toy(events={10: Signal(signal.SIGTERM)}), steps=STEPS)
    elsewhere = Toy(defaults=Training(minutes=9, batch=64, rate=0.1), choices={"width": 32})
    assert train(tmp_path, elsewhere, steps=STEPS) == 0
    assert_same_training(tmp_path, unbroken)


class Clocked(Toy):
    """A step takes a second on the trainer's clock, and a validation two."""

    now = 0.0

    def update(self, model, statistics):
        Clocked.now += 1

    def validate(self, model):
        Clocked.now += 2
        return super().validate(model)


def test_minutes_are_carried_across_resumes_and_validation_takes_little_of_them(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: Clocked.now}))
    assert train(tmp_path, Clocked(events={100: Signal(signal.SIGTERM)}), minutes=5) == 143
    Clocked.now += 1e6  # in the queue
    assert train(tmp_path, Clocked(), minutes=5) == 0
    history = Run(tmp_path).history("forward")
    assert trained(tmp_path).summary["seconds"] == pytest.approx(300, abs=2)
    assert 288 <= len(history) < 300
    assert history[-1]["rate"] < 1e-4 and "validation" in history[-1]
    assert history[150]["rate"] == pytest.approx(0.01 * (1 - history[149]["seconds"] / 300), rel=0.02)


def test_a_default_of_steps_and_minutes_ends_at_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: Clocked.now}))
    for name, budget, steps in [("a", {"steps": 10}, 10), ("b", {"steps": 1000, "minutes": 0.1}, 4)]:
        train(tmp_path / name, Clocked(defaults=replace(Toy().defaults, **budget)))
        assert trained(tmp_path / name).summary["steps"] == steps
