"""Reading and writing whole models."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from google.protobuf import json_format, text_format
from onnx import helper, numpy_helper

import irrun
from irrun._formats.onnx import native, writer
from irrun._formats.onnx.reader import read, read_binary
from irrun._formats.source import Source
from irrun._graph.cutting import Cut, Cutter
from irrun._graph.program import arguments_of
from irrun._search.scope import Scope
from irrun._support.errors import ParseError

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>\n'
RICH = (
    HEADER
    + """
rich (float[N,3] x, bool flag) => (float[N,3] y, float[?,N,3] rows, int64 count)
<float[3] w = {1, 2, 3}, int64 trips = {3}> {
  ["/block/Mul"] scaled = local.scale <by: float = 3.0> (x)
  doubled = local.scale (scaled)
  clipped = Clip (doubled, "", top)
  top = Constant <value_float: float = 4.0> ()
  chosen = If (flag) <
    then_branch = a () => (float[N,3] t) <float[1] k = {5}> { t = Add (clipped, k) },
    else_branch = b () => (float[N,3] t) { t = Sub (clipped, w) }>
  y, rows = Loop (trips, "", chosen) <
    body = c (int64 i, bool go, float[N,3] sum) => (bool on, float[N,3] next, float[N,3] row) {
      on = Identity (go)
      next = Add (sum, x)
      row = Neg (next)
    }>
  pieces = SplitToSequence (y)
  count = SequenceLength (pieces)
}
<domain: "local", opset_import: ["" : 18]>
scale <by: float = 2.0> (a) => (b) {
  k = Constant <value_float: float = @by> ()
  b = Mul (a, k)
}
"""
)
X = np.arange(6, dtype="float32").reshape(2, 3) / 4


def loaded(text):
    document = read(Source(text))
    return document.build(document.entries[0])


def in_onnxruntime(model, args):
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    return session.run(None, {each.name: arg for each, arg in zip(session.get_inputs(), args, strict=True)})


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("flag", [True, False])
def test_functions_subgraphs_and_unsorted_nodes_run_as_in_onnxruntime(flag):
    model, args = onnx.parser.parse_model(RICH), (X, np.array(flag))
    before = model.SerializeToString()
    program = irrun.load(model)
    assert_same(irrun.run(program, args).outputs, in_onnxruntime(model, args))
    assert model.SerializeToString() == before == writer.to_proto(program).SerializeToString()
    assert program.problems == [] and program.nodes[0].origin.module == "block"
    names = [value.name for node in program.entry.walk() for value in node.outputs]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    "spell", [lambda model: irrun.load(model).to_text(), text_format.MessageToString, json_format.MessageToJson]
)
def test_every_text_form_reads_alike(spell):
    model, args = onnx.parser.parse_model(RICH), (X, np.array(True))
    assert_same(irrun.run(loaded(spell(model)), args).outputs, in_onnxruntime(model, args))


def test_every_cut_is_a_valid_model_that_gives_the_recorded_values():
    program = irrun.load(RICH, (X, np.array(True)))
    trace = irrun.run(program)
    cutter = Cutter(program, [step.inputs for step in trace._steps], [step.outputs for step in trace._steps])
    for first in range(len(program.nodes)):
        for last in (first + 1, len(program.nodes)):
            cut = cutter.apply(cutter.closed(Cut(frozenset(range(first, last)))), ())
            if cut is not program and cut.entry.outputs:
                model = writer.to_proto(cut)
                onnx.checker.check_model(model, full_check=True)
                args = [arg for value, arg in zip(cut.entry.inputs, arguments_of(cut), strict=True) if value.name]
                assert_same(in_onnxruntime(model, args), [trace[value.name] for value in cut.entry.outputs])


def with_constants(*arrays):
    names = [f"/odd name.{index}:0" for index in range(len(arrays))]
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array, name))
        for name, array in zip(names, arrays, strict=True)
    ]
    return helper.make_model(helper.make_graph(nodes, "", [], [onnx.ValueInfoProto(name=name) for name in names]))


def test_text_keeps_every_element_type_and_odd_names():
    dtypes = map(helper.tensor_dtype_to_np_dtype, helper.get_all_tensor_dtypes())
    arrays = [np.array([1 / 3, 1, 1.5]).astype(dtype) for dtype in dtypes if dtype.kind != "O"]
    arrays.append(np.array(['a "b"\n', "é\\"], object))
    assert_same(irrun.run(loaded(irrun.load(with_constants(*arrays)).to_text())).outputs, arrays)
    model = helper.make_model(
        helper.make_graph([], "g", [], [onnx.ValueInfoProto(name=str(n)) for n in range(len(arrays))])
    )
    model.graph.initializer.extend(numpy_helper.from_array(array, str(n)) for n, array in enumerate(arrays))
    assert_same(irrun.run(loaded(irrun.load(model).to_text())).outputs, arrays)


def test_text_keeps_overloads_and_the_defaults_of_functions():
    overload = '<domain: "local", overload: "negated", opset_import: ["" : 18]> scale (a) => (b) { b = Neg (a) }'
    text = RICH.replace("local.scale <by: float = 3.0>", "local.scale:negated") + overload
    assert_same([irrun.run(loaded(loaded(text).to_text()), (X, np.array(True)))["doubled"]], [-2 * X])


def test_sparse_initializers_and_those_that_are_inputs_too_are_constants():
    model = onnx.parser.parse_model(
        HEADER + "g (float[3] x, float[3] w = {1, 2, 3}) => (float[3] y) {y = Sum(x, w, s)}"
    )
    values, indices = numpy_helper.from_array(np.float32([7]), "s"), numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    for program in (irrun.load(model), loaded(irrun.load(model).to_text())):
        assert irrun.run(program, (np.ones(3, "float32"),)).outputs[0].tolist() == [2, 10, 4]


@pytest.fixture
def external(tmp_path):
    model = onnx.parser.parse_model(HEADER + "g () => (float[2000] y) { y = Neg(w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.arange(2000, dtype="float32"), "w"))
    (tmp_path / "model").mkdir()
    onnx.save(model, tmp_path / "model/m.onnx", save_as_external_data=True, location="m.onnx.data")
    return tmp_path / "model/m.onnx"


def test_external_data_are_read_and_survive_saving_over_their_model(external, monkeypatch):
    program = read_binary(external.read_bytes(), external)
    data = external.with_name("m.onnx.data").read_bytes()
    with pytest.raises(irrun.IrrunError, match="holds the tensors"):
        program.save(external.with_name("m.onnx.data"), overwrite=True)
    for limit in (writer.MAX_INLINE_BYTES, 100):
        monkeypatch.setattr(writer, "MAX_INLINE_BYTES", limit)
        program.save(external, overwrite=True)
        assert (external.stat().st_size < 1000) == (limit == 100)
        assert numpy_helper.to_array(onnx.load(external).graph.initializer[0])[-1] == 1999
    assert external.with_name("m.onnx.data").read_bytes() == data
    assert irrun.run(program).outputs[0][-1] == -1999


def test_a_missing_data_file_gives_missing_constants(external):
    external.with_name("m.onnx.data").unlink()
    program = read_binary(external.read_bytes(), external)
    assert program.missing == ["w"] == loaded(program.to_text()).missing and "m.onnx.data" in program.notes[0]
    with pytest.warns(UserWarning, match="stand-ins"):
        assert_same(irrun.run(program).outputs, in_onnxruntime(writer.to_proto(program), ()))


def test_data_outside_the_models_folder_are_not_read(external):
    outside = external.with_name("m.onnx.data").rename(external.parents[1] / "outside")
    external.with_name("link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    for location in ("../outside", str(outside), "link"):
        model.graph.initializer[0].external_data[0].value = location
        with pytest.raises(irrun.IrrunError, match="outside the model's folder"):
            read_binary(model.SerializeToString(), external)


def test_only_declared_sizes_bind_a_run():
    program = loaded(HEADER + "g (float[N] a, float[N] b) => (float[N] y) { y = Concat <axis = 0> (a, b) }")
    assert irrun.run(program, (X[0], X[1, :2])).outputs[0].shape == (5,)
    program = loaded(HEADER + "g (float[3] a) => (float[4] y) { y = Neg (a) }")
    assert len(program.problems) == 1
    with pytest.raises(irrun.IrrunError, match=r"declares f32\[4\]"):
        irrun.run(program, (X[0],))


def test_inconsistent_nodes_load_with_their_problems():
    program = loaded(HEADER + "g (float[3] a, float[4] b) => (float[3] y) { s = Add (a, b) t = Neg (s) y = Abs (z) }")
    assert [bool(node.problems) for node in program.nodes] == [True, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float x) => (float y) { y = Neg (z) z = Neg (y) }", "cycle"),
        ("g (float x) => (float y) { z = Neg (x) }", "Nothing defines 'y'"),
        ('g (float x) => (float y) { y = local.f (x) } <domain: "local"> f (a) => (b) { b = local.f (a) }', "itself"),
        ("g (" + "seq(" * 100_000, "nested"),
        ('g () => (float y) <float a = {1}> { y = Loop ("", "", a) <body = b (i, c, v) => (c, v) {}> }', "not ended"),
    ],
    ids=lambda value: value[:20],
)
def test_impossible_models_are_refused(text, message, monkeypatch):
    monkeypatch.setattr("irrun._dialects.onnx.control.MAX_ITERATIONS", 50)
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.run(loaded(HEADER + text))


def test_calls_that_multiply_and_subgraphs_that_nest_past_the_limits_are_refused():
    twice = '<domain: "local"> f{0} (a) => (c) {{ b = local.f{1} (a) c = local.f{1} (b) }}'
    functions = "".join(twice.format(level, level + 1) for level in range(40))
    with pytest.raises(irrun.IrrunError, match="more ops than the limit"):
        loaded(HEADER + "g (float x) => (float y) { y = local.f0 (x) }" + functions)
    model = onnx.parser.parse_model(HEADER + "g () => () {}")
    graph = model.graph
    for _ in range(2000):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type="GRAPH").g
    with pytest.raises(irrun.IrrunError):
        irrun.load(model)


def test_a_region_is_written_as_a_model_of_its_own():
    program = irrun.load(RICH, (X, np.array(True)))
    trace = irrun.run(program)
    for position, name in ((0, "scaled"), (4, "chosen")):
        inner = Scope(program).inside(position)[0].program
        onnx.checker.check_model(model := writer.to_proto(inner), full_check=True)
        assert_same(in_onnxruntime(model, arguments_of(inner)), [trace[name]])


def test_a_syntax_error_has_a_line_a_column_and_a_caret():
    with pytest.raises(ParseError, match=r"y = Neg x\)\n {10}\^") as caught:
        loaded(HEADER + "g (float x) => (float y) {\n  y = Neg x)\n}")
    assert (caught.value.line, caught.value.column) == (3, 11)


def test_loading_outlives_the_process_that_runs_onnxs_own_code():
    process = native._helper().start()
    process.kill()
    process.wait()
    assert str(loaded(RICH).nodes[0].outputs[0].type) == "f32[N, 3]"


@pytest.mark.parametrize(
    "graph",
    [
        "(float[?,5,2] x, int64[2] s) => (float[1,5] y) { a, b = Split <axis = -1> (x, s) y = Squeeze (a, k) }",
        "(float[3,2,4] x, int64[2] axes) => (float[2] y) { y = ReduceSum <keepdims = 0> (x, axes) }",
        "(float[1,4] x, int32[B,T] i) => (float[?,4] y) { j = Reshape (i, flat) y = Gather (x, j) }",
        "(float[6,4] x, int64[1] a, int64[1] b, int64[1] c) => (float[6,3] y) { y = Slice (x, a, b, c) }",
        "(float[6] x, int64[2] s, int64[4] p) => (float[3,5] y) <float[2,3] r> { r = Reshape (x, s) y = Pad (r, p) }",
        "(float[N,M] x, float[7,3] w) => (float[N,3] y) { y = MatMul (x, w) }",
        "(int32[9] x, int32[9] d) => (int32[9] y) { y = Div (x, d) }",
    ],
)
def test_generated_inputs_are_valid_in_onnxruntime(graph):
    model = onnx.parser.parse_model(f"{HEADER} g {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(np.int64([n]), name) for name, n in (("k", 2), ("flat", -1)))
    program = irrun.load(model)
    (expected,) = in_onnxruntime(model, arguments_of(program))
    np.testing.assert_allclose(irrun.run(program).outputs[0], expected, 1e-5, strict=True)


@pytest.mark.parametrize("count", [100, pytest.param(1500, marks=pytest.mark.full)])
@pytest.mark.parametrize("form", ["binary", "text", "protobuf", "json"])
def test_damaged_models_give_a_program_or_an_irrun_error(form, count, monkeypatch):
    monkeypatch.setattr("irrun._dialects.onnx.control.MAX_ITERATIONS", 50)
    model, rng = onnx.parser.parse_model(RICH), random.Random(0)
    texts = {"text": RICH, "protobuf": text_format.MessageToString(model), "json": json_format.MessageToJson(model)}
    whole = texts[form].encode() if form in texts else model.SerializeToString()
    for _ in range(count if form in ("binary", "text") else count // 5):
        at = rng.randrange(len(whole))
        patch = bytes([rng.choice([rng.randrange(256), rng.randrange(20), rng.choice(whole)])])
        data = rng.choice([whole[:at], whole[:at] + whole[at + 5 :], *[whole[:at] + patch + whole[at + 1 :]] * 6])
        with contextlib.suppress(irrun.IrrunError):
            program = read_binary(data, None) if form == "binary" else loaded(data.decode(errors="replace"))
            assert repr(program) and program.to_text()
            irrun.run(program)
