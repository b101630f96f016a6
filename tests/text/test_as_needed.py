"""Functions are parsed when needed, repeated lines once, and runs of lines scanned at once, to the same effect."""

import dataclasses
import gc
import pickle
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import irrun
from hlo.samples import LOOP
from irrun._formats.hlo import syntax
from irrun._formats.mlir import common_syntax, parser, repeats, scanner
from irrun._formats.text import lines
from irrun._formats.text.sections import sections
from irrun._graph.constant import Constant
from irrun._graph.model import Node, Origin, Value, read_node, read_value
from irrun._graph.program import format_of
from irrun._graph.types import TensorType
from irrun._support.errors import ParseError
from mlir.samples import LINALG, TORCH_ONNX

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NEVER = re.compile("(?!)")
ODD = [*" \n\"%#^@?\\é{}(),'", "", "0", "#0", " loc(unknown)", "dense<1>", "%0", "//", "...", "ROOT ", "\n}\n", '"""']
ODD += ["\nmodel.py:3: error: no\n"]
T = "tensor<2xf32>"


@pytest.fixture(scope="module")
def samples():
    jax = pytest.importorskip("jax")

    def f(x):
        for scale in (0.5, 1.5, 2.5):
            x = jax.numpy.sort(jax.numpy.where(x > 0, x, 1.0) + x.sum(0) * scale)
        return x.sum()

    lowered = jax.jit(jax.grad(f)).lower(np.ones((2, 3), np.float32))
    module = lowered.compiler_ir().operation
    return {
        "stablehlo": lowered.as_text(),
        "locations": lowered.as_text(debug_info=True),
        "inline locations": module.get_asm(enable_debug_info=True, use_local_scope=True),
        "generic": module.get_asm(print_generic_op_form=True, enable_debug_info=True),
        "linalg": _repeated_body(LINALG),
        "torch-onnx": _repeated_body(TORCH_ONNX),
        "hlo": lowered.as_text("hlo", debug_info=True),
        "optimized hlo": lowered.compile().as_text(),
        "typed hlo": LOOP,
    }


def _repeated_body(text):
    """With the ops of its last function three times, under other names."""
    start, end = text.index("{\n", text.rindex("func.func")) + 2, text.rindex("\n", 0, text.rindex("return ")) + 1
    names = "|".join(re.findall(r"%(\w+)(?::\d+)? =", text[start:end]))
    copies = (re.sub(rf"%({names})\b", rf"%{prefix}\1", text[start:end]) for prefix in ("b", "c"))
    return text[:start] + "".join(copies) + text[start:]


def the_long_way(patch):
    """Every line is scanned by itself, and every token of every function is parsed in order."""
    patch.setattr(scanner, "_INTEGERS", NEVER)
    patch.setattr(repeats, "CANDIDATE", NEVER)
    patch.setattr(common_syntax, "_INERT_TOKENS", NEVER)
    for name in ("_LOCATION_ALIAS", "_PLAIN_LOCATION", "_FLAT_TYPES", "_ONE_RESULT"):
        patch.setattr(parser, name, NEVER)
    patch.setattr(parser.Parser, "_body_end", lambda *_: None)
    for name in ("_LINE", "_KIND", "_REST", "_BODY", "_PLAIN_OPERAND", "_PLAIN_PARAMETER", "_PLAIN_ATTRIBUTE"):
        patch.setattr(syntax, name, NEVER)
    for name in ("LOCATION_LINES", "COMPUTATIONS"):
        patch.setattr(lines, name, NEVER)
    patch.setattr(lines, "nested_lines", lambda *_: lines.OP_LINES)


def outcome(action):
    try:
        return action()
    except irrun.IrrunError as error:
        return error.__class__, str(error)


def plain(value):
    if isinstance(value, Constant):
        return value.type, value.missing, outcome(lambda: value.array.tobytes())
    return repr(value)


def in_half_precision(program):
    """An edit after which every op has to be written with other types."""

    def changed(values):
        is_float = [getattr(value.type, "dtype", "") == "float32" for value in values]
        pairs = zip(values, is_float, strict=True)
        return tuple(Value(v.name, dataclasses.replace(v.type, dtype="float16")) if yes else v for v, yes in pairs)

    def edited(item, **more):
        return dataclasses.replace(item, inputs=changed(item.inputs), outputs=changed(item.outputs), **more)

    return dataclasses.replace(program, entry=edited(program.entry, nodes=tuple(map(edited, program.nodes))))


def described(text):
    """All that can be seen of the program in a text."""
    program = irrun.load(text)
    found = [program.format, program.notes, program.entry.inputs, program.entry.outputs, program.to_text()]
    for node in program.entry.walk():
        fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        fields["attrs"] = {key: plain(value) for key, value in node.attrs.items()}
        fields["regions"] = [(each.name, each.inputs, each.outputs) for each in node.regions]
        fields["_native"] = node._native and (node._native.start, node._native.end)
        found.append(fields)
    if not program.notes and not program.problems:
        found.append(outcome(in_half_precision(program).to_text))
    return found


def mutated(text, rng):
    tokens = re.findall(r"\w+|\s+|.", text)
    at, other, length = rng.randrange(len(tokens)), rng.randrange(len(tokens)), rng.choice([0, 1, 1, 2, 8])
    tokens[at : at + length] = rng.choice([[rng.choice(ODD)], tokens[other : other + length], [tokens[at]] * 2, []])
    return "".join(tokens)


@pytest.mark.parametrize("count", [10, pytest.param(500, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "name",
    "stablehlo,locations,inline locations,generic,linalg,torch-onnx,hlo,optimized hlo,typed hlo".split(","),  # noqa: SIM905
)
def test_any_text_reads_as_it_does_the_long_way(samples, name, count, monkeypatch):
    def read(text):
        scanned = [(each.source.text, each.language, each.cut, each.notes) for each in sections(text, "")]
        return scanned, outcome(lambda: described(text))

    texts = [samples[name], *(mutated(samples[name], random.Random(seed)) for seed in range(count))]
    ours = list(map(read, texts))
    assert isinstance(ours[0][1], list)
    the_long_way(monkeypatch)
    for text, (scanned, program) in zip(texts, ours, strict=True):
        expected_scan, expected = read(text)
        assert scanned == expected_scan
        if isinstance(program, list) and isinstance(expected, tuple):  # The damage is in a function that is not needed.
            line = int(re.match(r"<text>:(\d+)", expected[1])[1])
            starts = (each["_native"][0] for each in program if isinstance(each, dict))
            assert line not in {text.count("\n", 0, start) + 1 for start in starts}
        else:
            assert program == expected


def mlir_function(name, line="stablehlo.add %x, %x"):
    head = f"func.func {'' if name == 'main' else 'private '}@{name}(%x: {T}) -> {T}"
    return f"  {head} {{\n    %0 = {line} : ({T}{f', {T}' * (',' in line)}) -> {T}\n    return %0 : {T}\n  }}\n"


def hlo_function(name, line="add(x, x)"):
    return f"{'ENTRY ' * (name == 'main')}{name} {{\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] {line}\n}}\n\n"


def many(language, **lines):
    """`main` calls `f7`, out of 50 functions. `lines` has other ops for some."""
    write = hlo_function if language == "hlo" else mlir_function
    lines = {"main": "call(x), to_apply=f7" if language == "hlo" else "call @f7(%x)"} | lines
    names = [*(f"f{index}" for index in range(50)), "main"]
    text = "".join(write(name, lines[name]) if name in lines else write(name) for name in names)
    return f"HloModule m\n\n{text}" if language == "hlo" else f"module {{\n{text}}}\n"


@pytest.mark.parametrize("language", ["stablehlo", "hlo"])
def test_only_the_functions_that_are_needed_are_parsed(language):
    text = many(language)
    program = irrun.load(text, (np.array([1, 2], np.float32),))
    module = format_of(program).module
    if language == "hlo":
        assert [each.name for each in module.computations if each.instructions] == ["f7", "main"]
    else:
        assert [name for name, each in module.definitions.items() if each.blocks.is_parsed] == ["f7", "main"]
    assert irrun.run(program).outputs[0].tolist() == [2, 4]
    assert format_of(program).for_compiler(program).decode() == text
    assert [node.op.partition(".")[2] for node in irrun.load(text, entry="f30").nodes] == ["add"]
    assert len(list(format_of(program).uncalled(program))) == 49
    assert pickle.loads(pickle.dumps(program.nodes[0])).origin == program.nodes[0].origin


@pytest.mark.parametrize(("language", "bad"), [("stablehlo", "stablehlo.add %x; %x"), ("hlo", "add(x; x)")])
def test_an_error_in_a_function_is_reported_where_that_is_needed(language, bad):
    text = many(language, f20=bad)
    line = text[: text.index(bad)].count("\n") + 1
    program = irrun.load(text)
    assert program.to_text() == text
    with pytest.raises(ParseError, match=f"<text>:{line}:.*expected"):
        irrun.load(text, entry="f20")
    with pytest.raises(ParseError, match=f"<text>:{line}:.*expected"):
        list(format_of(program).uncalled(program))
    with pytest.raises(ParseError, match=f"<text>:{line}:.*expected"):
        irrun.load(text.replace("f7(%x)", "f20(%x)").replace("to_apply=f7", "to_apply=f20"))


@pytest.mark.parametrize(
    ("line", "is_called"),
    [
        ("call @f2(%x)", True),
        ('"func.call"(%x) <{callee = @f2}>', True),
        ('stablehlo.composite "c.c" %x {decomposition = @f2}', True),
        ("stablehlo.custom_call @f2(%x)", False),
        ('stablehlo.abs %x {note = "call @f2(%x)"}', False),
        ("stablehlo.abs %x\n    // %1 = call @f2(%x)\n   ", False),
    ],
)
def test_what_a_function_calls_is_known_without_building_it(line, is_called):
    text = many("stablehlo", f1=line).replace("private ", "")
    assert ("f2" not in [each.entry.name for each in irrun.load_all(text)]) == is_called


@pytest.mark.parametrize(
    ("line", "format"),
    [
        ("flow.tensor.clone %x", "mlir"),
        ("torch.aten.relu %x", "torch-mlir"),
        ('stablehlo.abs %x {a = "hal.b"}', "stablehlo"),
    ],
)
def test_the_format_is_that_of_the_whole_text(line, format):
    assert irrun.load(many("stablehlo", f20=line)).format == format


def test_repeated_constants_have_their_own_arrays_and_errors():
    values = ["[1.0, 2.0]", "[1.0, 2.0]", "[1.0, 2.0]", "[3.0, 4.0]", "[5.0]", "..."]
    body = "".join(f"  %{index} = stablehlo.constant dense<{each}> : {T}\n" for index, each in enumerate(values))
    program = irrun.load(f"func.func @main() {{\n{body}  return\n}}\n")
    constants = [node.attrs["value"] for node in program.nodes]
    assert [each.array.tolist() for each in constants[:4]] == [[1, 2], [1, 2], [1, 2], [3, 4]]
    assert not np.shares_memory(constants[1].array, constants[2].array)
    assert program.missing == ["%5"]
    with pytest.raises(ParseError, match="<text>:6:27: this is no constant"):
        constants[4].array  # noqa: B018


@pytest.mark.parametrize("language", ["stablehlo", "hlo"])
def test_a_repeated_op_is_verified_against_its_own_operands(language):
    operands = ["x", "x", "x", "w", "x"]
    if language == "hlo":
        body = "".join(f"  v{index} = f32[2] add(x, {each})\n" for index, each in enumerate(operands))
        text = f"HloModule m\nENTRY main {{\n  x = f32[2] parameter(0)\n  w = f32[3] parameter(1)\n{body}}}\n"
    else:
        body = "".join(f"  %{index} = stablehlo.add %x, %{each} : {T}\n" for index, each in enumerate(operands))
        text = f"func.func @main(%x: {T}, %w: tensor<3xf32>) {{\n{body}  return\n}}\n"
    assert [bool(node.problems) for node in irrun.load(text).nodes] == [False, False, False, True, False]


@pytest.mark.parametrize("language", ["stablehlo", "hlo"])
def test_threads_may_ask_for_the_same_functions_and_the_collector_is_left_as_it_was(language):
    before = gc.isenabled(), gc.get_threshold()
    program = irrun.load(many(language))

    def others(_):
        return [(each.entry.name, each.nodes[0].origin.line) for each in format_of(program).uncalled(program)]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(others, range(4)))
    assert found == [others(0)] * 4 and len(set(found[0])) == 49
    with pytest.raises(ParseError):
        irrun.load(many(language, f7="; ;"))
    assert (gc.isenabled(), gc.get_threshold()) == before


def test_what_a_reader_makes_is_an_ordinary_frozen_record():
    value, origin = read_value("x", TensorType("int32", ())), Origin(line=3)
    node = read_node("op", "y", (value,), (), {}, (), None, "op", lambda _: origin, (), "", None, "text")
    expected = Node("op", "y", (Value("x", TensorType("int32", ())),), origin=origin, _native="text")
    assert (type(value), type(node)) == (Value, Node)
    assert all(getattr(node, each.name) == getattr(expected, each.name) for each in dataclasses.fields(Node))
    for item, name in ((value, "name"), (node, "name"), (node, "origin")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(item, name, "z")
