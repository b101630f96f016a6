"""Entry points, of little distributions that are laid out as pip leaves them."""

import os
import subprocess
import sys
import uuid
from importlib.metadata import PathDistribution

import numpy as np
import pytest

import irrun
from bisection.test_releases import PROGRAM, index  # noqa: F401
from extending.toys import SCALE, X, chain
from irrun._compilers.registry import backends_for

ADAPTER = """
import numpy
import irrun

OFFSET = 0.5

@irrun.register_backend("NAME", formats="mlir")
def compile(text, example_inputs, *, offset=OFFSET):
    return lambda x: [2 * x + numpy.float32(offset) if ".scale" in text else x]

@irrun.register_kernel("NAME.scale")
def scale(xp, x, *, by):
    return x * by
"""
POINTS = "[irrun.backends]\nNAME = NAME:compile\n[irrun.kernels]\nNAME = NAME\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives the name of a new distribution, which is also that of its module, its backend and its dialect."""
    (site := tmp_path / "site-packages").mkdir()
    names = []

    def install(code, points=POINTS):
        names.append(name := f"plugin{uuid.uuid4().hex[:8]}")
        (info := site / f"{name}-1.2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(points.replace("NAME", name))
        (site / f"{name}.py").write_text(code.replace("NAME", name))
        assert PathDistribution(info).name == name
        monkeypatch.syspath_prepend(site)
        return name

    install.site = site
    yield install
    monkeypatch.undo()
    for name in names:
        irrun.register_backend(name, None, replace=True)
        irrun.register_kernel(f"{name}.scale", None, replace=True)
        sys.modules.pop(name, None)


def program(name):
    return chain(SCALE.replace("toy", name))


def test_a_plugin_is_imported_only_for_its_own_names(install):
    name = install(ADAPTER)
    irrun.run(chain("stablehlo.negate"))
    irrun.backend("xla")
    assert name not in sys.modules
    np.testing.assert_array_equal(irrun.run(program(name), (X,)).outputs[0], 2 * X)
    assert name in backends_for("mlir") and name not in backends_for("onnx")


def test_entry_points_may_name_plain_functions(install, kernel):
    code = "def scale(xp, x, by): return x * by\ndef compile(text, inputs): pass"
    name = install(code, "[irrun.backends]\nNAME = NAME:compile\n[irrun.kernels]\nNAME.scale = NAME:scale\n")
    with pytest.raises(irrun.IrrunError, match=f"already registered, by {name}"):
        kernel(f"{name}.scale", lambda xp, x, by: x)
    np.testing.assert_array_equal(irrun.run(program(name), (X,)).outputs[0], 2 * X)
    assert name in backends_for("onnx")


def test_a_plugin_may_be_imported_by_hand_first(install):
    name = install(ADAPTER, POINTS + "NAME.scale = NAME:scale\n")
    __import__(name)
    assert irrun.backend(name).name == name and irrun.run(program(name)).outputs


def test_it_works_where_the_package_is_not_installed(install):
    name = install(ADAPTER)  # On this process's path alone, so neither the worker nor the reproducer can import it.
    culprit = next(irrun.find_culprits(program(name), (X,), backend=name, progress=False))
    assert culprit.ops == [f"{name}.scale"] and culprit.confirmed


@pytest.mark.parametrize(
    ("code", "points", "cause"),
    [
        ("import absent_compiler", POINTS, "No module named 'absent_compiler'"),
        ("raise SystemExit('no licence')", POINTS, "no licence"),
        ("compile = 3", POINTS.replace("= NAME\n", "= NAME:compile\n"), "not a int"),
        ("", POINTS.replace("= NAME", "= not a module"), "Error"),
    ],
)
def test_a_broken_plugin_is_named_and_spares_the_rest(install, code, points, cause):
    broken, sound = install(code, points), install(ADAPTER)
    with pytest.raises(irrun.IrrunError, match=f"package {broken} 1.2 .* irrun.backends.*{cause}"):
        irrun.backend(broken)
    with (
        pytest.warns(UserWarning, match=f"package {broken} 1.2"),
        pytest.raises(irrun.IrrunError, match=f"package {broken} 1.2 .* irrun.kernels.*{cause}"),
    ):
        irrun.run(program(broken))
    assert irrun.run(program(sound)).outputs and sound in backends_for("mlir")


def test_listing_warns_of_a_broken_plugin_and_ignores_damaged_metadata(install):
    broken = install("import absent_compiler")
    install("", "[irrun.backends]\nno equals sign")
    with pytest.warns(UserWarning, match=f"package {broken} 1.2"):
        assert backends_for("stablehlo")[0] == "xla"


@pytest.mark.slow
def test_the_command_line_finds_both(install, tmp_path):
    name = install(ADAPTER)
    (file := tmp_path / "scale.mlir").write_text(program(name))
    environ = {**os.environ, "PYTHONPATH": str(install.site)}
    argv = [sys.executable, "-m", "irrun", "check", str(file), "-b", name, "--option", "offset=0"]
    done = subprocess.run(argv, env=environ, capture_output=True, text=True)
    assert done.returncode == 0 and f"{name} agrees" in done.stdout, done.stderr


@pytest.mark.full
@pytest.mark.usefixtures("index")
def test_find_release_takes_a_plugin_into_environments_that_lack_it_and_irrun(install):
    name = install(
        "import irrun\n@irrun.register_backend('NAME')\n"
        "def compile(text, inputs):\n    import toycc\n    return toycc.compile(text)"
    )
    found = irrun.find_release(PROGRAM, backend=name, package="toycc", versions=["1.9", "1.13"])
    assert (found.last_bad, found.first_good) == ("1.9", "1.13")
