import pytest


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    """The same two paths for all tests, since other environment variables would start another worker."""
    folder = tmp_path_factory.mktemp("signals")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALLS", str(folder / "calls"))
        patch.setenv("GATE", str(folder / "gate"))
        yield folder


@pytest.fixture(autouse=True)
def fresh(signals):
    from irrun._support.files import cache_folder

    for path in (*signals.iterdir(), *cache_folder().glob("triage/*")):
        path.unlink()


@pytest.fixture
def gate(signals, fresh):
    (signals / "gate").touch()
    yield signals / "gate"
    (signals / "gate").unlink(missing_ok=True)
