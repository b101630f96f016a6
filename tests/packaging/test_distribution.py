"""What is in the wheel and the sdist, and whether the declared requirements are true."""

import ast
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import PathDistribution, packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import irrun


@pytest.fixture
def project(checkout):
    return tomllib.loads((checkout / "pyproject.toml").read_text())["project"]


@pytest.fixture
def pins(checkout):
    found = re.findall(r"^([\w.-]+)==(\S+)", (checkout / "constraints.txt").read_text(), re.MULTILINE)
    return {canonicalize_name(name): version for name, version in found}


def requirements(project):
    lines = [*project["dependencies"], *(each for extra in project["optional-dependencies"].values() for each in extra)]
    return list(map(Requirement, lines))


def test_the_development_versions_are_in_the_declared_ranges(project, pins):
    pinned = [(each, pins.get(canonicalize_name(each.name))) for each in requirements(project)]
    assert not [str(each) for each, version in pinned if version and version not in each.specifier]
    assert {canonicalize_name(Requirement(each).name) for each in project["dependencies"]} <= pins.keys()


def test_binder_has_the_torch_that_the_tour_was_saved_with(checkout, pins):
    assert f"- pytorch-cpu={pins['torch']}\n" in (checkout / "binder" / "environment.yml").read_text()


@pytest.mark.slow
def test_every_library_that_a_module_needs_to_import_is_a_dependency(checkout, project):
    needed = set()
    for file in [*checkout.glob("toolkit/**/*.py"), *checkout.glob("widgets/**/*.py")]:
        if "_guest" in file.parts:  # It runs where the compiler is.
            continue
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.Import):
                needed |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                needed.add(node.module.partition(".")[0])
    declared = {canonicalize_name(Requirement(each).name) for each in project["dependencies"]}
    homes = packages_distributions()
    needed -= {*sys.stdlib_module_names, "irrun", "irrun_widgets"}
    assert "numpy" in needed
    assert not [name for name in needed if declared.isdisjoint(map(canonicalize_name, homes.get(name, ())))]


@pytest.mark.slow
def test_the_wheel_holds_both_packages_whole_and_nothing_else(checkout, wheel):
    if not (checkout / ".git").exists():
        pytest.skip("only git knows which files are source")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "toolkit", "widgets"]
    files = subprocess.check_output(listing, cwd=checkout, text=True).splitlines()
    source = {file.partition("/")[2] for file in files if (checkout / file).exists()}
    info = f"irrun-{irrun.__version__}.dist-info/"
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if not name.startswith(info)} == source
        assert {"irrun/py.typed", "irrun_widgets/py.typed", f"{info}licenses/LICENSE"} <= set(archive.namelist())
        assert PathDistribution(zipfile.Path(archive, info)).version == irrun.__version__


@pytest.mark.slow
def test_the_sdist_builds_the_same_wheel(checkout, build, wheel, tmp_path):
    with tarfile.open(build(checkout, "sdist")) as archive:
        archive.extractall(tmp_path, filter="data")
    (unpacked,) = tmp_path.iterdir()
    assert build(unpacked, "wheel").read_bytes() == wheel.read_bytes()
