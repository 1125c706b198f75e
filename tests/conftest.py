import gc
import os

import pytest

# The suite runs one process for each core, and idle OpenMP threads would spin against the other's.
os.environ["OMP_NUM_THREADS"] = "1"
# Torch, SymPy and the tests themselves are millions of objects, which each search for garbage would visit.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["HSIDSL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def no_progress(monkeypatch):
    """Whether a stage is slow enough to speak depends on the machine, and what a test reads must not."""
    monkeypatch.setattr("hsidsl.runtime.progress.QUIET_SECONDS", float("inf"))


@pytest.fixture
def rough_step_error(monkeypatch):
    """For a process that is barely trained, whose weights would call for many paths."""
    monkeypatch.setattr("hsidsl.runtime.inference.queries.COMPARED_PATHS", 256)


@pytest.fixture
def streaming(monkeypatch):
    """Small arrays take the paths of those that do not fit in memory."""
    monkeypatch.setattr("hsidsl.runtime.io.scratch.LARGE", 64)
    monkeypatch.setattr("hsidsl.runtime.data.pairs.RESIDENT_BYTES", 0)
