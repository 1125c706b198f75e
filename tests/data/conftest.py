import pytest

from hsidsl.runtime.data import pairs
from hsidsl.runtime.io import scratch


@pytest.fixture
def streaming(monkeypatch):
    """Small arrays take the paths of those that do not fit in memory."""
    monkeypatch.setattr(scratch, "LARGE", 64)
    monkeypatch.setattr(pairs, "RESIDENT_BYTES", 0)
