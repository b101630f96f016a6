import os
import sys

import numpy as np
import onnx
import pytest

import irrun
from irrun._verbs.triage import cases as finding
from triage.suites import X, calls, chain, faulty, mlir, onnx_case, stages, toy, write


def test_failures_are_grouped_with_counts_shares_and_the_smallest_example(tmp_path):
    suite = write(tmp_path, a="Neg Sinh Abs", b="Abs Sinh", c="Sinh Exp Neg", d="Cos", e="Floor", f="Asinh", g="Neg")
    (suite / "h<i>.onnx").write_bytes(b"\x08\x09\xff\xff")
    result = irrun.triage(suite, backend=faulty, workers=1)

    assert list(result.table["stage"]) == [*["compile"] * 3, "mismatch", "mismatch", "crash", "ok", "skipped"]
    assert list(result.table["ops"][:4]) == [3, 2, 3, 1]
    top = result.groups.iloc[0]
    assert (top["count"], top["share"], top["share_of_all"]) == (3, 3 / 6, 3 / 8)
    assert (top["stage"], top["op"], top["example"]) == ("compile", "onnx.Sinh", "b.onnx")
    assert "among 2 nodes" in top["message"]
    assert sorted(result.groups["op"][1:]) == ["onnx.Asinh", "onnx.Cos", "onnx.Floor"]
    assert result.table["message"].iloc[-1].startswith("h<i>.onnx is not a whole ONNX model")
    assert not result.ok and not result.partial
    assert "1 passed, 6 failed in 4 groups, 1 skipped" in repr(result)
    page = result._repr_html_()
    assert "50.0%" in page and "&lt;b&gt;" in page and "<b>" not in page and "<i>" not in page
    assert len({call[0] for call in calls()}) == 2  # One worker until the crash, and one after it.


def test_no_op_is_named_where_several_could_be_at_fault(tmp_path):
    result = irrun.triage(write(tmp_path, a="Neg Cos"), backend=faulty)
    assert result.table[["stage", "op"]].values.tolist() == [["mismatch", ""]]


def test_expected_outputs_are_the_reference(tmp_path):
    onnx_case(tmp_path / "right", "Neg", -X)
    onnx_case(tmp_path / "wrong", "Neg", X)
    onnx_case(tmp_path / "as_planted", "Cos", np.sin(X))
    result = irrun.triage(tmp_path, backend=faulty, workers=1)
    assert stages(result) == {"as_planted": "ok", "right": "ok", "wrong": "mismatch"}
    assert set(result.table["reference"]) == {"the expected outputs"}
    assert "expected outputs may be at fault" in result.table["message"].iloc[-1]


def test_every_layout_and_every_program_of_a_file_is_checked(tmp_path):
    for name in ("iree", "ours", "too_many", "deep/data_lost"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "model.mlir").write_text(mlir("negate"))
    X.tofile(tmp_path / "iree/x.bin")
    flags = "--input=3xf32=@x.bin\n--expected_output=3xf32=-0.25 -0.5 -0.75\n"
    (tmp_path / "iree/run_module_io_flags.txt").write_text(flags)
    (tmp_path / "deep/data_lost/run_module_io_flags.txt").write_text(flags)
    for name, expected in (("ours", [X]), ("too_many", [-X, -X])):
        np.savez(tmp_path / name / "inputs.npz", X)
        np.savez(tmp_path / name / "expected.npz", *expected)
    (tmp_path / "split.mlir").write_text(f"{mlir('negate')}\n// -----\n{mlir('sine', name='second')}")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    result = irrun.triage(tmp_path, backend=toy, workers=1)
    assert stages(result) == {
        "split.mlir": "compile",
        "deep/data_lost": "skipped",
        "iree": "ok",
        "ours": "mismatch",
        "too_many": "skipped",
    }
    assert result.table["op"][0] == "stablehlo.sine" and result.table["entry"][0].endswith("second")


def test_external_data_travel_with_their_model(tmp_path):
    model = chain("Neg")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    model.graph.node[0].CopyFrom(onnx.helper.make_node("Add", ["x", "w"], ["y"]))
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    assert sorted(finding.pack(tmp_path / "a.onnx").files) == ["a.data", "a.onnx"]


def test_paths_are_a_folder_a_glob_or_a_list(tmp_path):
    write(tmp_path / "files", model="Neg", other="Abs")
    onnx_case(tmp_path / "case", "Neg", -X)
    (tmp_path / "files/notes.txt").write_text("Not a case.")
    (tmp_path / "files/LICENSE").write_text("Nor is this.")
    everything = ["case", "files/model.onnx", "files/other.onnx"]
    assert list(finding.find(tmp_path)) == everything
    assert list(finding.find(f"{tmp_path}/*/*.onnx")) == everything
    assert list(finding.find(f"{tmp_path}/**")) == everything
    assert list(finding.find([tmp_path / "case", str(tmp_path / "files"), tmp_path / "case"])) == everything
    assert list(finding.find(tmp_path / "case")) == ["case"]


@pytest.mark.full
def test_a_format_that_the_backend_does_not_take_is_skipped(tmp_path):
    (write(tmp_path, a="Neg") / "b.mlir").write_text(mlir("negate"))
    os.mkfifo(tmp_path / "pipe.mlir")
    result = irrun.triage(tmp_path, backend="onnxruntime")
    assert stages(result) == {"a.onnx": "ok", "b.mlir": "skipped", "pipe.mlir": "skipped"}
    assert result.groups.empty and "does not take stablehlo" in result.table["message"][1]


@pytest.mark.full
def test_a_backend_that_cannot_start_is_one_error(tmp_path):
    suite = write(tmp_path / "suite", a="Neg", b="Abs")
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o755)
    for backend, words in (
        (irrun.backend("onnxruntime", python=bare), "is not installed"),
        (irrun.backend("onnxruntime", graph_optimization_level="most"), "graph_optimization_level"),
        (irrun.backend("command", argv=["no-such-tool", "{program}"]), "no-such-tool"),
    ):
        with pytest.raises(irrun.IrrunError, match=words):
            irrun.triage(suite, backend=backend, workers=1)


@pytest.mark.parametrize(
    ("paths", "options", "words"),
    [
        ("absent", {}, "no file or folder"),
        ("empty", {}, "No case was found"),
        ([], {}, "No case was found"),
        (7, {}, "takes a folder"),
        (".", {"workers": 0}, "workers"),
        (".", {"executor": "dask"}, "executor"),
        (".", {"journal": "a.onnx"}, "not a journal"),
        (".", {"journal": "empty"}, "Cannot keep a journal"),
    ],
)
def test_bad_arguments_are_named(tmp_path, monkeypatch, paths, options, words):
    monkeypatch.chdir(write(tmp_path, a="Neg"))
    (tmp_path / "empty").mkdir()
    before = (tmp_path / "a.onnx").read_bytes()
    with pytest.raises(irrun.IrrunError, match=words):
        irrun.triage(paths, backend="onnxruntime", **options)
    assert (tmp_path / "a.onnx").read_bytes() == before


@pytest.mark.full
def test_pytorch_archives_are_cases(tmp_path):
    import torch

    for name, module in (("relu", torch.nn.ReLU()), ("tanh", torch.nn.Tanh())):
        torch.export.save(torch.export.export(module, (torch.from_numpy(X),)), tmp_path / f"{name}.pt2")
    result = irrun.triage(tmp_path, backend=lambda program, inputs: torch.relu, workers=2)
    assert result.table[["stage", "op"]].values.tolist() == [["ok", ""], ["mismatch", "aten.tanh.default"]]
