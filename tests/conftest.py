import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(request, tmp_path_factory):
    """Tests leave nothing in the user's cache, but for environments, which take minutes to build."""
    from irrun._files import cache_folder

    folder = tmp_path_factory.mktemp("cache")
    (environments := cache_folder() / "environments").mkdir(parents=True, exist_ok=True)
    (folder / "environments").symlink_to(environments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IRRUN_CACHE", str(folder))
        yield


@pytest.fixture(scope="session")
def cases():
    folder = Path(os.environ.get("IRRUN_CASES") or Path(__file__).parents[2] / "shared" / "cases")
    if not folder.is_dir():
        pytest.skip(f"the collection of real failures is not at {folder}; IRRUN_CASES names its place")
    return folder
