"""`find_pass` on logs of MLIR's pass dumps."""

import functools
import re

import numpy as np
import pytest

import irrun
from bisection.dumps import MODEL, iree_opt, planted, split
from irrun._formats.dumps import mlir as mlir_log

AFTER, BEFORE = "--mlir-print-ir-after-all", "--mlir-print-ir-before-all"
LICM = "loop-invariant-code-motion"
X = np.array([1, 2, 3, 4], np.float32)
log_of = functools.cache(iree_opt)
MODES = [
    (AFTER,),
    (BEFORE,),
    (BEFORE, AFTER),
    (AFTER, "--mlir-print-ir-module-scope"),
    (AFTER, "--mlir-print-op-generic", "--mlir-print-debuginfo"),
]


@pytest.mark.parametrize("flags", [*MODES, (AFTER, "--mlir-print-ir-after-change")], ids=" ".join)
def test_a_sound_pipeline_has_no_bad_pass(flags):
    found = irrun.find_pass(log_of(*flags))
    assert not found and found.name is None and found.outcome.ok
    assert "right after every pass" in found.reason


@pytest.mark.parametrize("flags", MODES, ids=" ".join)
@pytest.mark.parametrize("name", ["canonicalize", "cse", LICM, "strip-debuginfo"])
def test_a_fault_in_a_called_function_is_traced_to_its_pass(flags, name):
    log = log_of(*flags)
    found = irrun.find_pass(planted(log, name, "stablehlo.multiply", "stablehlo.subtract"), X)
    assert found.name == name and found.outcome.stage == "mismatch"
    assert irrun.run(found.before).outputs[0].tolist() == [2, 6, 12, 20]
    assert irrun.run(found.after).outputs[0].tolist() == [1, 2, 3, 4]


def test_the_inliners_fault_is_not_laid_on_the_clean_up_inside_it():
    dumps = split(log_of(AFTER))
    first = next(index for index, dump in enumerate(dumps) if "@main" in dump and "call" not in dump)
    assert "canonicalize" in dumps[first].partition("\n")[0]
    log = "".join(dumps[:first]) + "".join(dumps[first:]).replace("stablehlo.multiply", "stablehlo.subtract")
    assert irrun.find_pass(log).name == "inline"


def test_a_log_is_read_from_a_file_whatever_the_backend(tmp_path):
    (path := tmp_path / "opt.log").write_text(planted(log_of(AFTER), "cse", "stablehlo.maximum", "stablehlo.add"))
    assert irrun.find_pass(path).name == irrun.find_pass(str(path), backend="iree").name == "cse"


def test_invalid_ir_counts_as_broken():
    old = "stablehlo.multiply %arg0, %arg0 : tensor<4xf32>"
    new = "stablehlo.reshape %arg0 : (tensor<4xf32>) -> tensor<5xf32>"
    found = irrun.find_pass(planted(log_of(AFTER), LICM, old, new))
    assert found.name == LICM and found.after.problems and not found.before.problems


def test_rounding_is_no_fault():
    model = "func.func @main() -> tensor<f32> {\n  %0 = stablehlo.constant dense<%s> : tensor<f32>\n  return %0 : tensor<f32>\n}\n"  # noqa: E501
    for value, name in (("1.0000001", None), ("1.01", "fold")):
        assert irrun.find_pass(_log(start=model.replace("%s", "1.0"), fold=model.replace("%s", value))).name == name


def test_a_dump_that_is_cut_short_leaves_two_suspects():
    dumps = split(planted(log_of(AFTER), LICM, "stablehlo.maximum", "stablehlo.add"))
    cut = next(index for index, dump in enumerate(dumps) if ": cse " in dump)
    dumps[cut] = dumps[cut][: dumps[cut].index("stablehlo.add")] + "\n"
    found = irrun.find_pass("".join(dumps))
    assert not found and found.suspects == ("cse", LICM) and "cut short" in found.reason
    assert found.outcome.stage == "mismatch"


def test_dumps_of_one_pass_do_not_clear_those_between_them():
    pipeline = "cse,symbol-dce,cse"
    first, *rest = split(iree_opt("--mlir-print-ir-after=cse", pipeline=pipeline))[1:]
    found = irrun.find_pass(first + "".join(rest).replace("stablehlo.multiply", "stablehlo.subtract"))
    assert not found and found.outcome.stage == "mismatch" and "not dumped" in found.reason


CHECKED = """func.func @test() {
  %0 = stablehlo.constant dense<VALUE> : tensor<i32>
  check.expect_eq_const %0, dense<3> : tensor<i32>
  return
}
"""


def test_a_programs_own_checks_are_the_judge():
    right, wrong = CHECKED.replace("VALUE", "3"), CHECKED.replace("VALUE", "4")
    assert irrun.find_pass(_log(first=right, fold=wrong, last=wrong)).name == "fold"
    found = irrun.find_pass(_log(fold=wrong, last=wrong))
    assert not found and found.suspects == ("fold",) and "already broken" in found.reason
    assert irrun.find_pass(right + _log(fold=wrong, last=wrong)).name == "fold"


def test_few_dumps_of_a_long_log_are_parsed(monkeypatch):
    dumps = {f"p{n}": CHECKED.replace("VALUE", "3" if n < 137 else "4").replace("%0", f"%v{n}") for n in range(500)}
    parsed = []
    read = mlir_log.read
    monkeypatch.setattr(mlir_log, "read", lambda source: parsed.append(source) or read(source))
    assert irrun.find_pass(_log(**dumps)).name == "p137"
    assert len(parsed) <= 11


def test_elided_constants_blame_nothing_and_hide_nothing():
    dumps = split(log_of(AFTER, "--mlir-elide-elementsattrs-if-larger=2"))
    fold = next(index for index, dump in enumerate(dumps) if ": cse " in dump)
    rest = re.sub(
        r"stablehlo.convert .*", "stablehlo.constant dense_resource<__elided__> : tensor<4xf32>", "".join(dumps[fold:])
    )
    log = "".join(dumps[:fold]) + rest
    sound = irrun.find_pass(log)
    assert sound.outcome.stage == "unknown" and sound.reason.endswith("constants that were left out: cse.")
    assert irrun.find_pass(planted(log, LICM, "stablehlo.multiply", "stablehlo.subtract")).name == LICM


def test_a_callee_that_no_dump_holds_is_no_fault():
    main = MODEL[: MODEL.index("func.func private")]
    found = irrun.find_pass(_log(first=main, second=main.replace("%3", "%4")))
    assert found.outcome.stage == "unknown" and "no dump holds" in found.reason


def test_a_crash_is_laid_on_the_pass_that_had_begun():
    crash = "Please report issues to https://github.com/iree-org/iree/issues\nStack dump:\n"
    for flags, name in (((BEFORE,), "cse"), ((BEFORE, AFTER), "cse"), ((AFTER,), None)):
        dumps = split(log_of(*flags))
        end = next(index for index, dump in enumerate(dumps) if ": cse " in dump)
        found = irrun.find_pass("".join(dumps[: end + 1]) + crash)
        assert (found.name, found.outcome.stage) == (name, "crash")
        assert irrun.find_pass("".join(dumps[: end + 1])).outcome.ok


def test_a_failed_header_names_its_pass_even_with_nothing_after_it():
    failed = "x.mlir:1:1: error: <b>no</b>\n// -----// IR Dump After Lower Failed (lower-it) //----- //\n"
    found = irrun.find_pass(log_of(AFTER) + failed)
    assert (found.name, found.after, found.outcome.stage) == ("lower-it", None, "compile")
    assert "lower-it" in repr(found) and "<b>no" not in found._repr_html_()
    earlier = irrun.find_pass(planted(log_of(AFTER), "cse", "stablehlo.maximum", "stablehlo.add") + failed)
    assert earlier.name == "cse" and "lower-it" in earlier.reason and "What changed" in earlier._repr_html_()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"args": (X, X)}, "takes 1 input"), ({"entry": "nope"}, "no function 'nope'"), ({"trusted": True}, "not apply")],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(irrun.IrrunError, match=words):
        irrun.find_pass(log_of(AFTER), **options)


def test_the_collected_logs(cases):
    folder = cases / "founding/squeeze-return-type"
    found = irrun.find_pass(folder / "decompose-failed.log")
    assert found.name == "torch-decompose-complex-ops" and "type of return operand" in found.outcome.message
    assert found.before is None and "cut short" in " ".join(found.after.notes)
    assert irrun.find_pass(folder / "input-conversion-failed.log").name == "iree-auto-input-conversion"
    assert irrun.find_pass(cases / "pasted/pass-dump.mlir").outcome.ok


def _log(**dumps):
    return "".join(f"// -----// IR Dump After Some ({name}) //----- //\n{text}\n" for name, text in dumps.items())
