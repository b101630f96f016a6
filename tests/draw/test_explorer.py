"""Folding, repeats, neighbourhoods, colours and search, without a browser."""

import math
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irrun
from draw.programs import TYPE, layered
from draw.reading import groups, lines, texts
from irrun._graph.model import Function, Node, Origin, Value
from irrun._graph.program import Program
from irrun._views.drawing.explorer import Explorer
from irrun._views.drawing.groups import stretches
from irrun._views.drawing.layout import Graphviz
from irrun._views.drawing.marks import SIGNS, Marks
from irrun._views.drawing.scene import TIMES

LOOP = """
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %k = stablehlo.constant dense<2.0> : tensor<f32>
  %a = stablehlo.abs %x : tensor<f32>
  %r = stablehlo.while(%i = %a) : tensor<f32> cond {
    %less = stablehlo.compare LT, %i, %k : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  } do {
    %sum = stablehlo.add %i, %a : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }
  return %r : tensor<f32>
}"""


@pytest.fixture(autouse=True)
def no_graphviz(monkeypatch):
    """The column has the same boxes and edges, and takes no process."""
    monkeypatch.setattr(Graphviz, "start", lambda _: None)
    monkeypatch.setattr(Graphviz, "run", lambda *_: b"{}")


def marks(culprit=(), **verdicts):
    return Marks(verdicts, frozenset(culprit))


def ops(explorer):
    return [explorer.index.nodes[int(each.get("data-op"))].name for each in groups(explorer.svg, "op")]


def folds(explorer):
    return [each[0] for each in texts(explorer.svg, "fold")]


def unfold(explorer, title):
    (box,) = (each for each in groups(explorer.svg, "fold") if lines(each)[0] == title)
    return explorer.unfold(box.get("data-unfolds"))


def overview(program, *args):
    explorer = Explorer(program, None, *args)
    explorer.fold_all()
    return explorer


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.integers(0, 3), max_size=40), st.integers(3, 30), st.lists(st.integers(4, 7), max_size=20))
def test_stretches_are_periodic_and_apart_and_a_planted_one_is_found(layer, copies, noise):
    tokens = [*noise, *[*layer, 9] * copies, *noise]
    found = stretches(tokens)
    for each, following in zip(found, [*found[1:], None], strict=True):
        assert tokens[each.start : each.stop - each.period] == tokens[each.start + each.period : each.stop]
        assert each.copies >= 2 and (following is None or each.stop <= following.start)
    if (len(layer) + 1) * (copies - 1) > len(noise):
        assert (len(layer) + 1, copies) in [(each.period, each.copies) for each in found]


@pytest.mark.parametrize(("modules", "title"), [(True, "net.layer"), (False, "Block")])
def test_repeated_layers_are_one_box_with_a_count_and_open_one_at_a_time(modules, title):
    explorer = overview(layered(modules=modules))
    assert (ops(explorer), folds(explorer)) == (["start", "end"], [f"{title} {TIMES}12"])
    unfold(explorer, f"{title} {TIMES}12")
    assert ops(explorer) == ["start", *(f"l0_{i}" for i in range(8)), "end"]
    assert f"{title} {TIMES}12" in explorer.svg
    unfold(explorer, f"{title} {TIMES}11")
    assert ops(explorer) == ["start", *(f"l1_{i}" for i in range(8)), "end"]
    explorer.show_repeats(False)
    assert TIMES not in explorer.svg


@pytest.mark.parametrize("modules", [True, False])
@pytest.mark.parametrize("difference", ["skip", "width"])
def test_a_layer_with_other_wiring_or_types_is_no_twin(difference, modules):
    explorer = Explorer(layered(modules=modules, **{difference: lambda layer: 4 if layer == 5 else 3}), "l5_1")
    repeats = [group for group, _ in explorer.folding.shown(explorer.index.root) if group.kind == "repeat"]
    assert len(repeats) >= 2 and not any(explorer.index.positions["l5_1"] in group for group in repeats)


@pytest.mark.parametrize("verdict", ["at fault", "wrong shape", "wrong dtype"])
def test_a_faulty_layer_stands_apart_from_its_twins(verdict):
    explorer = overview(layered(), marks(l7_2=verdict, l9_0="inherited", l1_0="not observed"))
    shown = [(each[0], each[-1]) for each in texts(explorer.svg, "fold")]
    assert shown == [
        (f"net.layer {TIMES}7", "○ not observed"),
        ("net.layer.7", f"✗ {verdict}"),
        (f"net.layer {TIMES}4", "↓ inherited"),
    ]
    assert [each["mark"] for each in explorer.legend()] == [verdict, "inherited", "not observed"]


def test_following_the_selection_draws_again_only_to_enter_a_layer():
    program = layered()
    explorer, drawings = Explorer(program, "start"), []
    for node in program.nodes:
        explorer.select(node.name)
        assert node.name in ops(explorer) and len(ops(explorer)) == 10
        drawings.append(explorer.svg)
    assert len(set(map(id, drawings))) == 12
    explorer.select("l4_6")
    assert [each["text"] for each in explorer.trail()] == [f"net.layer {TIMES}12", "net.layer.4", "b"]


def test_a_culprit_that_comes_later_is_opened_and_a_constant_gets_a_box_for_it():
    explorer = overview(layered())
    explorer.mark(marks(["l3_1", "l9_7"]))
    assert [each[1] for each in texts(explorer.svg, "op", "mark-culprit")] == ["l3_1", "l9_7"]
    explorer = Explorer(irrun.load(LOOP), "%k")
    assert "%k" not in ops(explorer) and explorer.index.nodes[explorer.host[1]].name == "%less"
    explorer.mark(marks(["%k"]))
    assert texts(explorer.svg, "op", "mark-culprit")[0][1] == "%k"


def test_a_region_folds_and_says_that_the_fault_is_inside():
    explorer = Explorer(irrun.load(LOOP), "%sum", marks(**{"%sum": "at fault"}))
    key = groups(explorer.svg, "cluster", "region")[0].get("data-frame")
    explorer.fold(key)
    assert ops(explorer) == ["%a", "%r"]
    assert texts(explorer.svg, "mark-at-fault")[0][2:] == ["+ 2 ops in 2 regions", "✗ at fault inside"]
    explorer.unfold(key)
    assert ops(explorer) == ["%a", "%r", "%less", "%sum"]
    assert explorer.unfold("module:7:9") == ""


def test_a_neighbourhood_crosses_modules_and_regions_and_leads_on():
    explorer = Explorer(layered(), "l3_7")
    explorer.show_neighbours(1)
    assert ops(explorer) == ["l3_4", "l3_6", "l3_7", "l4_0"]
    stubs = [explorer.index.nodes[int(each.get("data-opens"))].name for each in groups(explorer.svg, "stub")]
    assert stubs == ["l3_3", "l3_5", "l3_5", "l4_1"]
    explorer.select("end")
    assert ops(explorer) == ["l11_7", "end"] and texts(explorer.svg, "port") == [["output"]]
    explorer = Explorer(irrun.load(LOOP), "%sum")
    explorer.show_neighbours(1)
    assert ops(explorer) == ["%a", "%sum"]
    assert [each[0].split()[0] for each in texts(explorer.svg, "port")] == ["input", "argument", "result"]


def test_a_fold_has_the_largest_error_and_the_total_time():
    explorer = overview(layered())
    explorer.colour("error", {"start": 0.0, "l1_1": 1e-7, "l8_3": 0.25, "end": math.nan})
    assert texts(explorer.svg, "badge") == [["0"], ["0.25"]]
    assert [len(groups(explorer.svg, f"heat-{level}")) for level in (0, 4, "none")] == [1, 1, 1]
    explorer.colour("error", {"end": math.inf})
    assert texts(explorer.svg, "heat-4") == [["toy.end", "end"]]
    explorer.colour("time", {node.name: 0.001 for node in explorer.index.nodes})
    assert texts(explorer.svg, "badge") == [["1 ms"], ["96 ms"], ["1 ms"]]
    explorer = Explorer(irrun.load(LOOP), None)
    explorer.colour("time", {"%a": 1.0, "%r": 1.0, "%sum": 0.9})
    assert explorer._heat.of(0, len(explorer.index.nodes)) == 2


def test_search_by_name_op_module_line_code_and_verdict():
    explorer = Explorer(layered(size=12), None, marks(l2_3="at fault"))

    def found(query):
        return [explorer.index.nodes[position].name for position in explorer.find(query)]

    assert found("l1_1") == ["l1_1", "l1_10", "l1_11"]
    assert found("TOY.END") == ["end"]
    assert found("model.py:1") == found("stage0(") == [f"l{layer}_0" for layer in range(12)]
    assert found("layer.1 op5") == ["l1_5"]
    assert found("at fault") == ["l2_3"]
    assert found(" ") == found("[*") == []


def random_program(rng):
    functions = []
    for index in range(rng.randint(1, 4)):
        values, nodes, modules = [Value(f"f{index}/x", TYPE)], [], rng.random() < 0.5
        for block in range(rng.randint(1, 3)):
            callees = [(rng.choice(functions),) if functions and rng.random() < 0.1 else () for _ in range(30)]
            layer = [(rng.choice("abck"), callee) for callee in callees[: rng.choice([1, 3, 9, 30])]]
            for copy in range(rng.choice([1, 2, 12])):
                for place, (kind, regions) in enumerate(layer):
                    values.append(Value(f"f{index}/{len(nodes)}", TYPE))
                    origin = Origin(f"b{block}.{copy}.p{place // 4}" * modules)
                    role, inputs = ("constant", ()) if kind == "k" else ("op", tuple(values[-3:-1]))
                    fields = {"regions": regions, "role": role, "origin": origin}
                    nodes.append(Node(f"toy.{kind}", values[-1].name, inputs, (values[-1],), **fields))
        functions.append(Function(f"f{index}", (values[0],), tuple(nodes), (values[-1],)))
    return Program(functions[-1], {}, None)


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(st.integers())
def test_whatever_is_clicked_each_op_is_shown_once_and_no_fault_is_hidden(seed):
    rng = random.Random(seed)
    program = random_program(rng)
    names = [node.name for node in program.entry.walk()]
    verdicts = {name: rng.choice(list(SIGNS)[8:]) for name in names}
    fault = rng.randrange(len(names))
    explorer = Explorer(program, rng.choice(names), Marks({**verdicts, names[fault]: "at fault"}, frozenset()))
    for _ in range(6):
        shown = list(explorer.folding.shown(explorer.index.root))
        covered = Counter(p for group, is_open in shown if not is_open for p in range(group.start, group.stop))
        covered.update(group.start for group, is_open in shown if is_open and group.kind == "holder")
        assert all(covered[p] == 1 for p in range(len(names)) if p not in explorer.index.inlined)
        assert not any(group.kind == "repeat" and not is_open and fault in group for group, is_open in shown)
        assert len(groups(explorer.svg, "mark-at-fault")) == 1
        group, is_open = rng.choice(shown)
        if group.children:
            (explorer.fold if is_open else explorer.unfold)(group.key)
        else:
            explorer.select(rng.choice(names))
            assert explorer.host[1] in explorer.index.inlined or names[explorer.host[1]] in ops(explorer)
