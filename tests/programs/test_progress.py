"""A long stage says how far it has come. The clock and its ticks are made up."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from hsidsl.runtime import console, progress
from hsidsl.runtime.progress import QUIET_SECONDS, counted, stage


@pytest.fixture
def wait(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    @contextmanager
    def ticking(action, seconds):
        clock.tick = action
        yield

    def wait(seconds):
        for _ in range(seconds):
            clock.now += 1
            clock.tick()

    monkeypatch.setattr(progress, "QUIET_SECONDS", QUIET_SECONDS)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "ticking", ticking)
    return wait


def test_a_log_gets_nothing_of_a_short_stage_and_few_lines_of_a_long_one(wait, capsys):
    with stage("scoring"):
        wait(4)
    assert capsys.readouterr() == ("", "")
    with stage("scoring"):
        wait(5)
        with stage("rollouts"):
            for _ in counted(range(2)):
                for _ in counted(range(4)):
                    wait(2)
        wait(3600)
    lines = capsys.readouterr().err.splitlines()
    assert lines[:3] == ["scoring: 00:05 so far", "rollouts: 50%, about 00:09 left", "scoring: 00:23 so far"]
    assert 60 < len(lines) < 90


def test_a_terminal_gets_one_line_that_gives_way_to_whatever_is_said(wait, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with stage("sampling"):
        wait(5)
        console.warn("this")
        wait(1)
    shown = capsys.readouterr().err.replace("\x1b[K", "").split("\r")
    assert shown == ["", "sampling: 00:05 so far", "warning: this\n", "sampling: 00:06 so far", ""]
