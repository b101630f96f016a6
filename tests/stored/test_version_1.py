"""Files that an earlier irrun wrote. Never write them again: a new version of a format gets a folder of its own."""

import functools
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import irrun
from irrun._formats.folders import read_case
from irrun._formats.npz import read_npz
from planted import Unary, faulty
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


def search_ir(fault, checkpoint):
    backend = functools.partial(toy, os.devnull, fault)
    return irrun.find_culprits(SOURCE, (suites.X,), backend=backend, checkpoint=checkpoint, progress=False)


def search_pytorch(checkpoint):
    linear = torch.nn.Linear(2, 2)
    linear.load_state_dict({"weight": torch.eye(2), "bias": torch.ones(2)})
    model = torch.nn.Sequential(linear, Unary(torch.sinh), torch.nn.Tanh())
    return irrun.find_culprits(model, (torch.ones(2),), backend=faulty, checkpoint=checkpoint, progress=False)


EARLIER = {
    "search.jsonl": (functools.partial(search_ir, "mismatch"), "stablehlo.sine"),
    "search_error.jsonl": (functools.partial(search_ir, "error"), "stablehlo.sine"),
    "search_pytorch.jsonl": (search_pytorch, "aten.sinh.default"),
}


def installation(search, folder):
    """The `setup` that the irrun which wrote these files would give this machine."""
    next(search(folder / "new"))
    return setup_in(folder / "new").partition(" ")[0]


@pytest.mark.parametrize(
    "name", ["search.jsonl", "search_error.jsonl", pytest.param("search_pytorch.jsonl", marks=pytest.mark.slow)]
)
def test_an_earlier_irruns_checkpoint_gives_the_backends_own_failures_and_no_verdict(name, tmp_path):
    search, op = EARLIER[name]
    path = here(name, installation(search, tmp_path), tmp_path)
    written = path.read_bytes()
    culprit = next(resumed := search(path))
    assert (culprit.ops, culprit.confirmed) == ([op], True)
    for attempt in resumed.history:
        assert attempt.resumed == (attempt.stage == "compile" and attempt.kind != "reproducer")
    assert path.read_bytes().startswith(written)

    assert next(again := search(path)).confirmed
    assert all(attempt.resumed for attempt in again.history)


def test_an_earlier_irruns_checkpoint_of_an_unknown_installation_opens_and_answers_nothing(tmp_path):
    path = here("search_error.jsonl", "0" * 32, tmp_path)
    written = path.read_bytes()
    assert next(search := search_ir("error", path)).confirmed
    assert not any(attempt.resumed for attempt in search.history) and path.read_bytes().startswith(written)
    assert next(other := search_ir("mismatch", path)).outcome.stage == "mismatch"
    assert not any(attempt.resumed for attempt in other.history)


@pytest.mark.slow
def test_a_journal(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", os.devnull)
    triage = functools.partial(
        irrun.triage, suites.write_mlir(tmp_path / "suite", a="negate", b="sine"), backend=suites.toy
    )
    triage(journal=tmp_path / "new")
    table = triage(journal=here("triage.jsonl", setup_in(tmp_path / "new"), tmp_path)).table
    assert (list(table["stage"]), list(table["reused"])) == (["ok", "compile"], [True, True])
