"""The number of threads follows the free cores. The load is made up, so nothing here depends on timings."""

import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import threadpoolctl
import torch
from training.toy import Toy, train

from hsidsl.runtime import threads


@pytest.fixture
def machine(monkeypatch):
    """Four threads by default, and `machine.free` cores."""
    machine = SimpleNamespace(free=4, stale=False, count=lambda: machine.free)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(threads, "WINDOW_SECONDS", 0.002)
    monkeypatch.setattr(threads, "_allowed", lambda: 64)
    monkeypatch.setattr(threads._state, "cores", machine)
    torch.set_num_threads(4)
    yield machine
    torch.set_num_threads(1)


def comes_to(count):
    deadline = time.monotonic() + 60
    while torch.get_num_threads() != count and time.monotonic() < deadline:
        time.sleep(0.001)
    return torch.get_num_threads() == count


def test_a_core_is_given_up_at_once_and_taken_only_after_a_calm(monkeypatch):
    clock = SimpleNamespace(now=0.0, left=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(threads, "time", clock)
    monkeypatch.setattr(threads, "_seconds_left_to_us", lambda: clock.left)
    cores = threads.FreeCores()
    counts = [cores.count()]
    for free in [3.9, 3.5, 0.3, *[4] * threads.CALM_WINDOWS]:
        clock.now, clock.left = clock.now + 0.125, clock.left + 0.125 * free
        counts.append(cores.count())
    assert counts == [1, 4, 3, *[1] * threads.CALM_WINDOWS, 4]


def test_only_this_process_and_its_own_idle_cores_count(monkeypatch):
    times = [SimpleNamespace(idle=idle) for idle in (1, 10, 100)]
    monkeypatch.setattr(threads.psutil, "cpu_times", lambda percpu: times)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: {0, 2})
    monkeypatch.setattr(threads, "time", SimpleNamespace(process_time=lambda: 0.5))
    assert threads._seconds_left_to_us() == 101.5


def test_threads_follow_the_load_midway_and_all_is_put_back(machine):
    def settings():
        pools = [
            pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"
        ]
        return torch.get_num_threads(), set(pools), signal.getsignal(threads.NUDGE), threading.active_count()

    machine.free = 1
    with threads.on_free_cores():
        assert set(re.findall(r"get_(?:num|max)_threads\(\) : (\d+)", torch.__config__.parallel_info())) == {
            "1"
        }
    machine.free = 4
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = settings()
        with pytest.raises(KeyError), threads.on_free_cores():
            assert settings()[:2] == (4, {1})
            for machine.free in (1, 3):
                assert comes_to(machine.free)
            raise KeyError
        assert settings() == before


def test_the_users_own_number_and_a_quota_are_respected(machine, monkeypatch):
    in_use = threads.on_free_cores()(torch.get_num_threads)
    torch.set_num_threads(3)
    assert in_use() == 3
    monkeypatch.setattr(threads, "_allowed", lambda: 2)
    assert in_use() == 2
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(in_use).result() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    machine.free = 1
    assert in_use() == 3


@pytest.mark.parametrize(("budget", "expected"), [({"steps": 1}, 1), ({"steps": 1, "minutes": 9}, 2)])
def test_the_load_has_no_say_in_a_run_that_steps_alone_decide(budget, expected, machine, tmp_path, capsys):
    def look(batch):
        seen.append(torch.get_num_threads())
        machine.free = 1
        assert comes_to(1)

    seen, machine.free = [], 2
    assert train(tmp_path, Toy(events={0: look}), **budget) == 0
    assert seen == [expected] and ("keeps to one thread" in capsys.readouterr().err) == (expected == 1)
