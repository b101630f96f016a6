"""What `save` writes for IR: scripts that fail alone and pass once fixed, command lines, and folders that load."""

import ast
import json
import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import irrun
from irrun._compilers.registry import resolve
from irrun._compilers.session import Session
from irrun._formats.npz import read_npz, write_npz
from irrun._search import literals
from irrun._search.culprit import reduction_of
from irrun._search.reproducer import Maker, directly

HOSTILE = '""" + str(1 / 0) + """ \\N{ \'\'\' ``` <img src=x> sys.exit( torch.x \\'
TEXT = """\
func.func @main(%x: tensor<3xTYPE>) -> tensor<3xTYPE> {
  %0 = stablehlo.abs %x : tensor<3xTYPE>
  %odd = stablehlo.negate %0 : tensor<3xTYPE>
  return %odd : tensor<3xTYPE>
}
"""
F32, X = TEXT.replace("TYPE", "f32"), np.array([1, -2, 3], np.float32)
ONNX = '<ir_version: 10, opset_import: ["" : 20]>\n'


def planted(how):
    """Goes wrong at `negate`, until FIXED is set. It can be right about only that op."""

    def backend(program, example_inputs):
        import os
        import time

        if "negate" not in program or "FIXED" in os.environ:
            sign = -1 if "negate" in program else 1
            return lambda x: (abs(x) if "abs" in program else x) * x.dtype.type(sign)
        if how == "compile":
            raise NotImplementedError("no lowering for negate")
        if how == "crash":
            os.abort()
        if how == "timeout":
            time.sleep(600)
        return lambda x: x + x

    return backend


def find(source, args=None, **options):
    return next(irrun.find_culprits(source, args, progress=False, **options))


def run(folder, python=sys.executable, **environ):
    """From elsewhere, and unable to import irrun or torch."""
    guard = "import runpy, sys; sys.modules.update(irrun=None, torch=None); runpy.run_path(sys.argv[1])"
    argv = [python, "-c", guard, folder / "repro.py"]
    return subprocess.run(argv, capture_output=True, text=True, cwd="/", env={**os.environ, **environ})


def command_line(folder):
    return re.search(r"```sh\n(.*?)\n```", (folder / "report.md").read_text(), re.DOTALL)[1]


def shell(line, folder):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environ = {**os.environ, "PATH": path}
    return subprocess.run(["sh", "-ec", line], capture_output=True, text=True, cwd=folder, env=environ)


@pytest.mark.parametrize(
    ("stage", "said"),
    [
        ("compile", "no lowering for negate"),
        ("mismatch", "MISMATCH in output 0"),
        pytest.param("crash", "Aborted", marks=pytest.mark.slow),
        pytest.param("timeout", "Timeout", marks=pytest.mark.full),
    ],
)
def test_a_script_fails_alone_until_the_bug_is_fixed(stage, said, tmp_path):
    culprit = find(F32, X, backend=irrun.backend(planted(stage), timeout=3 if stage == "timeout" else 600))
    assert (culprit.outcome.stage, culprit.ops, culprit.confirmed) == (stage, ["stablehlo.negate"], True)
    culprit.save(tmp_path)
    assert "%odd = stablehlo.negate %0" in (tmp_path / "program.mlir").read_text()
    again = irrun.load(tmp_path)
    assert not again.inputs_generated and irrun.run(again).outputs[0].tolist() == (-culprit.inputs[0]).tolist()
    assert "irrun's engine" in (report := (tmp_path / "report.md").read_text()) and "PyTorch" not in report

    for file in tmp_path.glob("[!r]*"):
        file.unlink()
    failing = run(tmp_path)
    assert failing.returncode != 0 and said in failing.stderr
    assert stage != "mismatch" or re.search(r"expected array\(.*\nactual array\(", failing.stderr)
    assert run(tmp_path, FIXED="1").returncode == 0


def script_for(source, args, backend, folder, real_values=True):
    """Of the whole program, which a search would have made smaller."""
    program = irrun.load(source, args)
    with Session(resolve(backend, program), program) as session:
        maker = Maker(session, program, session.check(program), directly, 0)
        reproducer = maker.with_fewest_real_values()
        script = (maker.with_all_real_values(reproducer) if real_values else reproducer).script
    script.write(folder)
    return script


@pytest.mark.parametrize(("type", "dtype", "size"), [("bf16", "bfloat16", 3), ("f8E4M3FN", "float8_e4m3fn", 2000)])
@pytest.mark.slow
def test_narrow_floats_in_the_script_and_beside_it(type, dtype, size, tmp_path):
    x = (np.arange(size) % 11 + 1.5).astype(getattr(ml_dtypes, dtype))
    text = TEXT.replace("3xTYPE", f"{size}x{type}")
    assert not script_for(text, x, planted("mismatch"), tmp_path, real_values=False).files
    assert "MISMATCH" in run(tmp_path).stderr and run(tmp_path, FIXED="1").returncode == 0
    assert script_for(text, x, planted("mismatch"), tmp_path).files
    assert "MISMATCH" in run(tmp_path).stderr and run(tmp_path, FIXED="1").returncode == 0
    assert irrun.run(tmp_path).outputs[0].tobytes() == (-x).tobytes()


@pytest.mark.slow
def test_strings_and_sequences_in_onnx(tmp_path):
    def backend(model, example_inputs):
        import os

        return lambda words, items: (words + (words if "FIXED" in os.environ else "?"), items[1])

    model = """main (string[2] words, seq(float[1]) items) => (string[2] twice, float[1] last) <int64 one = {1}> {
        twice = StringConcat(words, words)
        last = SequenceAt(items, one)
    }"""
    words = np.array([HOSTILE, "é\n"], object)
    script_for(ONNX + model, (words, [X[:1], X[1:2]]), backend, tmp_path)
    assert "MISMATCH in output 0" in run(tmp_path).stderr and run(tmp_path, FIXED="1").returncode == 0
    twice, last = irrun.run(tmp_path / "program.onnx", tmp_path / "inputs.npz").outputs
    assert (twice.tolist(), last.tolist()) == ([word * 2 for word in words], [-2])


def test_what_has_no_tensor_survives_an_npz(tmp_path):
    write_npz(tmp_path / "x.npz", "abc", [None, [], [X]])
    nothing, empty, (x,) = read_npz(tmp_path / "x.npz")
    assert (nothing, empty, x.tolist()) == (None, [], X.tolist())


@pytest.mark.parametrize("text", [HOSTILE, '"', '""""\n', "a\r\n\0\x0c\u2028é\\\n", ""])
def test_text_stays_text(text):
    assert ast.literal_eval(literals.block(text)) == text


@pytest.mark.parametrize("dtype", ["bool", "uint64", "int4", "float16", "float8_e5m2", "float64", "complex64"])
def test_arrays_are_written_exactly(dtype):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    numbers = [0.1, -0.0, np.inf, np.nan] if "float" in dtype.name or dtype.kind == "c" else [0, -1, 5, 1]
    array = np.array(numbers).astype(dtype).reshape(2, 2)
    for each in (array, array.T, array[0, 1, ...], array[:0], np.repeat(array[0, 1], 3)):
        again = eval(literals.array(each), {"numpy": np, "ml_dtypes": ml_dtypes})
        assert (again.dtype, again.shape, again.tobytes()) == (each.dtype, each.shape, each.tobytes())


TOOL = """
import os, sys
if "negate" in open(sys.argv[1]).read() and "FIXED" not in os.environ:
    sys.exit("error: cannot negate")
"""


def test_a_command_is_quoted_and_runs_in_the_saved_folder(tmp_path):
    text = F32.replace(
        "%0 : tensor<3xf32>\n  return", '%0 {note = "\\22\\22\\22 ``` $(false)"} : tensor<3xf32>\n  return'
    )
    backend = irrun.backend("command", argv=[sys.executable, "-SI", "-c", TOOL, "{program}", "a b; $(false)"])
    culprit = find(text, backend=backend)
    assert culprit.confirmed, culprit.note
    culprit.save(tmp_path)
    assert command_line(tmp_path).endswith("program.mlir 'a b; $(false)'")
    assert shell(command_line(tmp_path), tmp_path).stderr == "error: cannot negate\n"
    assert "error: cannot negate" in run(tmp_path).stderr and run(tmp_path, FIXED="1").returncode == 0
    assert "The inputs were generated." in (tmp_path / "report.md").read_text()


def test_made_up_constants_are_owned_up_to_and_the_users_files_are_kept(tmp_path):
    text = F32.replace("stablehlo.abs %x", "stablehlo.constant dense_resource<__elided__>")
    culprit = find(text, X, backend=planted("compile"))
    (tmp_path / "program.mlir").write_text("mine")
    with pytest.raises(irrun.IrrunError, match=r"already holds program\.mlir"):
        culprit.save(tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("program.mlir", "mine")]

    report = culprit.save(tmp_path, overwrite=True) / "report.md"
    assert "stand-ins" in report.read_text() and "__elided__" not in (tmp_path / "program.mlir").read_text()
    report.write_text("my notes")
    culprit.save(tmp_path)
    assert report.read_text() == "my notes"


@pytest.mark.full
def test_onnx_reaches_iree_by_two_commands(tmp_path):
    culprit = find(ONNX + "main (double[3] x) => (double[3] y) { y = Neg(x) }", backend="iree")
    assert (culprit.outcome.stage, culprit.confirmed) == ("run", True)
    assert "onnx.Neg" in (culprit.save(tmp_path) / "lowered.mlir").read_text()
    assert "Neg" in (tmp_path / "program.onnxtxt").read_text() and irrun.load(tmp_path).format == "onnx"
    assert shell(command_line(tmp_path), tmp_path).returncode == 0 and (tmp_path / "model.vmfb").exists()


@pytest.mark.full
@pytest.mark.parametrize("name", ["iree", "command"])
def test_pytorch_on_a_backend_that_is_a_tool(name, tmp_path):
    import torch

    class Net(torch.nn.Module):
        def forward(self, x):
            return x.tanh()

    options = {"argv": ["sh", "-c", "echo 'error: no' >&2; exit 3", "{program}"]} if name == "command" else {}
    culprit = find(Net(), (torch.ones(3, dtype=torch.float64),), backend=irrun.backend(name, **options))
    assert culprit.confirmed, culprit.note
    culprit.save(tmp_path)
    assert shell(command_line(tmp_path), tmp_path).returncode == (3 if name == "command" else 0)
    assert irrun.run(tmp_path).outputs[0].tolist() == irrun.run(culprit.program).outputs[0].tolist()


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "iree-onnx-float64-demoted",
        "ort-double-qdq-pairs",
        "ort-relu-clip-float64",
        "ort-rmsnorm-fusion-broadcast-scale",
        "xla-nested-dynamic-slice-clamp",
        "xla-unit-window-negative-padding",
    ],
)
def test_a_reported_bug_is_gone_under_its_control(cases, name, tmp_path):
    folder = cases / "reported" / name
    case = json.loads((folder / "case.json").read_text())
    culprit = find(folder, backend=irrun.backend(case["backend"], **case["options"]))
    failing = run(culprit.save(tmp_path))
    assert failing.returncode != 0 and (case["message"] or "expected") in failing.stderr
    is_translated = "translating it to StableHLO" in (tmp_path / "report.md").read_text()
    assert is_translated == (culprit.program.format == "hlo")

    cured = resolve(irrun.backend(case["backend"], **{**case["options"], **case["control"]}), culprit.program)
    made = reduction_of(culprit).reproducer
    type(made.script)(made.reference, cured, made.outcome, made.values).write(tmp_path)
    assert run(tmp_path).returncode == 0
