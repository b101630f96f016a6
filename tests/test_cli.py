"""The command line: what it prints, what it writes, and how it exits."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from irrun._cli import show
from irrun._cli.main import main
from text.pastes import MLIR, X, Y, function


def checking(name, expected):
    return f"""func.func @{name}() {{
  %0 = stablehlo.constant dense<1> : tensor<i32>
  check.expect_eq_const %0, dense<{expected}> : tensor<i32>
  func.return
}}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.mlir").write_text(MLIR)
    np.savez("inputs.npz", X)
    return tmp_path


@pytest.fixture
def as_json(capsys):
    def call(*argv):
        status = main([*argv, "--json"])
        return status, json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return call


def test_show_lists_the_ops(capsys, as_json):
    assert main(["show", "model.mlir"]) == 0
    assert "%1 = stablehlo.add(%0, %arg0) : f32[3]" in capsys.readouterr().out
    _, data = as_json("show", "model.mlir")
    assert [op["op"] for op in data["ops"]] == ["stablehlo.multiply", "stablehlo.add"]
    assert data["inputs"] == [{"name": "%arg0", "type": "f32[3]"}]


def test_show_draws_or_writes_the_clean_program(folder):
    (folder / "paste.md").write_text(f"Look:\n```\n{MLIR}```\n")
    assert main(["show", "paste.md", "-o", "graph.svg"]) == main(["show", "paste.md", "-o", "clean.mlir"]) == 0
    assert "multiply" in (folder / "graph.svg").read_text()
    assert (folder / "clean.mlir").read_text() == MLIR


def test_show_offers_the_programs_of_a_file(folder, as_json):
    (folder / "two.mlir").write_text(function("a") + "// -----\n" + function("b"))
    for flags in ([], ["--all"]):
        assert [each["entry"] for each in as_json("show", "two.mlir", *flags)[1]["programs"]] == ["a", "b"]
    assert as_json("show", "two.mlir", "--entry", "1")[1]["entry"] == "b"


def test_run_prints_and_saves_outputs(capsys):
    assert main(["run", "model.mlir", "--inputs", "inputs.npz", "-o", "out.npz"]) == 0
    assert "output 0: f32[3] [ 2.,  6., 12.]" in capsys.readouterr().out
    assert np.load("out.npz")["arr_0"].tolist() == Y


def test_json_is_strict(as_json):
    np.savez("inputs.npz", np.float32([np.nan, np.inf, 1]))
    status, data = as_json("run", "model.mlir", "--inputs", "inputs.npz")
    assert (status, data["outputs"]) == (0, [{"dtype": "float32", "shape": [3], "values": ["nan", "inf", 2]}])


@pytest.mark.parametrize(("expected", "status"), [(Y, 0), ([2, 6, 13], 1)])
def test_a_test_case_is_held_to_its_expected_outputs(expected, status, as_json):
    np.savez("expected.npz", np.float32(expected))
    got, data = as_json("run", ".")
    assert (got, [check["passed"] for check in data["checks"]]) == (status, [not status])


@pytest.mark.parametrize(
    ("last", "status"),
    [(checking("b", 1), 0), (checking("b", 2), 1), (function("b", "no_such_op"), 2), (function("b", "add §"), 2)],
)
def test_run_all(last, status, folder, as_json):
    (folder / "tests.mlir").write_text(checking("a", 1) + "// -----\n" + last)
    got, data = as_json("run", "tests.mlir", "--all")
    assert (got, [each["ok"] for each in data["programs"]]) == (status, [True, not status])


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["run", "absent.mlir"], "No such file"),
        (["run", "model.mlir", "--inputs", "model.mlir"], "not an .npz"),
        (["run", "model.mlir", "--entry", "nope"], "Functions: main"),
        (["run", "model.mlir", "-o", "absent/out.npz"], "Cannot write"),
        (["show", "model.mlir", "-o", "graph.png"], "graph.svg"),
        (["run"], "required: source"),
        (["fly"], "invalid choice"),
    ],
)
def test_a_job_that_cannot_be_done(argv, message, capsys, as_json):
    assert main(argv) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out
    status, data = as_json(*argv)
    assert (status, data["ok"], message in data["error"]) == (2, False, True)


def test_a_syntax_error_has_its_place(folder, as_json):
    (folder / "model.mlir").write_text(MLIR.replace("%0, %arg0", "%0, §"))
    status, data = as_json("show", "model.mlir")
    assert (status, data["line"], data["column"]) == (2, 6, 28)


def test_a_bug_of_our_own_is_no_finding(monkeypatch, capsys):
    monkeypatch.setattr(show, "perform", lambda options: 1 / 0)
    assert main(["show", "model.mlir"]) == 2
    assert "bug in irrun: ZeroDivisionError" in capsys.readouterr().err


def test_standard_input_and_a_pipe_that_nobody_reads():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "irrun", "run", "-"]
    done = subprocess.run(command, input=checking("a", 2).encode("utf-16"), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.parametrize("verb", [["show", "-o"], ["show", "--html"], ["run", "-o"], ["run", "--save"]], ids=" ".join)
def test_an_output_is_replaced_unless_it_is_the_source(verb, tmp_path, capsys):
    text = "func.func @main(%x: tensor<f32>) -> tensor<f32> {\n  return %x : tensor<f32>\n}\n"
    source, output = tmp_path / "source.mlir", tmp_path / "output"
    source.write_text(text)
    output.write_text("old")
    assert main([*verb, str(output), str(source)]) == 0 and output.read_bytes() != b"old"
    assert main([*verb, str(source), str(source)]) == 2 and source.read_text() == text
    assert "this command reads it" in capsys.readouterr().err
