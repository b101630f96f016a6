import pytest

from gpu import switch


@pytest.fixture
def device(monkeypatch):
    return switch.select(monkeypatch)
