import signal
import sys

import pytest
import torch
from training.toy import (
    Signal,
    Toy,
    assert_same_training,
    gloo_threads_when_stopped,
    in_processes,
    train,
    trained,
)

from hsidsl.runtime.runs import Run


def plain(**changes):
    """Dropout's masks differ between ranks, and Muon rounds to bfloat16."""
    return Toy(dropout=0.0, matrices=False, **changes)


def assert_close_training(path, other):
    torch.testing.assert_close(trained(path).weights, trained(other).weights, rtol=0, atol=1e-4)
    losses = [[entry["loss"] for entry in Run(each).history("forward")] for each in (path, other)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("batch", [8, 7])
def test_two_ranks_give_one_ranks_gradient(batch, tmp_path):
    assert train(tmp_path / "1", plain(), steps=1, batch=batch) == 0
    assert in_processes(2, train, tmp_path / "2", plain(), steps=1, batch=batch) == [0, 0]
    # After one step, Adam's first moment is a multiple of the gradient.
    one, two = (
        {name: t for name, t in Run(tmp_path / n).last_checkpoint("forward")[0].items() if "/first" in name}
        for n in "12"
    )
    assert len(one) == 7 and all(gradient.any() for gradient in one.values())
    torch.testing.assert_close(one, two, rtol=1e-4, atol=1e-7)


def test_a_run_resumes_with_other_numbers_of_ranks(tmp_path):
    assert train(tmp_path / "one", plain(), steps=60) == 0
    path = tmp_path / "changing"
    stop = {10: Signal(signal.SIGTERM, rank=1)}
    assert in_processes(2, train, path, plain(events=stop), steps=60) == [143, 143]
    assert train(path, plain(events={30: Signal(signal.SIGTERM)}), steps=60) == 143
    assert in_processes(3, train, path, plain(), steps=60) == [0, 0, 0]
    assert_close_training(path, tmp_path / "one")


def test_three_ranks_resume_bit_for_bit_after_one_is_killed(tmp_path):
    assert in_processes(3, train, tmp_path / "unbroken", steps=20) == [0, 0, 0]
    task = Toy(events={12: Signal(signal.SIGKILL, rank=1)})
    assert in_processes(3, train, tmp_path / "broken", task, steps=20) == [1, -signal.SIGKILL, 1]
    assert in_processes(3, train, tmp_path / "broken", steps=20) == [0, 0, 0]
    assert_same_training(tmp_path / "broken", tmp_path / "unbroken")


def test_ranks_agree_on_when_the_minutes_are_over(tmp_path):
    assert in_processes(2, train, tmp_path, minutes=0.01) == [0, 0]
    summary = trained(tmp_path).summary
    assert summary["ranks"] == 2 and summary["seconds"] >= 0.6


def test_a_fault_that_one_rank_finds_stops_them_all(tmp_path):
    with Run(tmp_path).locked():
        assert in_processes(2, train, tmp_path, steps=1) == [1, 1]
    assert in_processes(2, train, tmp_path, steps=1, batch=1) == [1, 1]
    assert in_processes(2, train, tmp_path, Toy(), steps=20, rate=1e30) == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_ranks_threads_end_before_a_stopped_command_does(tmp_path):
    """Left to be freed with the exception, they can deadlock the exit."""
    assert in_processes(2, gloo_threads_when_stopped, tmp_path) == [0, 0]
