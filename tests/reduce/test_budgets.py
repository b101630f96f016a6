"""What a search of 961 ops costs, in distinct candidates and in nodes, for each kind of fault and of source."""

import functools

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import irrun
from irrun._compilers.session import Session
from irrun._graph.roles import essential_nodes
from irrun._judge.failure import Failure
from irrun._judge.outcome import Outcome, failed
from planted import Unary
from reduce.toy import toy
from triage.suites import X, mlir

OPS = 961
# The positions of an op of a kind of its own, one with an odd attribute, and a product with an odd weight.
UNIQUE, ODD_AXIS, ODD_WEIGHT = 600, 301, 700


def layers():
    """Products and softmaxes in turn, as (kind, weight or axis)."""
    rng = np.random.default_rng(0)
    found = [("softmax", 1) if at % 2 else ("product", rng.uniform(1, 2, (4, 4)).astype("f")) for at in range(OPS)]
    found[UNIQUE], found[ODD_AXIS] = ("sin", None), ("softmax", 0)
    found[ODD_WEIGHT][1][1, 2] = 1000
    return found


def in_onnx():
    nodes, weights = [], []
    for at, (kind, setting) in enumerate(layers()):
        op, options = {"product": ("MatMul", {}), "softmax": ("Softmax", {"axis": setting}), "sin": ("Sin", {})}[kind]
        weights += [onnx.numpy_helper.from_array(setting, f"w{at}")] if kind == "product" else []
        inputs = [f"v{at}", *[f"w{at}"] * (kind == "product")]
        nodes.append(onnx.helper.make_node(op, inputs, [f"v{at + 1}"], f"n{at}", **options))
    ends = [[onnx.helper.make_tensor_value_info(f"v{at}", onnx.TensorProto.FLOAT, [4, 4])] for at in (0, OPS)]
    graph = onnx.helper.make_graph(nodes, "main", *ends, weights)
    return irrun.load(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)]))


def in_stablehlo():
    type, lines = "tensor<4x4xf32>", []
    for at, (kind, setting) in enumerate(layers()):
        if kind == "product":
            lines.append(f"%w{at} = stablehlo.constant dense<{(setting / 2).tolist()}> : {type}")
        op = {"product": f"maximum %v{at}, %w{at}", "sin": f"sine %v{at}"}.get(kind)
        lines.append(f"%v{at + 1} = stablehlo.{op or f'reverse %v{at}, dims = [{setting}]'} : {type}")
    return irrun.load(
        "\n".join([f"func.func @main(%v0: {type}) -> {type} {{", *lines, f"return %v{OPS} : {type}", "}"])
    )


def in_pytorch():
    def module(kind, setting):
        if kind != "product":
            return Unary(torch.sin) if kind == "sin" else nn.Softmax(setting)
        (linear := nn.Linear(4, 4, bias=False)).weight.data = torch.from_numpy(setting)
        return linear

    return irrun.load(nn.Sequential(*(module(*each) for each in layers())), (torch.rand(4, 4),))


built = functools.cache(lambda build: build())


@pytest.fixture(
    params=[
        in_onnx,
        pytest.param(in_stablehlo, marks=pytest.mark.slow),
        pytest.param(in_pytorch, marks=pytest.mark.full),
    ]
)
def cost(request, invented):
    """The candidates, and their nodes as a multiple of the program's, for a fault of the ops at these positions."""
    program = built(request.param)
    nodes = essential_nodes(program)

    def search(*positions, says=lambda node: "it broke", **options):
        names, sizes = [nodes[at].name for at in positions], []

        def fails(candidate):
            sizes.append(len(present := essential_nodes(candidate)))
            return says(nodes[positions[-1]]) if set(names) <= {node.name for node in present} else None

        culprit = next(found := invented(program, None, fails, **options))
        assert [node.name for node in culprit.nodes] == names and culprit.minimal
        assert culprit.attempts == len(sizes)
        tried = [each.ops for each in found.history if each.kind == "candidate"]
        assert len(tried) == culprit.attempts - culprit.repeats
        return len(tried), sum(tried) / OPS

    return search


@pytest.mark.parametrize("position", [UNIQUE, ODD_AXIS])
def test_an_op_whose_kind_is_named(cost, position):
    calls, nodes = cost(position, says=lambda node: f"cannot lower {node.op}")
    assert calls <= 5 and nodes < 1.01


def test_one_of_many_twins_that_is_named(cost):
    calls, nodes = cost(403, says=lambda node: f"cannot lower '{node.name}'")
    assert calls <= 5 and nodes < 1.01


@pytest.mark.parametrize("position", [UNIQUE, ODD_AXIS, ODD_WEIGHT])
def test_an_op_that_stands_out_and_is_not_named(cost, position):
    calls, nodes = cost(position)
    assert calls <= 7 and nodes < 1.05


@pytest.mark.parametrize(("position", "most_calls", "most_nodes"), [(402, 16, 1.65), (403, 19, 2.1)])
def test_one_of_many_twins(cost, position, most_calls, most_nodes):
    calls, nodes = cost(position)
    assert calls <= most_calls and nodes < most_nodes


@pytest.mark.parametrize(
    ("positions", "most"), [((ODD_AXIS, UNIQUE), 10), ((UNIQUE - 1, UNIQUE, UNIQUE + 1), 15), ((402, 403), 34)]
)
def test_several_ops(cost, positions, most):
    assert cost(*positions)[0] <= most


def test_more_workers_ask_ahead_and_find_the_same(cost):
    assert cost(402, workers=3)[0] > cost(402)[0]


@pytest.mark.parametrize("fault", ["error", "crash", "mismatch"])
def test_attempts_are_the_calls_that_a_real_worker_gets(tmp_path, fault):
    text = mlir(*["abs", "negate"] * 300, "sine", *["negate", "abs"] * 180)
    backend = functools.partial(toy, str(tmp_path / "calls"), fault)
    culprit = next(search := irrun.find_culprits(text, (X,), backend=backend, progress=False))
    assert (culprit.ops, culprit.confirmed) == (["stablehlo.sine"], True)
    assert culprit.attempts == len((tmp_path / "calls").read_text().split())
    assert culprit.attempts - culprit.repeats <= 8 and culprit.repeats == 15
    assert sum(each.ops for each in search.history) < 1.05 * OPS


def test_a_candidate_that_fails_to_compile_costs_no_run_of_the_reference(monkeypatch):
    judged, original = [], Session.reference
    monkeypatch.setattr(Session, "reference", lambda *args: judged.append(args[1]) or original(*args))
    tool = irrun.backend("command", argv=["sh", "-c", 'if grep -q Sin "$0"; then echo no; exit 1; fi', "{program}"])
    search = irrun.find_culprits(built(in_onnx), backend=tool, progress=False)
    assert next(search).ops == ["onnx.Sin"]
    assert sum(any(node.op == "onnx.Sin" for node in each.nodes) for each in judged) == 1  # For the reproducer.
    times = [each.at for each in search.history]
    assert times == sorted(times) and times[0] > 0


def test_the_node_that_a_backend_traces_its_error_to_is_tried_first(invented, monkeypatch):
    def check(session, program, **options):
        is_there = any(node.name == "tanh_5" for node in program.nodes)
        return failed(Failure("load", clues=("tanh_5",)), "node 27") if is_there else Outcome("ok")

    search = invented(nn.Sequential(*[nn.Tanh()] * 9), (torch.ones(2),), None)
    monkeypatch.setattr(Session, "check", check)
    assert next(search).nodes[0].name == "tanh_5"
    assert [(each.ops, each.kept) for each in search.history[:2]] == [(9, True), (1, True)]
