import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import irrun
from conformance import suite
from irrun._engine.evaluator import Evaluator
from irrun._engine.executors import engine_for
from irrun._formats.mlir import elements
from irrun._formats.mlir.types import DTYPES, spell
from irrun._graph.cutting import Cut, Cutter
from irrun._graph.program import arguments_of, format_of
from irrun._graph.types import TensorType, dtype_named
from mlir import oracle
from mlir.samples import LINALG, STABLEHLO, TORCH_ONNX, function

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
_CHECK = re.compile(r'"check\.(\w+"\(.*?\)) <?(\{.*\}|:)>?')


@pytest.mark.parametrize("text", [STABLEHLO, TORCH_ONNX, LINALG])
def test_a_sound_module_is_written_back_unchanged(text):
    assert irrun.load(text).to_text() == text


@pytest.mark.parametrize(("text", "parser"), [(STABLEHLO, "jaxlib"), (TORCH_ONNX, "iree")])
def test_the_generic_form_means_the_same(text, parser):
    written = oracle.from_graph(irrun.load(text)).to_text()
    assert "applies" not in written
    assert oracle.canonical(written, "main", parser) == oracle.canonical(text, "main", parser)


@pytest.mark.parametrize(
    "text",
    [
        function(
            "check.expect_almost_eq_const %x, dense<1.0> : tensor<2xf32>, tolerance = 0.5\nreturn %x : tensor<2xf32>"
        ),
        function("%0 = stablehlo.abs %x : tensor<2xf32> loc(#gone)\nreturn %0 : tensor<2xf32> loc(#loc)")
        + '#loc = loc("f"(#gone))\n',
        function(
            '%0 = "stablehlo.reverse"(%x) {dimensions = dense<0> : tensor<1xi64>} : (tensor<2xf32>) -> tensor<2xf32>\n'
            "return %0 : tensor<2xf32>"
        ),
        "%c = stablehlo.constant dense<...> : tensor<2xf32>\n%9 = stablehlo.add %c, %4#1 : tensor<2xf32>\n",
        STABLEHLO[: STABLEHLO.index("%4 = stablehlo.add %sum")].replace("call @square(%0)", "stablehlo.abs %0"),
    ],
    ids=["check", "location", "old syntax", "excerpt", "cut short"],
)
def test_what_the_real_parser_refuses_is_repaired(text):
    with pytest.raises(Exception, match="Unable to parse"):
        oracle.parse(text)
    program = irrun.load(text)
    oracle.parse(program.to_text())
    whole = [node.op for node in program.nodes if not node.refusal]
    assert [node.op for node in irrun.load(program.to_text()).nodes] == whole


def test_stand_ins_are_those_of_a_run():
    body = "%0 = stablehlo.constant dense_resource<__elided__> : tensor<2xf32>\nreturn %0 : tensor<2xf32>"
    program = irrun.load(function(body))
    filled = irrun.load(format_of(program).for_compiler(program))
    assert program.missing == ["%0"] and not filled.missing
    np.testing.assert_array_equal(irrun.run(filled).outputs[0], irrun.run(program).outputs[0])


@pytest.mark.parametrize(("text", "parser"), [(STABLEHLO, "jaxlib"), (TORCH_ONNX, "iree")])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_cut_is_valid_and_computes_what_the_whole_did(text, parser, data):
    program = irrun.load(text)
    steps = list(Evaluator(program, engine_for(program)).steps(arguments_of(program)))
    cutter = Cutter(program, [step.inputs for step in steps], [step.outputs for step in steps])
    keep = data.draw(st.frozensets(st.sampled_from(range(len(steps))), min_size=1))
    cut = cutter.apply(cutter.closed(Cut(keep | {0} if parser == "iree" else keep)), ())
    oracle.parse(cut.to_text(), parser)
    whole = irrun.run(program)
    for value, output in zip(cut.entry.outputs, irrun.run(cut.to_text(), arguments_of(cut)).outputs, strict=True):
        np.testing.assert_array_equal(output, whole[value.name])


@pytest.mark.parametrize("name", sorted(set(DTYPES.values()) - {"object"}))
@settings(max_examples=8, deadline=None, derandomize=True)
@given(data=st.data())
def test_literals_keep_every_bit_through_the_real_parser(name, data):
    dtype = dtype_named(name)
    shape = data.draw(st.sampled_from([(), (2, 3), (0, 2), (300,)]))
    raw = data.draw(arrays.arrays(np.uint8, (*shape, dtype.itemsize)))
    array = elements.from_bytes(raw.tobytes(), dtype, shape)
    type = spell(TensorType(name, shape))
    text = function(f'%0 = "a.b"() {{value = dense<{elements.to_literal(array)}> : {type}}} : () -> i1\nreturn', "()")
    for each in (text, oracle.parse(text).get_asm()):
        assert irrun.load(each).nodes[0].attrs["value"].array.tobytes() == array.tobytes()


@pytest.mark.parametrize("stride", [pytest.param(25, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("archive", ["stablehlo-interpret", "stablehlo-testdata", "torch-onnx-node"])
def test_the_corpus_is_written_back_to_the_same_meaning(archive, stride):
    """Once in the file's own words, and once from nothing but the graph."""
    for path in sorted(suite.unpacked(archive).rglob("*.mlir"))[::stride]:
        if path.stem in ("collective_broadcast", "collective_reduce"):  # They are newer than both parsers.
            continue
        with warnings.catch_warnings(action="error"):
            programs = irrun.load_all(path)
        parser = "iree" if archive == "torch-onnx-node" or "!quant" in path.read_text() else "jaxlib"
        for program in programs:
            assert not program.problems, path
            name, text = program.entry.name, program.to_text()
            if archive != "stablehlo-interpret" and len(programs) == 1 and path.parent.name != "quantized":
                assert text == path.read_text(), path
            written = oracle.from_graph(program).to_text()
            if parser == "iree":  # Its own `check` dialect is another, so ours goes as an unregistered one.
                text, written = (_CHECK.sub(r'"checks.\1 \2', each) for each in (text, written))
            assert oracle.canonical(written, name, parser) == oracle.canonical(text, name, parser), path
