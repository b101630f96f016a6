"""Files that an earlier irrun wrote. Never write them again: a new version of a format gets a folder of its own."""

import functools
import json
import os
from pathlib import Path

import numpy as np
import pytest

import irrun
from irrun._formats.folders import read_case
from irrun._formats.npz import read_npz
from reduce.toy import toy
from triage import suites

SAVED = Path(__file__).with_name("version_1")
SOURCE = suites.mlir("abs", "sine", "negate")


def here(name, setup, folder):
    """A copy that claims this installation, since results hold only for the releases that they came from."""
    records = map(json.loads, (SAVED / name).read_text().splitlines())
    (folder / name).write_text(
        "\n".join(json.dumps(each | {"setup": setup} if "setup" in each else each) for each in records)
    )
    return folder / name


def setup_in(path):
    return next(record["setup"] for line in path.read_text().splitlines() if "setup" in (record := json.loads(line)))


def test_tensors():
    a, b, c, number, (strings, nothing) = read_npz(SAVED / "tensors.npz")
    assert (a.tolist(), b.tolist()) == ([0, 2, 4], [1, 2, 3, 4, 5]) and np.shares_memory(a, b)
    assert (c.dtype.name, float(c[0]), number, strings.tolist(), nothing) == ("bfloat16", 1.5, 7, ["é"], None)


def test_a_trace():
    trace = irrun.load_trace(SAVED / "trace.zip")
    np.testing.assert_allclose(trace.outputs[0], -np.sin(suites.X), 1e-6)
    assert trace["%v1"].tolist() == suites.X.tolist()
    assert list(trace.to_frame()["op"]) == ["stablehlo.abs", "stablehlo.sine", "stablehlo.negate"]


def test_a_culprits_folder():
    program = irrun.load(SAVED / "culprit")
    assert [node.op for node in program.nodes] == ["stablehlo.sine"] and not program.inputs_generated
    np.testing.assert_allclose(irrun.run(program).outputs, read_case(SAVED / "culprit").expected, 1e-6)


def test_a_pytorch_program():
    assert irrun.run(SAVED / "program.pt2").outputs[0].tolist() == [[4, 13]]


@pytest.mark.slow
def test_a_checkpoint(tmp_path):
    def search(checkpoint):
        backend = functools.partial(toy, os.devnull, "mismatch")
        return irrun.find_culprits(SOURCE, (suites.X,), backend=backend, checkpoint=checkpoint, progress=False)

    next(search(tmp_path / "new"))
    resumed = search(here("search.jsonl", setup_in(tmp_path / "new"), tmp_path))
    assert next(resumed).ops == ["stablehlo.sine"] and resumed.history[0].resumed


@pytest.mark.slow
def test_a_journal(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", os.devnull)
    triage = functools.partial(
        irrun.triage, suites.write_mlir(tmp_path / "suite", a="negate", b="sine"), backend=suites.toy
    )
    triage(journal=tmp_path / "new")
    table = triage(journal=here("triage.jsonl", setup_in(tmp_path / "new"), tmp_path)).table
    assert (list(table["stage"]), list(table["reused"])) == (["ok", "compile"], [True, True])
