"""Drawings of what compilers' IRs have: shared functions, combiners, constants, damage."""

import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irrun
from draw.reading import SVG, groups, lines, texts
from irrun._graph.constant import Constant, Constants
from irrun._graph.model import ABSENT, Function, Node, Origin, Value
from irrun._graph.program import Program
from irrun._graph.types import OpaqueType, ScalarType, TensorType, TupleType, UnrankedType
from irrun._views.drawing import draw
from irrun._views.drawing.index import index_of
from irrun._views.drawing.layout import Graphviz

TYPE = TensorType("float32", (2,))
X = Value("x", TYPE)


@pytest.fixture(autouse=True)
def no_graphviz(request, monkeypatch):
    """The column has the same boxes and edges, and takes no process."""
    if "graphviz" not in request.node.name:
        monkeypatch.setattr(Graphviz, "run", lambda *_: b"{}")


def op(kind, name, *inputs, type=TYPE, **fields):
    return Node(kind, name, inputs, (Value(name, type),), **fields)


def result(node):
    return node.outputs[0]


def program(*nodes, constants=None, **fields):
    return Program(Function("main", (X,), nodes, nodes[-1].outputs), constants or {}, None, **fields)


def chain(name, size, kind="toy.step"):
    nodes, last = [], Value(f"{name}/arg", TYPE)
    for index in range(size):
        nodes.append(op(kind, f"{name}/{index}", last))
        last = result(nodes[-1])
    return Function(name, (Value(f"{name}/arg", TYPE),), tuple(nodes), (last,))


def tooltip(group):
    return group.find(f"{SVG}title").text


def test_a_function_is_drawn_at_its_first_caller_and_named_at_the_others_by_graphviz():
    callee = chain("f", 2)
    first = op("func.call", "a", X, regions=(callee,), role="wrapper")
    second = op("func.call", "b", result(first), regions=(callee,), role="wrapper")
    svg = draw(program(first, second, op("toy.last", "c", result(second))))
    ops = groups(svg, "op")
    assert [(int(each.get("data-op")), lines(each)[1]) for each in ops] == [*enumerate(["a", "f/0", "f/1", "b", "c"])]
    assert lines(ops[3])[2] == "calls f, as a does" and ' data-opens="1"' in svg
    assert len(groups(svg, "cluster")) == 1 and "Graphviz" not in svg


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.integers())
def test_positions_agree_with_walk_on_any_call_graph(seed):
    rng, functions = random.Random(seed), []
    for index in range(rng.randint(1, 8)):
        nodes = []
        for place in range(rng.choice([0, 1, 3, 50])):
            regions = tuple(rng.choices(functions, k=rng.randint(1, 2))) if functions and place % 7 == 0 else ()
            kind, role = rng.choice([("toy.call", "wrapper"), ("toy.reduce", "op"), ("toy.constant", "constant")])
            inputs = (result(nodes[-1]),) if nodes and role != "constant" else ()
            nodes.append(op(kind, f"f{index}/{place}", *inputs, regions=regions, role=role))
        functions.append(Function(f"f{index}", (), tuple(nodes), nodes[-1].outputs if nodes else ()))
    made = Program(functions[-1], {}, None)
    names = [node.name for node in made.entry.walk()]
    focus = [rng.choice(names)] if names else []
    drawn = {int(each.get("data-op")): lines(each)[1] for each in groups(draw(made, focus=focus), "op")}
    assert drawn == {position: names[position] for position in drawn}
    assert set(focus) <= set(drawn.values())


def test_a_combiner_is_named_in_the_box_and_opens_only_for_an_op_in_it():
    made = program(op("stablehlo.reduce", "r", X, regions=(chain("body", 1, "stablehlo.add"),)))
    for focus in ([], ["r"]):
        assert texts(draw(made, focus=focus), "op") == [["stablehlo.reduce · add", "r", "+ 1 op"]]
    assert [each[1] for each in texts(draw(made, focus=["body/0"]), "op")] == ["r", "body/0"]


def test_a_lone_call_opens_and_many_fusions_fold():
    assert len(groups(draw(program(op("func.call", "a", X, regions=(chain("f", 800),)))), "fold")) >= 15
    fusions = [
        op("hlo.fusion", f"n{i}", X, regions=(chain(f"f{i}", 3, f"hlo.op{i}"),), role="wrapper") for i in range(30)
    ]
    assert texts(draw(program(*fusions)), "op")[7] == ["hlo.fusion", "n7", "calls f7", "+ 3 ops: op7"]


def test_constants_show_small_values_and_large_ones_are_never_decoded():
    large = TensorType("float32", (3, 3))
    never, small = Constant(large, lambda: pytest.fail("decoded")), Constant.of(np.array([0.5, 2], np.float32))
    values = {"small": small, "large": never, "lost": Constant(large, None)}
    nodes = [op("toy.constant", k, type=c.type, attrs={"value": c}, role="constant") for k, c in values.items()]
    named = {f"w_{name}": constant for name, constant in values.items()}
    user = op("toy.all", "y", X, ABSENT, *map(result, nodes), *(Value(k, c.type) for k, c in named.items()))
    svg = draw(program(*nodes, user, constants=Constants(named)))
    shown = ["small f32[2] = [0.5, 2]", "large f32[3, 3]", "lost f32[3, 3] missing"]
    assert texts(svg, "constant") == [shown]
    assert texts(svg, "op") == [["toy.all", "y", *(f"w_{line}" for line in shown)]]
    assert re.findall(r'data-op="(\d)"', svg) == ["0", "1", "2", "3"] and "none" not in tooltip(groups(svg, "op")[0])


def test_a_list_of_constants_is_a_constant_and_an_unused_constant_keeps_its_box():
    one = op("torch.constant.int", "%one", type=ScalarType("int"), attrs={"value": 1}, role="constant")
    spare = op("torch.constant.str", "%s", type=OpaqueType("!torch.str"), attrs={"value": "a"}, role="constant")
    sizes = op("torch.prim.ListConstruct", "%0", result(one), result(one), type=OpaqueType("!torch.list<int>"))
    svg = draw(program(one, spare, sizes, op("torch.aten.view", "%1", X, result(sizes))))
    assert texts(svg, "constant") == [["%0 = [1, 1]"]]
    assert texts(svg, "op") == [["torch.constant.str", "%s", "= 'a'"], ["torch.aten.view", "%1"]]


def test_problems_refusals_and_notes_are_shown_as_text():
    nodes = list(chain("n", 500).nodes)
    nodes[400] = op("toy.bad", "n/400", result(nodes[399]), problems=("<b> is not f32",), attrs={"axis": (1, 2)})
    nodes[401] = op("toy.send", "n/401", result(nodes[400]), refusal="It needs two devices.")
    svg = draw(program(*nodes, title="After <cse>", notes=("The text ends & so on.",)))
    assert texts(svg, "mark-invalid") == [["toy.bad", "n/400", "⚠ <b> is not f32"]]
    assert texts(svg, "mark-does-not-run") == [["toy.send", "n/401", "⊘ It needs two devices."]]
    assert "axis=[1, 2]" in tooltip(groups(svg, "mark-invalid")[0])
    assert ">After &lt;cse&gt;<" in svg and ">The text ends &amp; so on.<" in svg


def test_odd_types_and_ops_without_results_stay_small():
    types = [TupleType((TYPE,) * 5000), OpaqueType("!x<" + "y" * 10**6 + ">"), UnrankedType("float32")]
    nodes = [op("toy.make", f"n{index}", X, type=each) for index, each in enumerate(types)]
    check = Node("check.expect_eq", "check", tuple(map(result, nodes)), (ABSENT,), attrs={"big": tuple(range(10**5))})
    svg = draw(Program(Function("main", (X,), (*nodes, check), ()), {}, None))
    labels = [each[0] for each in texts(svg, "label")]
    assert (labels[1], labels[3:]) == ("tuple of 5000", ["f32[*]"]) and len(svg) < 20_000
    assert texts(svg, "op")[-1] == ["check.expect_eq", "check"]


def test_a_fold_of_numbered_ops_gives_their_range():
    nodes = [op(f"tflite.OP{i // 10}", f"#{i}", X, origin=Origin(f"block{i // 10}")) for i in range(300)]
    assert texts(draw(program(*nodes)), "fold")[1] == ["block1", "+ 10 ops", "#10 … #19"]


def test_thousands_of_constants_make_no_folds():
    constants = [op("toy.constant", f"c{index}", role="constant") for index in range(2000)]
    made = program(*constants, op("toy.all", "y", *map(result, constants)))
    assert [group.kind for group in index_of(made).root.children] == ["op"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["decompose-failed.log", "input-conversion-failed.log"])
def test_truncated_dumps_draw_with_graphviz(cases, name):
    made = irrun.load(cases / "founding" / "squeeze-return-type" / name)
    svg = made.to_svg()
    assert made.notes and made.notes[0].split()[0] in svg
    assert groups(svg, "op") and "Graphviz" not in svg
