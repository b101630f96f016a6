import random
import re

import numpy as np
import pytest

import irrun
from hlo import oracle
from hlo.samples import BOUNDED, LOOP, module
from irrun._formats.hlo.reader import read
from irrun._formats.source import Source
from irrun._graph.program import format_of
from irrun._graph.types import Dim, TensorType
from irrun._support.errors import ParseError


def load(text):
    document = read(Source(text, "m.hlo"))
    return document.build(document.entries[0])


def test_a_module_is_transcribed():
    program = irrun.load(LOOP)
    nodes = {node.name: node for node in program.entry.walk()}
    assert (program.format, program.problems, program.notes, program.to_text()) == ("hlo", [], (), LOOP)
    assert [value.name for value in program.entry.inputs] == ["x", "start"]
    assert [value.name for value in program.entry.outputs] == ["all#0", "all#1", "all#2"]
    assert (nodes["grown"].op, nodes["grown"].attrs) == ("hlo.get-tuple-element", {"index": 1})
    assert [region.name for region in nodes["last"].regions] == ["more", "turn"]
    assert nodes["columns"].outputs[0].type == TensorType("float32", (2, 3), (1, 0))
    assert {"n", "n~2", "x~2"} <= nodes.keys()
    assert (nodes["scaled"].origin.module, nodes["scaled"].origin.location) == ("block.dense[a=b/c]", "net.py:12")
    assert LOOP.splitlines()[nodes["flat"].origin.line - 1].startswith("  %flat =")


@pytest.mark.parametrize(
    "constant",
    [
        "f32[6] constant({nan, -nan, inf, -0, 1e-45, 3.40282347e+38})",
        "f32[2] constant({nan(0x1), 0.5})",
        "pred[2,2] constant({{true, false}, { 0, 1 }})",
        "c64[2] constant({(1, -2.5), (-inf, 3)})",
        "c64[] constant((1, 2))",
        "bf16[2] constant({0.1, 300.7})",
        "f8e4m3fn[3] constant({nan, 448, 0.3})",
        "s4[2] constant({-8, 7})",
        "u32[] constant(4294967295)",
        "f32[2,0,3] constant({ { /*i0=0*/ }, {} })",
        "s32[2,3]{0,1} constant({{1, 2, 3}, {4, 5, 6}})",
    ],
)
def test_a_literal_has_the_values_that_xla_gives_it(constant):
    text = module(f"ROOT c = {constant}")
    oracle.assert_same(irrun.run(text).outputs, oracle.run_on_xla(text))


@pytest.mark.parametrize("literal", ["{1, 2, 3}", "{{1, 2, 3}, {4}}", "{{1, 2}, {3, x}}", "{{1, 2}, {3, 400}}", "1"])
def test_a_bad_literal_loads_and_is_refused_when_needed(literal):
    program = irrun.load(module(f"c = s8[2,2] constant({literal})"))
    with pytest.raises(irrun.IrrunError, match=r":4:\d+: this is not a literal of type i8\[2, 2\]"):
        irrun.run(program)


def test_a_header_may_hold_other_modules():
    inner = module("ROOT p = f32[] parameter(0)")
    header = f'HloModule m, origin_recovery_table={{\n {{"c"}} : {{"d"}},\n "{inner}"\n}},\nnum_partitions=2'
    text = module("c = f32[] constant(1)").replace("HloModule m", header) + ', execution_thread="main"'
    assert [node.name for node in load(text).nodes] == ["c"]


def test_old_and_informal_syntax():
    text = """
    ENTRY %old.v3 () -> pred[2] {
      %above = pred[2]{0} greater-than(f32[2]{0} %doubled, f32[2]{0} constant({3, 3}))  // Before its operand.
      %doubled = add(negate(negate(%c)), %c)
      %pair = (f32[2], (s32[])) constant((f32[2] {1, 2}, (7)))
      %c = f32[2]{0} constant(f32[2] {1, 2})
      %sum = f32[] reduce(%doubled, f32[] constant(0)), dimensions={0}, to_apply={
        a = f32[] parameter(0)
        b = f32[] parameter(1)
        ROOT s = f32[] add(a, b)
      }
      %all = tuple(%above, %sum, %pair)
    }"""
    assert [each.tolist() for each in irrun.run(load(text)).outputs] == [[False, True], 6, [1, 2], 7]


def test_attributes_and_shapes_of_other_backends_load():
    program = load(
        module(
            "x = bf16[<=4,?]{1,0:T(8,128)(2,1)S(1)} parameter(0), sharding={devices=[2,1]<=[2]}",
            "y = s1[3] novel-op(x), replica_groups=mesh['a'=2] {'a'}, literal=s32[1] {1}, note=\"}\\303\\251\\\"\"",
            'z = (f32[], u32[]{:S(2)}, token[]) recv(y), frontend_attributes={a={n = 1 : i32},b="("}, channel_id=1',
        )
    )
    assert program.entry.inputs[0].type.shape == (Dim(upper=4), Dim())
    assert (program.nodes[0].attrs["note"], program.nodes[1].attrs["channel_id"]) == ('}é"', 1)
    assert "novel-op" in program.to_svg()
    with pytest.raises(irrun.IrrunError, match=r"no kernel for hlo\.novel-op"):
        irrun.run(program)


@pytest.mark.parametrize(
    ("old", "new", "node", "problem"),
    [
        ("multiply(f32[2,3]{1,0} %x", "multiply(f32[3,3]{1,0} %x", "scaled", "written here as f32[3, 3]"),
        ("%fused (p: f32[2,3]) -> f32[2,3]", "%fused (p: f32[2,3]) -> s32[2,3]", "sine", "returns i32[2, 3]"),
        ("add(%x, %x)", "add(%x, %n)", "twice", "An operand is i32[]"),
        ("fusion(%grown)", "fusion(%grown, %x)", "wave", "takes 1 parameter(s), but is given 2"),
        ("(%top), index=1", "(%top), index=2", "where", "has no element 2"),
        ("calls=%fused", "calls=%gone", "wave", "does not define gone"),
    ],
)
def test_an_inconsistency_is_shown_on_its_node(old, new, node, problem):
    found = {each.name: each.problems for each in load(LOOP.replace(old, new)).entry.walk() if each.problems}
    assert list(found) == [node]
    assert problem in " ".join(found[node])


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("y = f33[2] negate(x)", 7, "f33 is not an element type"),
        ("y = f32[2] negate(z)", 21, "no instruction named z"),
        ("y = f32[2] negate(y)", 21, "y depends on itself"),
        ("y = f32[2] add(x x)", 20, "expected ',' or ')'"),
        ("x = f32[2] negate(x)", 3, "already an instruction named x"),
        ("y = f32[2] call(x), to_apply=main", 32, "main calls itself"),
        ("y = f32[2] slice(x), slice={[0-2]}", 30, "expected a value such as"),
        ('y = f32[2] negate(x), metadata={op_name="a"', 34, "never closed"),
        (f"y = {'(' * 99}f32[2]{')' * 99} tuple(x)", 71, "irrun's limit"),
    ],
)
def test_a_syntax_error_has_its_place(line, column, message):
    with pytest.raises(ParseError, match=re.escape(message)) as caught:
        load(module("x = f32[2] parameter(0)", line, "r = f32[2] negate(x)"))
    assert (caught.value.line, caught.value.column) == (5, column)


def test_calls_nested_past_the_limit_are_refused():
    chain = "".join(f"c{n} {{\n  x = f32[] call(), to_apply=c{n + 1}\n}}\n" for n in range(500))
    with pytest.raises(ParseError, match="irrun's limit"):
        load(module("x = f32[] call(), to_apply=c0", before=chain))


def test_text_cut_anywhere_keeps_only_whole_instructions():
    whole = {(node._native.start, node._native.end) for node in load(LOOP).entry.walk()}
    entry = LOOP.index("  %weights")
    for end in range(entry, len(LOOP) - 2, 3):
        text = LOOP[:end]
        program = load(text)
        assert f"ends in line {len(text.rstrip().splitlines())}," in program.notes[0]
        assert len(program.nodes) == text[entry:].count("\n")
        assert {(node._native.start, node._native.end) for node in program.nodes} <= whole


@pytest.mark.filterwarnings("ignore:The text")
def test_a_file_cut_after_an_attribute_loses_that_instruction():
    text = LOOP[: LOOP.index(", to_apply=%best")]
    program = irrun.load(text)
    assert program.nodes[-1].name == "none"
    oracle.parse(program.to_text())


@pytest.mark.filterwarnings("ignore:The text", "ignore:What it uses")
def test_an_excerpt_gets_inputs():
    program = irrun.load("...\n  %b = f32[2]{0} add(%a, %a)\n  %d = s32[2]{0} convert(f32[2]{0} %c)\n...\n")
    assert "became inputs: a, c" in " ".join(program.notes)
    args = (np.float32([1, 2]), np.float32([3, 4]))
    oracle.assert_same(irrun.run(program, args).outputs, [2 * args[0], np.int32([3, 4])])
    oracle.assert_same(oracle.run_on_xla(program.to_text(), args), [2 * args[0], np.int32([3, 4])])


def mutated(text, rng):
    pieces = re.findall(r"\w+|\W", text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        alike = [each for each in pieces if each.isdigit() == pieces[at].isdigit() and each.isalnum()]
        odd = ["", "-1", "9" * 12, "9" * 5000, "?", "<=", '"', "\\", "/*", "...", "\n", "é", "٣", "\0"]
        pieces[at] = rng.choice(rng.choice([pieces, alike, alike, odd]))
    text = "".join(pieces)
    return text[: rng.randrange(len(text))] if rng.random() < 0.2 else text


@pytest.mark.parametrize("text", [LOOP, BOUNDED], ids=["loop", "bounded"])
def test_damaged_text_gives_a_program_or_an_irrun_error(text, monkeypatch):
    monkeypatch.setattr("irrun._dialects.stablehlo.kernels.control.MAX_ITERATIONS", 10)
    rng, ran = random.Random(0), 0
    for _ in range(250):
        try:
            program = load(mutated(text, rng))
            format_of(program).for_compiler(program).decode()
            ran += bool(irrun.run(program).outputs)
        except irrun.IrrunError:
            pass
    assert ran > 5
