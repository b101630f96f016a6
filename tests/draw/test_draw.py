"""Drawings of PyTorch models, and of hand-built graphs in no dialect at all."""

import itertools
import random
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from draw.reading import SVG, groups, lines, texts
from irrun._graph.model import Function, Node, Origin, Value
from irrun._graph.program import Program
from irrun._graph.types import TensorType
from irrun._views.drawing import draw, layout
from irrun._views.drawing.scene import TIMES

TYPE = TensorType("float32", (2, 3))
HOSTILE = [
    "<img src=x onerror=alert(1)>",
    '"]; a -> b; {',
    "}|{ \\N \\l \\",
    "]]></title><script>&amp;",
    '\'" data-op="9',
    "模型",
]


def frame(group):
    rect = group.findall(f"{SVG}rect")[-1]
    x, y, width, height = (float(rect.get(name)) for name in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def graph(size, module=lambda i: "", also=lambda i: ()):
    """A chain of ops `n0`, `n1`, ... Op `i` also reads the results at `also(i)`, where -1 is the input."""
    values, nodes = {-1: Value("x", TYPE)}, []
    for i in range(size):
        values[i] = Value(f"n{i}", TYPE)
        inputs = tuple(values[j] for j in (i - 1, *also(i)))
        nodes.append(Node("toy.step", f"n{i}", inputs, (values[i],), origin=Origin(module(i))))
    return Program(Function("main", (values[-1],), tuple(nodes), (values[size - 1],)), {}, None)


def ops_accounted_for(svg):
    folded = [int(each[1].split()[1].replace(",", "")) for each in texts(svg, "fold")]
    return len(groups(svg, "op")) + sum(folded)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return self.linear(x).add_(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()

    def forward(self, x, n):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.block(x),))
        _, y = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.tanh()), (n, y))
        return y, x.argmax()


@pytest.fixture(scope="module")
def net():
    return irrun.load(Net(), (torch.ones(2, 4), torch.tensor(0)))


def test_a_program_displays_its_ops_types_and_ports(net):
    svg = net._repr_svg_()
    assert [each[0] for each in texts(svg, "op")] == [node.op for node in net.entry.walk()]
    assert {"f32[2, 4]", "bool[]", "i64[]"} <= {each[0] for each in texts(svg, "label")}
    assert {"input x", "input n", "output 0", "output 1"} <= {each[0] for each in texts(svg, "port")}
    assert "Graphviz" not in svg


def test_weights_writes_and_origin_are_part_of_the_op(net):
    svg = draw(net)
    linear, add = (op for op in groups(svg, "op") if lines(op)[1] in ("linear · linear", "add_"))
    assert [line.split()[-1] for line in lines(linear)[2:]] == ["4]", "f32[4]"]
    assert "block.linear (Linear) at test_draw.py:" in linear.find(f"{SVG}title").text
    assert "return self.linear(x).add_(x)" in linear.find(f"{SVG}title").text
    assert "writes linear in place" in lines(add)
    assert len(groups(svg, "edge", "write")) == 1


@pytest.mark.parametrize("seconds", [60, 1e-6], ids=["graphviz", "column"])
def test_clusters_hold_their_own_ops_and_no_boxes_overlap(net, seconds):
    svg = draw(net, seconds=seconds)
    assert ("ran out of time" in svg) == (seconds < 1)
    ops = groups(svg, "op")
    held = [{lines(op)[0] for op in ops if overlap(frame(op), frame(each))} for each in groups(svg, "cluster")]
    assert held == [
        {"aten.linear.default", "aten.add_.Tensor"},
        *({each.op for each in region.nodes} for node in net.nodes for region in node.regions),
    ]
    assert not any(overlap(frame(a), frame(b)) for a, b in itertools.combinations(ops + groups(svg, "port"), 2))


def test_a_graphviz_that_fails_gives_way_to_the_column(monkeypatch):
    monkeypatch.setattr(layout, "to_dot", lambda *_: "digraph {")
    svg = draw(graph(3))
    assert "Graphviz failed" in svg
    assert len(groups(svg, "op")) == 3


def test_no_system_dot_is_needed(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "Graphviz" not in draw(graph(7), seconds=61)


def test_a_program_without_ops():
    assert texts(draw(graph(0)), "port") == [["input x"], ["output"]]
    assert groups(draw(Program(Function("main", (), (), ()), {}, None)), "node") == []


def test_a_constant_op_is_drawn_beside_its_user_unless_it_is_the_focus():
    x, c, w, y = (Value(name, TYPE) for name in "xcwy")
    nodes = Node("toy.constant", "c", (), (c,), role="constant"), Node("toy.fma", "y", (x, c, w), (y,))
    program = Program(Function("main", (x,), nodes, (y,)), {"w": np.ones((2, 3))}, None)
    assert texts(draw(program), "op") == [["toy.fma", "y", "w f32[2, 3]"]]
    assert texts(draw(program), "constant") == [["c f32[2, 3]"]]
    assert [each[0] for each in texts(draw(program, focus=["c"]), "op")] == ["toy.constant", "toy.fma"]


def test_marks_have_words_and_a_fold_shows_its_worst():
    program = graph(400, module=lambda i: f"layers.{i // 50}")
    verdicts = {f"n{i}": "agrees" if i < 120 else "inherited" for i in range(400)} | {"n120": "at fault"}
    svg = draw(program, verdicts=verdicts, limit=8)
    assert texts(svg, "fold") == [
        [f"layers {TIMES}2", "+ 100 ops ✓", "layers.0 … 1"],
        ["layers.2", "+ 50 ops", "✗ at fault"],
        [f"layers {TIMES}5", "+ 250 ops", "layers.3 … 7", "↓ inherited"],
    ]
    assert groups(svg, "fold")[1].get("data-opens") == "120"
    marked = texts(draw(program, verdicts=verdicts, culprit=["n7", "n390"]), "op", "mark-culprit")
    assert marked == [["toy.step", "n7", "◆ culprit"], ["toy.step", "n390", "◆ culprit"]]


BIG = {
    "flat": {"also": lambda i: (-1, i - 9) if i % 10 == 9 else ()},
    "modules": {"module": lambda i: f"layers.{i // 25}.part{i % 25 // 5}"},
    "a module for each op": {"module": lambda i: f"m{i}"},
    "tangled": {"also": lambda i: [random.Random(i).randrange(-1, i)]},
}


@pytest.mark.parametrize("focus", [[], ["n3210"]])
@pytest.mark.parametrize("kind", BIG)
def test_a_big_graph_folds_and_keeps_its_focus(kind, focus):
    svg = draw(graph(5000, **BIG[kind]), focus=focus, seconds=60)
    assert 5 <= len(groups(svg, "op")) + len(groups(svg, "fold")) <= 100
    assert ops_accounted_for(svg) == 5000
    assert (' data-op="3210"' in svg) == bool(focus)
    assert "Graphviz" not in svg


def test_a_culprit_of_very_many_ops_does_not_unfold_everything():
    svg = draw(graph(5000), culprit=[f"n{i}" for i in range(0, 5000, 3)], seconds=60)
    assert len(groups(svg, "op")) + len(groups(svg, "fold")) <= 300
    assert ops_accounted_for(svg) == 5000


def test_a_value_with_many_distant_users_becomes_stubs():
    assert texts(draw(graph(50, also=lambda i: [0] * (i % 5 == 4))), "stub") == [["⇢ n0 f32[2, 3]"]] * 10
    assert texts(draw(graph(50, also=lambda i: [0] * (i == 49))), "stub") == []


@pytest.mark.parametrize("name", [*HOSTILE, "a\x00b\x1b\nc\u202e\ud800"], ids=ascii)
def test_text_from_a_model_stays_text(name):
    x, y, z, w = Value(name, TYPE), Value(f"{name}y", TYPE), Value("z", TYPE), Value(f"w{name}", TYPE)
    origin = Origin(name, name, name, 1, name)
    nodes = Node(name, name, (x, w), (y,), writes=(0,), origin=origin), Node("toy.step", "z", (y,), (z,), origin=origin)
    nodes += (Node("toy.last", "last", (z,)),)
    svg = draw(Program(Function(name, (x,), nodes, (z,)), {w.name: None}, None), verdicts={"z": name})
    tags = {element.tag.removeprefix(SVG) for element in ET.fromstring(svg.encode()).iter()}
    assert tags == {"svg", "style", "g", "title", "rect", "text", "path", "polygon"}
    assert texts(svg, "op")[0][0] == (name if name in HOSTILE else r"a\x00b\x1b\nc\u202e\ud800")
    assert [group.get("data-op") for group in groups(svg, "op")] == ["0", "1", "2"]
    assert "Graphviz" not in svg
