"""Listing and clearing cached environments. These are laid out by hand, as irrun 0.1 builds them."""

import hashlib
import json
import os
import sys

import filelock
import pytest

import irrun
from irrun._runner.environments import build, clear_environments, list_environments


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("IRRUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return tmp_path / "cache" / "environments"


def laid_out(root, *requirements, used=1_000_000_000):
    identity = json.dumps([os.path.realpath(sys.executable), requirements])
    folder = root / hashlib.sha256(identity.encode()).hexdigest()[:16]
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "python").symlink_to(sys.executable)
    (folder / "library").write_bytes(bytes(5000))
    (folder / "ready.json").write_text(identity)
    os.utime(folder / "ready.json", (used, used))
    return folder


def test_environments_are_listed_by_last_use(root):
    assert list_environments() == [] and clear_environments() == ([], [])
    old, new = laid_out(root, "a==1", "numpy"), laid_out(root, "b==2", used=1_100_000_000)
    assert [(each.path, each.requirements) for each in list_environments()] == [
        (new, ("b==2",)),
        (old, ("a==1", "numpy")),
    ]
    assert all(5000 < each.size < 6000 and each.state == "ready" for each in list_environments())
    assert build(sys.executable, ["a==1"], ["numpy"]) == str(old / "bin" / "python")
    assert list_environments()[0].path == old


def test_some_are_cleared_by_name_package_or_requirement(root):
    folders = [laid_out(root, each) for each in ("a==1", "a==2", "my-b==1", "c")]
    for pick, index in (("a==2", 1), ("My_B", 2), (folders[3].name, 3)):
        assert [each.path for each in clear_environments(pick)[0]] == [folders[index]]
    for pick in ("a==3", "..", "", str(root)):
        with pytest.raises(irrun.IrrunError, match="No cached environment"):
            clear_environments(["a", pick])
    assert [each.exists() for each in folders] == [True, False, False, False]


def test_clearing_spares_what_is_used_or_built_or_not_an_environment(root, tmp_path):
    idle, used, building, incomplete = (laid_out(root, name) for name in "abcd")
    (incomplete / "ready.json").unlink()
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").touch()
    for link in (root / ("0" * 16), idle / "link"):
        link.symlink_to(outside)
    (root / "notes").mkdir()
    python = build(sys.executable, ["b"], [])
    with filelock.FileLock(building.with_suffix(".lock")):
        removed, kept = clear_environments()
    assert {each.path: each.state for each in removed} == {idle: "ready", incomplete: "incomplete"}
    assert {each.path: each.state for each in kept} == {used: "in use", building: "building"}
    assert os.path.exists(python) and (outside / "file").exists() and (root / "notes").exists()
    del python
    assert {each.path for each in clear_environments()[0]} == {used, building}
