"""Whatever is done to the text, the result is a program or an `IrrunError`."""

import contextlib
import random
import re

import pytest

import irrun
from mlir import oracle
from mlir.samples import LINALG, STABLEHLO, TORCH_ONNX

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SAMPLES = {"stablehlo": STABLEHLO, "torch-onnx": TORCH_ONNX, "linalg": LINALG}
ODD = ["", " ", "\n", '"', "%", "#", "^", "@", "-1", "0", "99999999999999999999", "1e999", "?", "\\", "é", "\0", "..."]


def mutated(text, rng):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        length = rng.choice([1, 1, 1, 2, 8, 40])
        tokens[at : at + length] = rng.choice([[rng.choice(ODD)], tokens[other : other + length], [tokens[at]] * 2])
    return "".join(tokens)


def use(text):
    """Whether the text loads."""
    try:
        program = irrun.load(text)
    except irrun.IrrunError:
        return False
    for action in (program.to_text, lambda: repr(irrun.run(program))):
        with contextlib.suppress(irrun.IrrunError):
            action()
    return True


@pytest.fixture(autouse=True)
def short_loops(monkeypatch):
    """A mutation may make a loop endless."""
    monkeypatch.setattr("irrun._dialects.stablehlo.kernels.control.MAX_ITERATIONS", 50)


@pytest.mark.parametrize("count", [150, pytest.param(1000, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", [*SAMPLES, "generic"])
def test_mutated_text(name, count):
    text = SAMPLES.get(name) or oracle.parse(STABLEHLO).get_asm(print_generic_op_form=True)
    loaded = sum(use(mutated(text, random.Random(seed))) for seed in range(count))
    assert 0 < loaded < count


@pytest.mark.parametrize("name", SAMPLES)
def test_text_cut_anywhere_in_its_body_gives_the_ops_before_the_cut(name):
    text = SAMPLES[name]
    whole = irrun.load(text)
    ops = [(node.name, node.op) for node in whole.nodes]
    for end in range(whole.nodes[0]._native.start, whole.nodes[-1]._native.end, 7):
        program = irrun.load(text[:end])
        assert "cut short" in program.notes[0]
        assert [(node.name, node.op) for node in program.nodes] == ops[: len(program.nodes)]
        assert len(program.nodes) >= sum(node._native.end + 12 < end for node in whole.nodes)
        for ours, theirs in zip(program.nodes, whole.nodes, strict=False):
            assert ours.refusal or str(ours.outputs[0].type) == "?" or ours.outputs == theirs.outputs
