"""The debugger's state, driven by the messages that its buttons send."""

import json
import time

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn

import irrun
from irrun._engine.aten.executor import AtenEngine
from irrun_widgets._values import summarize
from widgets.driving import click, click_node, static_svg

X = torch.tensor([[1.0, -2.0, 3.0]])


class Net(nn.Module):
    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin() + 1, torch.cos, (x,))
        return y.tanh().erf()


class Chain(nn.Module):
    def forward(self, x):
        return x.relu().tanh().neg().erf()


@pytest.fixture(scope="module")
def net():
    return irrun.load(Net(), (X,))


@pytest.fixture(scope="module")
def chain():
    return irrun.load(Chain(), (X,))


def refusing(*ops):
    def backend(program, example_inputs):
        for node in program.graph.nodes:
            if str(node.target) in ops:
                raise NotImplementedError(f"no lowering for {node.target}")
        return program

    return backend


def hanging(flag):
    def backend(program, example_inputs):
        flag.touch()
        time.sleep(600)

    return backend


def wait_for(flag):
    for _ in range(2400):
        if flag.exists():
            return
        time.sleep(0.05)
    raise AssertionError("The backend was never called.")


def test_the_buttons_step_over_into_and_out(net):
    debugger, visited = irrun.debug(net), []
    for action in ["next", "next", "next", "back", "into", "next", "out", "out", "back"]:
        click(debugger, action)
        visited.append(debugger.selected)
    assert visited == ["gt", "cond", "tanh", "cond", "sin", "add", "cond", None, "erf"]
    assert debugger._current["code"] == "return y.tanh().erf()"
    assert debugger._current["outputs"][0]["first"] == ", ".join(f"{v:.4g}" for v in Net()(X)[0])
    json.dumps(debugger.get_state(), allow_nan=False)


def test_clicks_cells_and_the_stepper_share_one_cursor(net):
    debugger, other = irrun.debug(net), irrun.debug(net)
    click_node(debugger, "add")
    assert (debugger.selected, debugger.stepper.node.name, debugger.stepper.depth) == ("add", "add", 1)
    debugger.selected = "gt"
    assert (debugger.stepper.node.name, debugger._current["name"]) == ("gt", "gt")
    debugger.stepper.run_until("tanh")
    debugger.stepper.set("tanh", 7)
    assert (debugger.selected, debugger._current["outputs"][0]["first"]) == ("tanh", "7, 7, 7")
    assert other.selected == "sum_1"
    with pytest.raises(irrun.IrrunError, match="Did you mean tanh"):
        debugger.selected = "tanhh"


def test_an_op_in_the_branch_not_taken_says_so(net):
    debugger = irrun.debug(net)
    click_node(debugger, "cos")
    assert (debugger.selected, debugger._current["note"]) == ("cos", "It does not run on these inputs.")
    assert "outputs" not in debugger._current


def test_going_to_a_folded_op_unfolds_it():
    debugger = irrun.debug(nn.Sequential(*(nn.Tanh() for _ in range(160))), (X,))
    assert ' data-op="159"' not in debugger._svg
    debugger.selected = "tanh_159"
    assert ' data-op="159"' in debugger._svg


def plant(monkeypatch, op, fault):
    real = AtenEngine.__call__

    def call(self, node, operands, context):
        results, how = real(self, node, operands, context)
        return ([fault(result) for result in results], "kernel") if node.op == op else (results, how)

    monkeypatch.setattr(AtenEngine, "__call__", call)


def test_it_opens_on_the_op_at_fault(chain, monkeypatch):
    plant(monkeypatch, "aten.tanh.default", lambda result: result + 1)
    debugger = irrun.debug(chain)
    assert debugger.selected == debugger.comparison.first_mismatch.name == "tanh"
    assert [row["verdict"] for row in debugger._table["rows"]] == ["agrees", "at fault", "inherited", "inherited"]
    assert "✗ at fault" in debugger._svg and "✗ at fault" in static_svg(debugger)


@pytest.mark.parametrize("op", ["relu", "tanh"])
def test_an_op_that_the_engine_cannot_run_is_one_line(chain, monkeypatch, op):
    plant(monkeypatch, f"aten.{op}.default", lambda result: 1 / 0)
    debugger = irrun.debug(chain)
    click_node(debugger, "erf")
    assert debugger.selected == "erf"
    assert f"cannot run {op}" in debugger._error and "ZeroDivisionError" in debugger._error
    assert "\n" not in debugger._error


def test_inputs_that_the_model_rejects_still_give_a_graph():
    debugger = irrun.debug(nn.Embedding(3, 2), (torch.tensor([7]),))
    assert debugger.comparison is None or not debugger.comparison.ok
    assert "embedding" in debugger._table.get("error", debugger._table.get("summary"))
    assert "aten.embedding.default" in debugger._svg


@pytest.mark.parametrize(
    ("value", "summary"),
    [
        (np.array([2**63 - 1]), {"first": "9223372036854775807"}),
        (np.zeros((0, 3)), {"first": "empty"}),
        (np.arange(9) > 6, {"first": "False, False, False, False, …", "range": "2 of 9 true"}),
        (
            np.array([np.nan, -np.inf, *range(1, 8)], np.float16),
            {"first": "nan, -inf, 1, 2, …", "warning": "1 NaN, 1 infinite", "range": "min 1  max 7  mean 4"},
        ),
        (np.full(9, np.nan), {"first": "nan, nan, nan, nan, …", "warning": "9 NaN"}),
        (np.full(9, 3 + 4j), {"first": "3+4j, " * 4 + "…", "range": "magnitude: min 5  max 5  mean 5"}),
        (3, {"first": "3"}),
        (np.array(["a"] * 9, object), {"first": "'a', " * 4 + "…"}),
        (np.arange(-4, 5).astype(ml_dtypes.int4), {"first": "-4, -3, -2, -1, …", "range": "min -4  max 4  mean 0"}),
        ((np.ones(9), None), {"first": "2 items"}),
    ],
)
def test_summaries(value, summary):
    assert summarize(value) == summary


def test_a_backend_starts_the_search_and_each_culprit_is_marked(chain):
    debugger = irrun.debug(chain, backend=refusing("aten.neg.default"))
    assert debugger._progress["button"]["label"] == "Stop"
    assert repr(debugger) == "<Debugger of Chain: 4 ops>"
    culprit = debugger.find_culprit()
    assert culprit.ops == ["aten.neg.default"]
    assert debugger.find_culprit() is culprit
    assert (debugger.culprits, debugger.selected) == ([culprit], "neg")
    assert 'mark-culprit" data-op="2"' in debugger._svg and "◆ culprit" in static_svg(debugger)
    (card,) = debugger._findings
    assert (card["stage"], card["code"]) == ("compile", culprit.code)
    assert "no lowering" in card["message"]
    assert repr(debugger) == "<Debugger of Chain: 4 ops, culprit aten.neg.default (compile)>"
    assert debugger.find_culprit(another=True) is None
    assert debugger._progress["button"]["disabled"] and "1 culprit" in debugger._progress["status"]


def test_a_backend_that_cannot_start_is_one_line(chain, tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho broken interpreter >&2\nexit 3\n")
    python.chmod(0o755)
    debugger = irrun.debug(chain, backend=irrun.backend("inductor", python=python), wait=True)
    assert debugger._progress["failed"] and debugger.culprits == []
    assert "broken interpreter" in debugger._progress["status"] and "\n" not in debugger._progress["status"]
    with pytest.raises(irrun.IrrunError, match="broken interpreter"):
        debugger.find_culprit()


def test_stop_and_close_end_only_their_own_search(chain, tmp_path):
    first = irrun.debug(chain, backend=hanging(tmp_path / "first"))
    second = irrun.debug(chain, backend=hanging(tmp_path / "second"))
    try:
        wait_for(tmp_path / "first")
        click(first, "next")
        assert first.selected == "tanh"
        click(first, "stop")
        assert first._search.wait(120)
        assert (first._progress["status"], first._progress["button"]["label"]) == ("Stopped.", "Search again")
        assert second._search.running
    finally:
        first.close()
        second.close()
    assert second._search.wait(120)


def test_an_interrupt_while_waiting_stops_the_search(chain, tmp_path, monkeypatch):
    debugger = irrun.debug(chain, backend=hanging(tmp_path / "flag"))
    real = debugger._search.wait

    def interrupted(seconds=None):
        monkeypatch.setattr(debugger._search, "wait", real)
        raise KeyboardInterrupt

    monkeypatch.setattr(debugger._search, "wait", interrupted)
    assert debugger.find_culprit() is None
    assert not debugger._search.running and debugger._progress["status"] == "Stopped."


def test_a_hostile_name_is_text_in_the_saved_output():
    model = nn.Sequential()
    model.add_module("<img src=x onerror=alert(1)>", nn.Tanh())
    bundle, _ = irrun.debug(model, (X,))._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert "<table" in bundle["text/html"]
    for kind in ("text/html", "image/svg+xml"):
        assert "&lt;img src=x" in bundle[kind] and "<img src=x" not in bundle[kind]
