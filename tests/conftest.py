import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(request, tmp_path_factory):
    """Tests leave nothing in the user's cache, but for environments, which take minutes to build."""
    from irrun._support.files import cache_folder

    folder = tmp_path_factory.mktemp("cache")
    (environments := cache_folder() / "environments").mkdir(parents=True, exist_ok=True)
    (folder / "environments").symlink_to(environments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IRRUN_CACHE", str(folder))
        yield


_THREADS = {name: os.environ.get(name) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")}


@pytest.fixture(autouse=True)
def threads_as_at_the_start():
    """A Dask cluster sets these to 1 for the whole process, and one of inductor's bugs needs several threads."""
    for name, value in _THREADS.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


@pytest.fixture(scope="session")
def cases():
    folder = Path(os.environ.get("IRRUN_CASES") or Path(__file__).parents[2] / "shared" / "cases")
    if not folder.is_dir():
        pytest.skip(f"the collection of real failures is not at {folder}; IRRUN_CASES names its place")
    return folder


@pytest.fixture
def as_recorded(monkeypatch):
    """The cases were recorded with AVX2, and with wider vectors inductor gets one of them right."""
    import torch

    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")


_TALLY = pytest.StashKey()


def pytest_configure(config):
    if os.environ.get("IRRUN_TEST_DEVICE"):
        from gpu import switch

        config.stash[_TALLY] = switch.redirect(pytest.MonkeyPatch())


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash[_TALLY].lines(40 if config.option.verbose > 0 else 10) if _TALLY in config.stash else ():
        terminalreporter.write_line(line)
