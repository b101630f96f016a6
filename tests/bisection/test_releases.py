"""`find_release` and the cached environments, on tiny wheels in a local folder."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import irrun
from irrun._runner import environments

PROGRAM = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = stablehlo.negate %x : tensor<3xf32>
  return %0 : tensor<3xf32>
}
"""
GOOD = "def compile(text): return lambda x: -x"
BAD = "def compile(text): raise ValueError('cannot <negate>')"
RELEASES = {
    "1.8": BAD,
    "1.9": BAD,
    "1.10": "raise RuntimeError('built for another machine')",
    "1.11": "def compile(text): raise KeyError('negate')",
    "1.12": None,  # It needs a package that does not exist.
    "1.13": GOOD,
}


def wheel(folder, name, version, files, requires=""):
    info = f"{name}-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in files)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for version, code in RELEASES.items():
        wheel(folder, "toycc", version, {"toycc.py": code or GOOD}, "" if code else "Requires-Dist: toycc-absent\n")
    wheel(folder, "onnxruntime", "0.1", {"onnxruntime.py": ""}, "Requires-Dist: numpy\n")
    wheel(folder, "ml_dtypes", "0.1", {})
    (borrowed := folder / "borrowed").mkdir()  # Workers need NumPy, and a link to ours installs in no time.
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (borrowed / path.name).symlink_to(path)
    wheel(folder, "numpy", np.__version__, {"borrowed.pth": str(borrowed)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIP_FIND_LINKS", str(folder))
        patch.setenv("PIP_NO_INDEX", "1")
        patch.setenv("IRRUN_CACHE", str(folder / "cache"))
        yield folder


def toy(text, example_inputs):
    import toycc

    return toycc.compile(text)


@pytest.mark.full
def test_published_releases_are_bisected_and_the_unusable_ones_listed(index):
    found = irrun.find_release(PROGRAM, backend=toy, package="toycc")
    assert (found.last_bad, found.first_good, found.last_good, found.first_bad) == ("1.9", "1.13", None, None)
    assert found.outcome.stage == "compile"
    assert list(found.table["verdict"]) == ["bad", "bad", "skipped", "skipped", "skipped", "good"]
    assert found.skipped["1.10"] == "cannot be imported: RuntimeError: built for another machine"
    assert found.skipped["1.11"].startswith("fails differently, at stage compile: KeyError")
    assert found.skipped["1.12"].startswith("does not install") and "toycc-absent" in found.skipped["1.12"]
    assert "in toycc 1.9 and gone in 1.13" in repr(found) and "1.10, 1.11, 1.12" in repr(found)
    assert "&lt;negate&gt;" in found._repr_html_()


@pytest.mark.full
def test_all_good_all_bad_and_all_skipped_are_said_plainly(index):
    for versions, words in (
        (["1.9", "1.8"], "fails in every release"),
        (["1.13"], "passes in every release"),
        (["1.10", "7"], "No release of toycc could be judged"),
    ):
        found = irrun.find_release(PROGRAM, backend=toy, package="toycc", versions=versions)
        assert words in found.summary and not found.found
        assert found.last_bad is found.first_good is found.last_good is found.first_bad is None


@pytest.mark.full
def test_a_regression_is_found_from_the_installed_release(index):
    def regressed(text, example_inputs):
        import importlib.metadata

        return np.negative if importlib.metadata.version("toycc") == "1.8" else np.positive

    python = environments.build(sys.executable, ["toycc==1.9"], ["numpy"])
    found = irrun.find_release(
        PROGRAM, backend=irrun.backend(regressed, python=python), package="toycc", versions=["1.8", "1.9"]
    )
    assert (found.last_good, found.first_bad, found.last_bad, found.first_good) == ("1.8", "1.9", None, None)
    assert found.table["python"][1] == python and found.outcome.stage == "mismatch"


@pytest.mark.full
def test_a_release_with_another_interface_is_not_bad(index):
    model = '<ir_version: 9, opset_import: ["" : 20]> g (float[3] x) => (float[3] y) { y = Neg(x) }'
    found = irrun.find_release(model, backend="onnxruntime", package="onnxruntime", versions=["0.1"])
    assert "interface that irrun does not know" in found.skipped["0.1"]


@pytest.mark.full
def test_a_package_that_pip_does_not_know_is_an_error(index):
    with pytest.raises(irrun.IrrunError, match="pip lists no release of toycc-absent"):
        irrun.find_release(PROGRAM, backend=toy, package="toycc-absent")


@pytest.mark.full
def test_an_environment_with_a_session_is_kept(index):
    outcome = irrun.check(PROGRAM, backend=irrun.backend(toy, requires=["toycc==1.13"]))
    held = environments.build(sys.executable, ["toycc==1.13"], ["numpy"])
    script = "from irrun._runner.environments import *; print(*map(len, clear_environments('toycc==1.13')))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0 1\n"
    assert outcome.ok and Path(held).exists()
    del held
    removed, kept = environments.clear_environments("toycc==1.13")
    assert len(removed) == 1 and not kept and not removed[0].path.exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"package": "toycc==1.0"}, "package is a name"),
        ({"package": "--index-url"}, "package is a name"),
        ({"versions": "1.0"}, "versions is a list"),
        ({"versions": []}, "versions is a list"),
        ({"versions": [3.10]}, "as strings"),
        ({"versions": ["1.0; x"]}, "as strings"),
        ({"backend": irrun.backend("iree", target="a gpu")}, "target is"),
    ],
)
def test_bad_arguments_cost_no_install(index, options, words):
    with pytest.raises(irrun.IrrunError, match=words):
        irrun.find_release(PROGRAM, **{"backend": toy, "package": "toycc", **options})
