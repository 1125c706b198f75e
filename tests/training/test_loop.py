import json
import socket
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from training.toy import Toy, ToyProgram, train, trained

from hsidsl.runtime.programs import commands
from hsidsl.runtime.runs import Run, probe
from hsidsl.runtime.runs.settings import differences
from hsidsl.runtime.training import Order, Training
from hsidsl.runtime.training.learner import Learner
from hsidsl.runtime.training.plan import Plan


def plan(**changes):
    values = {"steps": 1000, "minutes": None, "batch": 8, "rate": 1.0, "warmup": None, "ema_half_life": None}
    return Plan(**(values | changes), seed=0)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 30), st.integers(1, 40))
def test_each_epoch_shows_every_item_once_however_the_batch_is_shared(count, batch):
    halves = slice(0, batch // 2), slice(batch // 2, batch)
    seen = torch.cat([Order((0,), step, batch, rows)(count) for step in range(count) for rows in halves])
    assert torch.equal(seen.view(batch, count).sort().values, torch.arange(count).expand(batch, count))
    assert torch.equal(Order((0,), 0, batch, halves[1])(count, whole=True), seen[:batch])


def test_epochs_streams_and_seeds_are_shuffled_differently():
    cases = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    orders = [Order((seed,), step, 50, slice(None))(50, stream) for seed, step, stream in cases]
    assert len({tuple(order.tolist()) for order in orders}) == 4


def test_the_rate_warms_up_and_decays_to_zero():
    rates = [plan(warmup=9).rate_at(step, 0) for step in (0, 4, 9, 500, 1000)]
    assert rates == pytest.approx([0.1, 0.5 * 0.996, 0.991, 0.5, 0])
    assert plan(warmup=0).rate_at(0, 0) == 1
    assert plan().rate_at(14, 0) == pytest.approx(0.5 * 0.986)
    assert plan(steps=None, minutes=1).rate_at(5000, 45) == pytest.approx(0.25)


def test_the_average_has_its_half_life_and_forgets_the_initial_weights():
    learner = Learner(Toy(), plan(ema_half_life=2), torch.device("cpu"))
    history = []
    for step in range(6):
        learner.step(step, 0.1)
        history.append(learner.model.network[0].weight.detach().clone())
    weights = 0.5 ** (torch.arange(5, -1, -1) / 2)
    expected = torch.einsum("s,sij->ij", weights / weights.sum(), torch.stack(history))
    torch.testing.assert_close(learner.average.network[0].weight, expected)


def test_the_best_weights_by_validation_are_the_ones_kept(tmp_path):
    scores, seen = iter([3.0, 1.0, float("nan"), 2.0]), []

    class Overfitting(Toy):
        def validate(self, model):
            seen.append({name: t.clone() for name, t in model.state_dict().items()})
            return next(scores)

        def finish(self, model, rows):
            return {"scale": float(model.scale)}

    assert train(tmp_path, Overfitting(), steps=32) == 0
    result = trained(tmp_path)
    assert (result.summary["best_step"], result.summary["validation"]) == (16, 1.0)
    torch.testing.assert_close(result.weights, seen[1], rtol=0, atol=0)
    assert result.facts == {"scale": float(seen[1]["scale"])} != {"scale": 1.0}


def test_later_weights_win_a_tie_but_cannot_creep_away_from_the_lowest_score(tmp_path):
    scores = iter([3.0, 1.0, 1.015, 1.03, 0.0])  # the toy scores itself once more to finish

    class Plateau(Toy):
        tie = 0.02

        def validate(self, model):
            return next(scores)

    assert train(tmp_path, Plateau(), steps=32) == 0
    assert trained(tmp_path).summary["best_step"] == 24


def test_it_learns_and_logs_a_line_per_step_without_the_network(tmp_path, capsys, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    assert train(tmp_path, steps=300, rate=0.03) == 0
    assert trained(tmp_path).facts["error"] < 0.05
    entries = [json.loads(line) for line in Run(tmp_path).log_path("forward").read_text().splitlines()]
    assert [entry["step"] for entry in entries] == list(range(1, 301))
    assert entries[0].keys() == {"step", "seconds", "rate", "loss", "error"}
    assert entries[0]["loss"] == entries[0]["error"]  # the scale starts at 1
    output = capsys.readouterr().out
    assert "\r" not in output and "\x1b" not in output
    assert "100%  step 300  loss" in output and "at step 300  00:00 left" in output
    assert "left\nforward: finishing the best weights" in output


def test_a_terminal_gets_a_bar(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "100")
    train(tmp_path, steps=10)
    output = capsys.readouterr().out
    assert "━" in output and "step 10  loss" in output and "left" in output


def test_tensorboard_gets_the_same_scores(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(tmp_path, arguments=["--tensorboard"], steps=16)
    scalars = events.EventAccumulator(str(tmp_path / "forward" / "tensorboard")).Reload()
    scores = {e["step"]: e["validation"] for e in Run(tmp_path).history("forward") if "validation" in e}
    assert {event.step: event.value for event in scalars.Scalars("validation")} == pytest.approx(scores)


def test_the_default_run_is_named_for_the_program_and_keeps_its_spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.hsi").write_text("b = 1")
    program = ToyProgram(Training(steps=1), Toy(), folder=tmp_path, names=("forward", "inverse"))
    commands.train(program, ["--bridge", "inverse"])
    assert [path.parent.name for path in tmp_path.glob("runs/toy/*/weights.safetensors")] == ["inverse"]
    commands.train(program, [])
    assert (tmp_path / "runs/toy/forward/spec.hsi").read_text() == "b = 1"


def test_settings_are_compared_by_value():
    stored = {"gamma": probe(lambda t: (t * (1 - t)).sqrt()), "sizes": [4, 4], "fields": [{"noise": 0.0}]}
    same = {"gamma": probe(lambda t: (t - t * t) ** 0.5), "sizes": (4, 4), "fields": [{"noise": 0}]}
    assert differences(stored, same) == []
    other = same | {"gamma": probe(lambda t: 1.001 * (t - t * t) ** 0.5), "fields": [{"noise": 1e-9}]}
    assert [change.split()[0] for change in differences(stored, other)] == ["gamma", "fields[0].noise"]
