"""The verbs that find faults, each once from its arguments to its report and exit status."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import irrun
from irrun._cli.main import main

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
MODEL = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = stablehlo.abs %x : tensor<3xf32>
  %1 = stablehlo.sine %0 : tensor<3xf32>
  %2 = stablehlo.negate %1 : tensor<3xf32>
  return %2 : tensor<3xf32>
}
"""
# A tool that refuses one op. Its own --json is no option of irrun's.
REFUSE = "import sys; sys.exit('no sines' if 'stablehlo.sine' in open(sys.argv[1]).read() else 0)"
TOOL = ["--", sys.executable, "-S", "-c", REFUSE, "{program}", "--json"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("suite").mkdir()
    Path("suite/bad.mlir").write_text(MODEL)
    Path("suite/good.mlir").write_text(MODEL.replace("sine", "tanh"))


@pytest.fixture
def as_json(capsys):
    def call(verb, *argv):
        status = main([verb, "--json", *argv])
        return status, json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return call


OWN = """def picky(text, inputs, op="sine"):
    assert op not in text, f"no {op}"
    return lambda x: [-__import__("numpy").tanh(abs(x))]
"""


def test_a_backend_of_your_own_by_its_module_and_several_at_once(as_json, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_backends.py").write_text(OWN)
    assert main(["check", "suite/good.mlir", "-b", "own_backends:picky"]) == 0
    assert main(["check", "suite/good.mlir", "-b", "own_backends:picky", "--option", "op=tanh"]) == 1
    assert main(["culprits", "suite/good.mlir", "-b", "own_backends:missing"]) == 2
    assert "is to be a module:function" in capsys.readouterr().err
    status, data = as_json("check", "suite/bad.mlir", "-b", "own_backends:picky,xla", "-b", "tvm")
    assert (status, data["ok"], data["outcomes"]["xla"]["ok"]) == (1, False, True)
    assert [(row["stage"], row["ops"]) for row in data["table"]] == [
        ("compile", "stablehlo.sine"),
        ("ok", ""),
        ("unknown", ""),
    ]
    assert main(["check", "suite/good.mlir", "-b", "own_backends:picky,tvm"]) == 2
    assert "picky gets it right. Of tvm it is not known." in capsys.readouterr().out


def test_check(as_json, capsys):
    status, data = as_json("check", "suite/bad.mlir", "--timeout", "100", *TOOL)
    assert (status, data["ok"], data["stage"]) == (1, False, "compile")
    assert "no sines" in data["message"]
    assert main(["check", "suite/good.mlir", *TOOL]) == 0
    assert capsys.readouterr().out.startswith("stage ok")


def test_compare(as_json):
    status, data = as_json("compare", "suite/bad.mlir", *TOOL)
    assert (status, data["first_mismatch"]["op"]) == (1, "stablehlo.sine")
    assert [row["verdict"] for row in data["table"]].count("at fault") == 1


def test_culprits(as_json):
    status, data = as_json("culprits", "suite/bad.mlir", "--save", "out", "--explain", "--budget", "200", *TOOL)
    (culprit,) = data["culprits"]
    assert (status, culprit["ops"], culprit["saved"]) == (1, ["stablehlo.sine"], "out")
    assert culprit["explanation"]
    assert "error" not in data
    assert Path("out/repro.py").is_file()


def test_an_interrupt_gives_the_best_result_so_far(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("irrun._search.culprits.minimize", interrupt)
    assert main(["culprits", "suite/bad.mlir", *TOOL]) == 1
    printed = capsys.readouterr().out
    assert "Interrupted" in printed
    assert "%1 = stablehlo.sine" in printed


def test_work_around(as_json, capsys):
    clip = str(EXAMPLES / "clip.onnxtxt")
    status, data = as_json("work-around", clip)
    assert (status, data["ok"], data["changed"], data["saved"]) == (0, True, [], None)
    assert "The model is unchanged" in data["changes"][0]

    Path("out").mkdir()
    Path("out/report.md").write_text("mine")
    assert main(["work-around", clip, "--no-settings", "--save", "out"]) == 2
    printed = capsys.readouterr()
    assert printed.out.startswith("changed: ") and "Cannot write out/report.md" in printed.err
    assert Path("out/report.md").read_text() == "mine"


@pytest.mark.slow
def test_a_saved_work_around_loads(as_json):
    status, data = as_json("work-around", str(EXAMPLES / "clip.onnxtxt"), "--no-settings", "--save", "out")
    assert (status, data["saved"], data["outcome"]["stage"]) == (0, "out", "ok") and data["changed"]
    onnxruntime.InferenceSession("out/model.onnx")


def test_no_work_around_is_a_failure_and_no_time_to_look_is_not(as_json):
    refuse_all = ["--", "sh", "-c", 'grep -q stablehlo "$0" && echo "error: no" && exit 1; exit 0', "{program}"]
    status, data = as_json("work-around", "suite/good.mlir", *refuse_all)
    assert (status, data["ok"], data["outcome"]["stage"]) == (1, False, "compile")
    status, data = as_json("work-around", "suite/good.mlir", "--budget", "0", *refuse_all)
    assert (status, data["ok"]) == (2, False) and "budget" in data["summary"]


def test_precision_of_a_quantized_file_over_several_calls(as_json, capsys):
    head = '<ir_version: 10, opset_import: ["" : 21]> net (float[4] x) => (float[4] y)'
    body = "[exp] e = Exp(x) q = QuantizeLinear(e, scale, zero) y = DequantizeLinear(q, scale, zero)"
    onnx.save(onnx.parser.parse_model(f"{head} {{ [exp] y = Exp(x) }}"), "float.onnx")
    onnx.save(onnx.parser.parse_model(f"{head} <float scale = {{0.01}}, uint8 zero = {{0}}> {{ {body} }}"), "int8.onnx")
    np.save("inside.npy", np.float32([0, 0.1, 0.2, 0.3]))
    np.save("outside.npy", np.float32([0, 0, 2, 3]))
    command = ["precision", "float.onnx", "--quantized", "int8.onnx", "--keep", "30"]
    status, data = as_json(*command, "-i", "inside.npy")
    assert (status, data["keep"], data["table"][0]["clipped"]) == (0, [], 0) and data["output_snrs"][0] > 30
    assert main([*command, "--samples", "inside.npy", "outside.npy"]) == 0
    printed = capsys.readouterr().out
    assert "25.00% clipped" in printed and printed.endswith("For 30 dB, leave 1 op in float:\n  exp\n")


def test_diff(as_json, capsys):
    status, data = as_json("diff", "suite/bad.mlir", "suite/good.mlir")
    assert (status, data["first_mismatch"]["name"]) == (1, "%1")
    assert [row["verdict"] for row in data["table"]] == ["agrees", "at fault", "inherited"]
    assert main(["diff", "suite/bad.mlir", "suite/bad.mlir"]) == 0
    Path("other.mlir").write_text(MODEL.replace("stablehlo.sine", "mine.wave"))
    assert main(["diff", "suite/bad.mlir", "other.mlir"]) == 2
    assert "cannot run after" in capsys.readouterr().out


def test_pass(as_json):
    dumps = {"Canonicalizer (canonicalize)": MODEL, "CSE (cse)": MODEL.replace("sine", "tanh")}
    Path("dumps.log").write_text("".join(f"// -----// IR Dump After {k} //----- //\n{v}\n" for k, v in dumps.items()))
    status, data = as_json("pass", "dumps.log")
    assert (status, data["name"], data["outcome"]["stage"]) == (1, "cse", "mismatch")


def test_release(as_json):
    """The installed release is tried where it is, so nothing is built."""
    version = sys.modules["numpy"].__version__
    status, data = as_json("release", "suite/bad.mlir", "--package", "numpy", "--versions", version, *TOOL)
    assert (status, data["outcome"]["stage"], data["first_good"]) == (1, "compile", None)
    assert [(row["version"], row["verdict"]) for row in data["table"]] == [(version, "bad")]


def test_triage(as_json):
    status, data = as_json("triage", "suite", "--workers", "1", "--journal", "journal.jsonl", *TOOL)
    assert status == 1
    assert [(group["count"], group["share_of_all"]) for group in data["groups"]] == [(1, 0.5)]


def test_envs(as_json, tmp_path, monkeypatch):
    monkeypatch.setenv("IRRUN_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "cache" / "environments" / ("0" * 16)).mkdir(parents=True)
    (folder / "ready.json").write_text(json.dumps([sys.executable, ["tool==1.0"]]))
    assert [each["requirements"] for each in as_json("envs")[1]["environments"]] == [["tool==1.0"]]
    assert as_json("envs", "--clear", "other")[0] == 2
    assert folder.exists()
    assert as_json("envs", "--clear", "tool")[0] == 0
    assert not folder.exists()


def test_options_are_literals_text_or_lists(monkeypatch):
    seen = []
    monkeypatch.setattr(irrun, "check", lambda backend, **_: seen.append(backend) or irrun.Outcome("ok"))
    options = ["flags=--a=1,2", 'flags=["--b"]', "flags=['--c']", "target=vmvx", "rtol=1e-2"]
    assert main(["check", "suite/bad.mlir", "-b", "iree", *(f"--option={each}" for each in options)]) == 0
    assert main(["check", "suite/bad.mlir", "--requires", "jaxlib==0.10.2", "--timeout", "5"]) == 0
    assert seen[0].options == {"flags": ["--a=1,2", "--b", "--c"], "target": "vmvx"}
    assert (seen[1].name, seen[1].requires, seen[1].timeout) == ("xla", ("jaxlib==0.10.2",), 5)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["check", "suite/bad.mlir", "--option", "flags"], "key=value"),
        (["check", "suite/bad.mlir", "--option", "colour=red"], "no option 'colour'"),
        (["check", "suite/bad.mlir", "-b", "xla", *TOOL], "the backend is xla"),
        (["triage", "suite", "--timeout", "5"], "--backend"),
        (["precision", "suite/bad.mlir", "--dtype", "float16", "--quantized", "suite/good.mlir"], "not allowed with"),
        (["precision", "suite/bad.mlir", "-i", "a.npy", "--samples", "b.npy"], "Use one of them"),
        (["precision", "suite/bad.mlir", "--keep", "nan"], "--keep takes"),
        (["diff", "suite/bad.mlir", "absent.mlir"], "absent.mlir"),
    ],
)
def test_a_job_that_cannot_be_done(argv, message, as_json):
    status, data = as_json(*argv)
    assert status == 2
    assert message in data["error"]
