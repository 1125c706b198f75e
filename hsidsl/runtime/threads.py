"""As many threads as there are free cores, from moment to moment.

A step has some two thousand parallel regions, and each waits for every thread. If one thread lacks a core,
the step takes thirty times as long as on one thread, and still four times if OpenMP sleeps and does not
spin. So the only cure is to have no such thread. A user's OMP_NUM_THREADS is left exactly as it is, and
`torch.set_num_threads` is the most that is taken.
"""

import _thread
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache

import psutil
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from hsidsl.runtime.progress import ticking

WINDOW_SECONDS = 0.1
CALM_WINDOWS = 10  # A core must be free this long, so that a job which comes and goes costs little.
SLACK = 0.2  # of a core, which the system's own chores may take
# Only the working thread can set its number, so it is interrupted. No real signal is ever sent.
NUDGE = signal.Signals["SIGBREAK" if sys.platform == "win32" else "SIGURG"]


class FreeCores:
    """Counts the cores that this process may use, and that no other process needed lately."""

    def __init__(self) -> None:
        self.latest: deque[float] = deque(maxlen=CALM_WINDOWS)
        self.since, self.before = time.monotonic(), _seconds_left_to_us()

    def count(self) -> int:
        if (elapsed := time.monotonic() - self.since) >= WINDOW_SECONDS:
            self.since, before, self.before = self.since + elapsed, self.before, _seconds_left_to_us()
            self.latest.append((self.before - before) / elapsed)
        return max(int(min(self.latest, default=1) + SLACK), 1)

    @property
    def stale(self) -> bool:
        return time.monotonic() - self.since > CALM_WINDOWS * WINDOW_SECONDS


class _State(threading.local):
    most = 0  # threads, within `on_free_cores`
    held = False
    cores: FreeCores | None = None  # kept, so that short calls in a row gain too


_state = _State()


def most() -> int:
    """For work in parts that never wait for each other, and so lose nothing by sharing a core."""
    return _state.most or torch.get_num_threads()


@contextmanager
def on_free_cores() -> Iterator[None]:
    """Python can interrupt only its main thread, so a caller's other threads each keep to one core."""
    if _state.most or os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS"):
        yield
        return
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, own := torch.get_num_threads())
        undo.callback(setattr, _state, "most", 0)
        _state.most = min(own, _allowed())
        if threading.current_thread() is threading.main_thread():
            _follow_the_load(undo)
        else:
            torch.set_num_threads(1)
        yield


@contextmanager
def on_one_core() -> Iterator[bool]:
    """For a result that may not depend on the load, as a sum's rounding does on the number of threads.

    Tells whether more were to be had. It changes nothing outside `on_free_cores`.
    """
    if _state.most:
        torch.set_num_threads(1)
    before, _state.held = _state.held, True
    try:
        yield _state.most > 1
    finally:
        _state.held = before


def interruptible(model: nn.Module) -> None:
    """Lets a backward pass shed threads midway. It runs no Python otherwise, and could stall for seconds."""
    for weight in model.parameters() if _state.most > 1 and not _state.held else ():
        if weight.requires_grad:
            weight.register_post_accumulate_grad_hook(lambda _: None)


def _follow_the_load(undo: ExitStack) -> None:
    if _state.cores is None or _state.cores.stale:
        _state.cores = FreeCores()
    cores, limits, modules = _state.cores, undo.enter_context(ExitStack()), 0

    def adjust(*_: object) -> None:
        nonlocal modules
        count = 1 if _state.held else min(cores.count(), _state.most)
        if modules != len(sys.modules):  # An import may have brought another pool.
            modules = len(sys.modules)
            # Those of NumPy, SciPy and scikit-learn would spin against torch's.
            limits.enter_context(_pools(modules).limit(limits=1))
        elif count == torch.get_num_threads():
            return
        torch.set_num_threads(count)  # The limit reaches torch's OpenMP but not its MKL, and this sets both.

    undo.callback(signal.signal, NUDGE, signal.signal(NUDGE, adjust) or signal.SIG_DFL)
    adjust()
    undo.enter_context(ticking(lambda: _thread.interrupt_main(NUDGE), WINDOW_SECONDS))


def _seconds_left_to_us() -> float:
    """This process's own time, and the idle time of the cores that it may run on."""
    times = psutil.cpu_times(percpu=True)
    mine = os.sched_getaffinity(0) if sys.platform == "linux" else range(len(times))
    idle = (core.idle + getattr(core, "iowait", 0) for number, core in enumerate(times) if number in mine)
    return time.process_time() + sum(idle)


@cache
def _allowed() -> int:
    """By the affinity mask, and by a container's quota under either version of cgroups."""
    from joblib import cpu_count

    return cpu_count()


@lru_cache(maxsize=1)
def _pools(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds."""
    return ThreadpoolController()
