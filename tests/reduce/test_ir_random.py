"""Planted faults in random programs of each format. The real parsers see every candidate."""

import re

import onnx
import pytest

from hlo import oracle as hlo_oracle
from irrun._graph.program import format_of
from mlir import oracle as mlir_oracle
from reduce import random_ir


def in_onnx(program):
    model = onnx.ModelProto.FromString(format_of(program).for_compiler(program))
    onnx.checker.check_model(model, full_check=True)
    return onnx.printer.to_text(model)


def parsed_by(parse, *options):
    def text_of(program):
        parse(text := format_of(program).for_compiler(program).decode(), *options)
        return text

    return text_of


# The generator, the text that the real parser has taken, and the op that holds a loop.
FORMATS = {
    "stablehlo": (random_ir.StableHlo, parsed_by(mlir_oracle.parse, "jaxlib"), "stablehlo.while"),
    "hlo": (random_ir.Hlo, parsed_by(hlo_oracle.parse), " while("),
    "onnx": (random_ir.Onnx, in_onnx, "= Loop"),
    "torch-onnx": (random_ir.TorchOnnx, parsed_by(mlir_oracle.parse, "iree"), None),
    "torch": (random_ir.Torch, parsed_by(mlir_oracle.parse, "iree"), "torch.prim.Loop"),
}
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 5))]
NAMES = [pytest.param(name, marks=[pytest.mark.full] * (name == "torch")) for name in FORMATS]


def planted(invented, name, seed, count, *, with_loop=False):
    """The culprits of a backend that fails where `count` ops, and perhaps a loop, are all in the text."""
    generator, text_of, loop = FORMATS[name]
    for attempt in range(100):
        emitter = generator(seed * 100 + attempt)
        source = emitter.text()
        present = [op for op in (*random_ir.UNARY, *random_ir.BINARY) if emitter.mark(op) in source]
        if len(present) >= count and (not with_loop or loop in source):
            break
    ops = emitter.rng.sample(present, count)
    marks = [emitter.mark(op) for op in ops] + [loop] * with_loop

    def predicate(program):
        text = text_of(program)
        return "planted" if all(mark in text for mark in marks) else None

    search = invented(source, None, predicate)
    culprits = list(search)
    originals = set(search.program.entry.walk())
    assert culprits
    for culprit in culprits:
        assert predicate(culprit.program) and culprit.minimal
        assert all(set(place.nodes) <= originals for place in culprit.places)
        assert [node.op for node in culprit.nodes] == culprit.ops
    return culprits, sorted(emitter.spelled(op) for op in ops)


def kinds(culprit):
    """Without the loops and branches, which the ops in them may need."""
    found = (op.removeprefix("torch.").split(".")[1] for op in culprit.ops)
    return sorted(kind for kind in found if not re.fullmatch("(?i)while|loop|if", kind))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", NAMES)
def test_one_op_is_found_alone_on_small_plain_inputs(invented, name, seed):
    (culprit,), ops = planted(invented, name, seed, 1)
    assert len(culprit.ops) == 1 and kinds(culprit) == ops
    assert all(each.size <= 14 and (each == each.round()).all() for each in culprit.inputs)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", NAMES)
def test_two_ops_are_found_wherever_each_is(invented, name, seed):
    culprits, ops = planted(invented, name, seed, 2)
    assert all(kinds(culprit) == ops for culprit in culprits)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", [each for each in NAMES if FORMATS[each.values[0]][2]])
def test_a_loop_that_is_needed_is_emptied_of_the_rest(invented, name, seed):
    culprits, ops = planted(invented, name, seed, 1, with_loop=True)
    assert all(kinds(culprit) == ops and len(culprit.ops) > 1 for culprit in culprits)
