import os

import pytest

# The suite runs one process for each core, and idle OpenMP threads would spin against the other's.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["HSIDSL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def streaming(monkeypatch):
    """Small arrays take the paths of those that do not fit in memory."""
    monkeypatch.setattr("hsidsl.runtime.io.scratch.LARGE", 64)
    monkeypatch.setattr("hsidsl.runtime.data.pairs.RESIDENT_BYTES", 0)
