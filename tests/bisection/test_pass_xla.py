"""`find_pass` on XLA, live and in dump folders, and on StableHLO's passes."""

import shutil

import numpy as np
import pytest

import irrun

NESTED = """HloModule nested
ENTRY main {
  x = f32[9] parameter(0)
  i = s32[] parameter(1)
  j = s32[] parameter(2)
  weights = f32[12] constant({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})
  outer = f32[4] dynamic-slice(x, i), dynamic_slice_sizes={4}
  inner = f32[1] dynamic-slice(outer, j), dynamic_slice_sizes={1}
  ROOT both = f32[13] concatenate(inner, weights), dimensions={0}
}
"""
OUT_OF_RANGE = np.arange(9, dtype=np.float32), np.int32(0), np.int32(7)
SOUND = """module @sound {
func.func @main(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.tanh %x : tensor<3x3xf32>
  %1 = stablehlo.tanh %x : tensor<3x3xf32>
  %2 = stablehlo.maximum %0, %x : tensor<3x3xf32>
  %3 = stablehlo.add %2, %1 : tensor<3x3xf32>
  return %3 : tensor<3x3xf32>
}
}
"""
BOOLEAN_ADD = """func.func @add() -> tensor<2xi1> {
  %0 = stablehlo.constant dense<[false, true]> : tensor<2xi1>
  %1 = stablehlo.add %0, %0 : tensor<2xi1>
  return %1 : tensor<2xi1>
}
"""


def dump(folder, pattern, *programs):
    backend = irrun.backend("xla", xla_flags=[f"--xla_dump_to={folder}", f"--xla_dump_hlo_pass_re={pattern}"])
    for program in programs:
        irrun.check(program, backend=backend)
    return folder


def plant(folder, first):
    """From the dump whose name holds `first` on, `maximum` is `minimum`."""
    files = sorted(folder.glob("*.sound.0*.txt")) + list(folder.glob("*.sound.cpu_after_optimizations.txt"))
    start = next(index for index, path in enumerate(files) if first in path.name)
    for path in files[start:]:
        path.write_text(path.read_text().replace(" maximum(", " minimum("))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return dump(tmp_path_factory.mktemp("dump"), ".*", SOUND, NESTED)


@pytest.mark.filterwarnings("ignore:The values of")
def test_the_module_that_the_arguments_fit_is_searched(folder):
    found = irrun.find_pass(folder, OUT_OF_RANGE)
    assert found.name == "algsimp" and "nested" in found.reason
    assert [irrun.run(each).outputs[0][0] for each in (found.before, found.after)] == [3, 7]
    assert irrun.find_pass(folder, entry="sound").outcome.ok
    with pytest.raises(irrun.IrrunError, match="No module is named"):
        irrun.find_pass(folder, entry="other")
    with pytest.raises(irrun.IrrunError, match="input"):
        irrun.find_pass(folder, OUT_OF_RANGE[:2])


@pytest.mark.parametrize("name", ["cse", "fusion"])
def test_a_fault_planted_in_a_dump_folder(folder, tmp_path, name):
    copy = shutil.copytree(folder, tmp_path / "copy")
    plant(copy, f".after_{name}.")
    assert irrun.find_pass(copy, entry="sound").name == name


def test_passes_that_were_not_dumped_are_not_cleared(tmp_path):
    plant(dump(tmp_path, "^cse$", SOUND), ".before_cse.")
    found = irrun.find_pass(tmp_path)
    assert not found and found.outcome.stage == "mismatch"


def test_a_folder_that_ends_early_names_no_pass(folder, tmp_path):
    for path in [*sorted(folder.glob("*.sound.0*.txt"))[:6], *folder.glob("*.sound.before_optimizations.txt")]:
        shutil.copy(path, tmp_path)
    found = irrun.find_pass(tmp_path)
    assert not found and len(found.suspects) == 1 and "end before the compile does" in found.reason


@pytest.mark.slow
def test_live_xla():
    found = irrun.find_pass(NESTED, OUT_OF_RANGE)
    assert found.name == "algsimp" and found.outcome.stage == "mismatch" and not found.after.missing
    sound = irrun.find_pass(SOUND)
    assert not sound and sound.outcome.ok and sound.before is None


@pytest.mark.parametrize(
    "passes",
    [
        ["stablehlo-refine-shapes"],
        ["cse", "--stablehlo-refine-shapes", "symbol-dce"],
        ["func.func(cse,stablehlo-legalize-deprecated-ops{fail-on-unused=false}),stablehlo-refine-shapes,cse"],
        ["stablehlo-refine-shapes", "stablehlo-legalize-to-vhlo"],
    ],
)
def test_stablehlo_passes(passes):
    found = irrun.find_pass(BOOLEAN_ADD, backend=irrun.backend("stablehlo-opt", passes=passes))
    assert found.name == "stablehlo-refine-shapes"
    assert [irrun.run(each).outputs[0].tolist() for each in (found.before, found.after)] == [[0, 1], [0, 0]]


def test_a_stablehlo_pass_that_fails_and_passes_that_do_not():
    failing = ["cse", "stablehlo-legalize-to-vhlo", "vhlo-to-version{target=99.0.0}"]
    found = irrun.find_pass(SOUND, backend=irrun.backend("stablehlo-opt", passes=failing))
    assert (found.name, found.outcome.stage) == ("vhlo-to-version", "compile")
    assert irrun.find_pass(SOUND, backend=irrun.backend("stablehlo-opt", passes=["cse", "canonicalize"])).outcome.ok
    with pytest.raises(irrun.IrrunError, match="no such pass"):
        irrun.find_pass(SOUND, backend=irrun.backend("stablehlo-opt", passes=["no-such-pass"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("xla-nested-dynamic-slice-clamp", "algsimp"),
        ("xla-dot-square-sum-large", "dot-library-rewriter"),
        ("xla-window-base-dilation-large", "dot-library-rewriter"),
        ("xla-unit-window-negative-padding", "algsimp"),
    ],
)
def test_reported_xla_bugs(cases, case, name):
    found = irrun.find_pass(cases / "reported" / case)
    assert found.name == name and found.before.format == "hlo"


def test_the_founding_fold(cases):
    backend = irrun.backend("stablehlo-opt", passes=["cse", "stablehlo-refine-shapes", "canonicalize"])
    found = irrun.find_pass(cases / "founding/refine-shapes-folds/add-i1.before.mlir", backend=backend)
    assert found.name == "stablehlo-refine-shapes"
