"""The debugger as a cell sees it, driven by the messages that its panes send."""

import gc
import json
import os
import threading
import weakref

import ml_dtypes
import numpy as np
import psutil
import pytest
import torch
import traitlets
from torch import nn

import irrun
import irrun_widgets
from irrun._cli.main import main
from irrun._dialects.aten.executor import AtenEngine
from irrun._frontend.values import summarize
from widgets.driving import call, click_node, current, eventually, move, state, static_svg
from widgets.harness import HOSTILE

IR = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.negate %x : tensor<2xf32>
  %1 = stablehlo.abs %0 : tensor<2xf32>
  return %1 : tensor<2xf32>
}"""
ENDLESS = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.while(%a = %x) : tensor<f32>
  cond {
    %true = stablehlo.constant dense<true> : tensor<i1>
    stablehlo.return %true : tensor<i1>
  } do {
    %b = stablehlo.negate %a : tensor<f32>
    stablehlo.return %b : tensor<f32>
  }
  return %0 : tensor<f32>
}"""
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


def hanging(folder):
    """Each run of it leaves a file named by its process id."""
    folder.mkdir()
    return irrun.backend("command", argv=["sh", "-c", 'touch "$1/$$"; sleep 600', "{program}", str(folder)])


def workers(folder):
    eventually(lambda: os.listdir(folder))
    return [psutil.Process(int(name)) for name in os.listdir(folder)]


def have_ended(processes):
    try:
        return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)
    except psutil.NoSuchProcess:
        return False


def plant(monkeypatch, op, fault):
    real = AtenEngine.__call__

    def call(self, node, operands, context):
        results, how = real(self, node, operands, context)
        return ([fault(result) for result in results], "kernel") if node.op == op else (results, how)

    monkeypatch.setattr(AtenEngine, "__call__", call)


def test_the_buttons_step_over_into_and_out(net):
    debugger, visited = irrun.debug(net), []
    for action in ["next", "next", "next", "back", "into", "next", "out", "out", "back"]:
        move(debugger, action)
        visited.append(debugger.selected)
    assert visited == ["gt", "cond", "tanh", "cond", "sin", "add", "cond", None, "erf"]
    assert current(debugger)["code"] == "return y.tanh().erf()"
    np.testing.assert_allclose(debugger._workspace.stop.outputs[0], Net()(X), rtol=1e-6)
    assert debugger.finding.startswith("The engine against eager PyTorch: no op is at fault.")
    json.dumps(debugger.get_state(), allow_nan=False)


def test_clicks_cells_and_the_stepper_share_one_cursor(net):
    debugger, other = irrun.debug(net), irrun.debug(net)
    click_node(debugger, "add")
    assert (debugger.selected, debugger.stepper.node.name, debugger.stepper.depth) == ("add", "add", 1)
    debugger.selected = "gt"
    assert (debugger.stepper.node.name, current(debugger)["name"]) == ("gt", "gt")
    debugger.stepper.run_until("tanh")
    debugger.stepper.set("tanh", 7)
    assert (debugger.selected, debugger._workspace.stop.outputs[0].tolist()) == ("tanh", [[7, 7, 7]])
    assert other.selected == "sum_1"
    with pytest.raises(irrun.IrrunError, match="Did you mean tanh"):
        debugger.selected = "tanhh"


def test_selected_can_be_observed_and_linked(chain):
    first, second, seen = irrun.debug(chain), irrun.debug(chain), []
    first.observe(lambda change: seen.append((change.old, change.new, first.stepper.node.name)), "selected")
    traitlets.link((first, "selected"), (second, "selected"))
    first.selected = "neg"
    assert (seen, second.selected) == ([("relu", "neg", "neg")], "neg")
    click_node(second, "erf")
    eventually(lambda: len(seen) == 2)
    assert seen[1] == ("neg", "erf", "erf")


def test_an_op_in_the_branch_not_taken_says_so(net):
    debugger = irrun.debug(net)
    click_node(debugger, "cos")
    assert (debugger.selected, current(debugger)["note"]) == ("cos", "It does not run on these inputs.")
    assert debugger._workspace.stop.outputs is None


def test_it_opens_on_the_op_at_fault(chain, monkeypatch):
    plant(monkeypatch, "aten.tanh.default", lambda result: result + 1)
    debugger = irrun.debug(chain)
    assert debugger.selected == debugger.comparison.first_mismatch.name == "tanh"
    assert "aten.tanh.default at test_debugger.py:" in debugger.finding and "is at fault" in debugger.finding
    assert "✗ at fault" in state(debugger, "graph")["svg"] and "✗ at fault" in static_svg(debugger)
    assert irrun.debug(chain, atol=2, rtol=0).comparison.ok


def test_it_draws_before_it_has_compared_and_a_late_verdict_leaves_the_users_cursor_alone(chain, monkeypatch):
    go_on = threading.Event()
    plant(monkeypatch, "aten.tanh.default", lambda result: go_on.wait(120) and result + 1)
    debugger = irrun.debug(chain)
    click_node(debugger, "relu")
    assert "aten.erf.default" in state(debugger, "graph")["svg"] and state(debugger, "workspace")["judging"]
    go_on.set()
    assert (debugger.comparison.first_mismatch.name, debugger.selected) == ("tanh", "relu")


@pytest.mark.parametrize("op", ["relu", "tanh"])
def test_an_op_that_the_engine_cannot_run_is_one_line(chain, monkeypatch, op):
    plant(monkeypatch, f"aten.{op}.default", lambda result: 1 / 0)
    debugger = irrun.debug(chain)
    assert debugger.selected == op and f"aten.{op}.default" in debugger.finding
    click_node(debugger, "erf")
    reason = current(debugger)["reason"]
    assert f"cannot run {op}" in reason and "ZeroDivisionError" in reason and "\n" not in reason


def test_inputs_that_the_model_rejects_still_give_a_graph():
    debugger = irrun.debug(nn.Embedding(3, 2), (torch.tensor([7]),))
    assert "embedding" in debugger.finding and "no op is at fault" not in debugger.finding
    assert "aten.embedding.default" in state(debugger, "graph")["svg"]


def test_a_failed_call_is_one_line_until_the_next_click(chain):
    debugger = irrun.debug(chain)
    call(debugger, "stepper", "run_to", target="tanhh")
    assert "Did you mean tanh" in state(debugger, "workspace")["error"]
    call(debugger, "graph", "close")  # It is no `@call`.
    click_node(debugger, "neg")
    assert (state(debugger, "workspace")["error"], state(debugger, "graph")["position"]) == ("", 2)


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


def test_a_backend_is_searched_and_compared(chain):
    debugger = irrun.debug(chain, backend=refusing("aten.neg.default"))
    assert debugger._background.running and repr(debugger) == "<Debugger of Chain: 4 ops>"
    culprit = debugger.find_culprit()
    assert culprit.ops == ["aten.neg.default"]
    assert debugger.find_culprit() is culprit
    assert (debugger.culprits, debugger.selected) == ([culprit], "neg")
    assert "◆ culprit" in state(debugger, "graph")["svg"] and "◆ culprit" in static_svg(debugger)
    assert repr(debugger) == "<Debugger of Chain: 4 ops, culprit aten.neg.default (compile)>"
    assert debugger.comparison.culprit is culprit and debugger.comparison.first_mismatch.name == "neg"
    assert "cannot compile aten.neg.default at test_debugger.py" in debugger.finding
    assert debugger.find_culprit(another=True) is None
    debugger.close()


def test_a_fault_in_the_source_marks_no_op_that_was_not_shown_to_have_it(tmp_path):
    class Traced(nn.Module):
        def forward(self, x):
            return x.sin().cos() + torch.compiler.is_dynamo_compiling()

    debugger = irrun.debug(Traced(), (X,), backend=irrun.backend("inductor", backend="eager"), wait=True)
    (culprit,) = debugger.culprits
    assert culprit.confirmed and "aten.sin.default" in culprit.ops
    assert "the source of Traced" in debugger.finding and "aten.sin" not in debugger.finding
    assert "◆ culprit" not in state(debugger, "graph")["svg"] + static_svg(debugger)
    debugger.save_html(tmp_path / "page.html")
    assert "Python source" in (tmp_path / "page.html").read_text()
    debugger.close()


def test_a_forward_culprit_is_marked_in_the_graph_of_a_training_step():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))

    def no_tanh(graph, example_inputs):
        for node in graph.graph.nodes:
            if "tanh" in str(node.target):
                raise NotImplementedError("no tanh")
        return graph

    debugger = irrun.debug(torch.compile(model, backend=no_tanh), (X,), wait=True)
    nodes = {node.name: node for node in debugger.program.nodes}
    assert any(node.origin.backward for node in nodes.values())
    (blamed,) = (nodes[name] for name in debugger._workspace.blamed)
    assert (blamed.op, blamed.origin.backward, debugger.selected) == ("aten.tanh.default", False, blamed.name)
    debugger.close()


def test_a_backend_that_cannot_start_is_one_line(chain, tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho broken interpreter >&2\nexit 3\n")
    python.chmod(0o755)
    debugger = irrun.debug(chain, backend=irrun.backend("inductor", python=python), wait=True)
    assert debugger.culprits == [] and debugger.comparison is None
    assert "broken interpreter" in debugger.finding and "\n" not in debugger.finding
    with pytest.raises(irrun.IrrunError, match="broken interpreter"):
        debugger.find_culprit()


def test_stop_and_close_end_only_their_own_workers(tmp_path):
    first, second = (irrun.debug(IR, backend=hanging(tmp_path / name)) for name in ("first", "second"))
    try:
        ours, theirs = workers(tmp_path / "first"), workers(tmp_path / "second")
        move(first, "next")
        assert (first.selected, second.selected) == ("%1", "%0")
        call(first, "search", "stop")
        eventually(lambda: have_ended(ours))
        assert first.finding == "The comparison was stopped." and not have_ended(theirs)

        for name in os.listdir(tmp_path / "first"):
            (tmp_path / "first" / name).unlink()
        call(first, "workspace", "judge", on=True)
        ours = workers(tmp_path / "first")
    finally:
        first.close()
        second.close()
    eventually(lambda: have_ended(ours + theirs))


def test_an_interrupt_while_waiting_stops_the_search(tmp_path, monkeypatch):
    debugger = irrun.debug(IR, backend=hanging(tmp_path / "workers"))
    real = debugger._background.wait

    def interrupted(seconds=None):
        if threading.current_thread() is not threading.main_thread():
            return real(seconds)
        monkeypatch.setattr(debugger._background, "wait", real)
        raise KeyboardInterrupt

    monkeypatch.setattr(debugger._background, "wait", interrupted)
    assert debugger.find_culprit() is None
    assert not debugger._background.running and debugger._background.search.status == "Stopped."
    debugger.close()


@pytest.mark.parametrize("at_once", [False, True])
def test_closing_frees_the_tensors_and_ends_the_threads(at_once):
    before = set(threading.enumerate())
    debugger = irrun.debug(nn.Sequential(nn.Linear(3, 3), nn.Tanh()), (X,))
    linked = debugger.pane("tensor")
    held, program = [], weakref.ref(debugger.program)
    if not at_once:
        click_node(debugger, "tanh")
        held += [debugger.comparison, *debugger._workspace.stop.inputs, *debugger._workspace.stop.outputs]
    references = list(map(weakref.ref, held))
    del held
    debugger.close()
    eventually(lambda: not any(each.name.startswith("irrun") for each in set(threading.enumerate()) - before))
    gc.collect()
    assert [each() for each in references if each() is not None] == []
    assert (repr(debugger), repr(linked), linked.comm) == ("<Debugger, closed>", "<Pane, closed>", None)
    with pytest.raises(irrun.IrrunError, match="closed"):
        debugger.stepper.next()
    debugger.close()
    assert debugger.program is program() and (at_once or debugger.comparison.ok)
    del debugger, linked
    gc.collect()
    assert program() is None


def test_closing_ends_a_run_that_would_never_end():
    debugger = irrun.debug(ENDLESS)
    eventually(lambda: "stablehlo.while" in debugger._frame.panes["graph"].state.get("svg", ""))
    debugger.close()
    assert debugger._workspace.wait(seconds=120)


def test_a_module_can_be_exported_while_another_debugger_compares():
    from irrun._dialects.aten import decompose

    class Composite(nn.Module):
        def forward(self, x):
            return sum(torch.kron(x.repeat(1, n), x).diff().nanmean().sum() for n in range(1, 7))

    program = irrun.load(Composite(), (X,))
    decompose._trace.cache_clear()
    call_of_modules, debugger = nn.Module.__call__, irrun.debug(program)
    while debugger._workspace.judging:
        assert len(irrun.load(Chain(), (X,)).nodes) == 4
    assert decompose._trace.cache_info().currsize > 5 and set(debugger.comparison.table["verdict"]) <= {
        "agrees",
        "rounding",
    }
    assert nn.Module.__call__ is call_of_modules


def test_a_pane_of_a_debugger_is_linked_and_one_by_itself_is_not(chain):
    debugger = irrun.debug(chain)
    linked, alone = debugger.pane("graph"), irrun_widgets.pane("graph", chain)
    click_node(linked, "neg")
    assert (debugger.stepper.node.name, alone.selected, repr(alone)) == ("neg", "relu", "<Graph pane of Chain>")
    linked.close()
    move(debugger, "next")
    assert debugger.selected == "erf"
    with pytest.raises(irrun.IrrunError, match="Did you mean 'tensor'"):
        debugger.pane("tensors")
    with pytest.raises(irrun.IrrunError, match=r"no pane 'diff'.* graph, stepper"):
        irrun_widgets.pane("diff", chain)


def test_it_opens_a_comparison_and_a_trace_as_they_are(chain, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        plant(patch, "aten.neg.default", lambda result: result + 1)
        comparison = irrun.compare(chain)
    debugger = irrun.debug(comparison)
    assert debugger.comparison is comparison and debugger.selected == "neg"
    trace = irrun.run(chain)
    debugger = irrun.debug(trace)
    assert debugger.finding == "The engine ran 4 of 4 ops." and debugger.comparison is None
    with pytest.raises(irrun.IrrunError, match="backend does not apply"):
        irrun.debug(trace, backend="inductor")
    trace.save(tmp_path / "trace")
    with pytest.raises(irrun.IrrunError, match="no program"):
        irrun.debug(irrun.load_trace(tmp_path / "trace"))


def test_it_opens_a_culprit_a_triage_a_diff_and_dumps(tmp_path):
    backend = irrun.backend("command", argv=["sh", "-c", '! grep -q abs "$0"', "{program}"])
    culprit = next(irrun.find_culprits(IR, backend=backend))
    debugger = irrun.debug(culprit)
    assert (debugger.selected, debugger.find_culprit()) == ("%1", culprit)
    assert state(debugger, "workspace")["front"]["id"].startswith("search")
    debugger.close()

    (tmp_path / "case.mlir").write_text(IR)
    log = "".join(f"// -----// IR Dump After {name} ({name.lower()}) //----- //\n{IR}\n" for name in "ABC")
    for source, kinds in [
        (irrun.triage([tmp_path / "case.mlir"], backend=backend), ["triage"]),
        (irrun.diff(IR, IR.replace("abs", "sign")), ["diff"]),
        (irrun.load_all(log), ["passes"]),
        (log, ["passes", "graph"]),
    ]:
        debugger = irrun.debug(source)
        assert list(debugger._frame.panes)[:2] == kinds
        assert "<table" in debugger.save_html(tmp_path / "shared.html").read_text()
        debugger.close()


def test_a_hostile_name_is_text_in_the_saved_output_and_the_shared_file(tmp_path, monkeypatch):
    plant(monkeypatch, "aten.tanh.default", lambda result: result + 1)
    model = nn.Sequential()
    model.add_module(HOSTILE, nn.Tanh())
    debugger = irrun.debug(model, (X,))
    bundle, _ = debugger._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle and "<table" in bundle["text/html"]
    for text in (bundle["text/html"], bundle["image/svg+xml"], debugger.save_html(tmp_path / "a.html").read_text()):
        assert "&lt;img src=x" in text and "<img src=x" not in text
    with pytest.raises(irrun.IrrunError, match="Cannot write"):
        debugger.save_html(tmp_path / "missing" / "a.html")


def test_the_command_line_writes_the_shared_file(tmp_path):
    (tmp_path / "a.mlir").write_text(IR)
    assert main(["show", str(tmp_path / "a.mlir"), "--html", str(tmp_path / "a.html")]) == 0
    page = (tmp_path / "a.html").read_text()
    assert "The engine ran 2 of 2 ops." in page and "<svg" in page and "<table" in page
