"""Failures that need several ops, in a model of like layers: they are found exactly, and in few candidates."""

import functools
import random
import statistics

import numpy as np
import onnx
import pytest

import irrun
from irrun._graph.program import with_fixed_arguments
from irrun._judge.failure import Failure
from irrun._judge.outcome import failed
from irrun._search.passes import minimize
from irrun._search.problem import Problem

LAYER = ["Softmax", "Tanh", "Neg", "Sigmoid", "Relu", "Abs", "Sqrt", "Cos", "Sin"]
LAYERS = 12


def parsed(lines, last):
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    model = onnx.parser.parse_model(f"{header} main (float[2,2,2] v0) => (float[2,2,2] {last}) {{ {' '.join(lines)} }}")
    return with_fixed_arguments(irrun.load(model))


@functools.cache
def residual_layers():
    lines = []
    for at in range(10 * LAYERS):
        call = f"Add(v{at}, v{at - 9})" if at % 10 == 9 else f"{LAYER[at % 10]}(v{at})"
        lines.append(f"[n{at}] v{at + 1} = {call}")
    return parsed(lines, f"v{10 * LAYERS}")


def search(program, groups, message="it broke", workers=1):
    """The number of candidates, for a failure that any one of the groups of positions sets off."""
    names, asked = [{f"n{at}" for at in group} for group in groups], []

    def predicate(candidate):
        asked.append(present := {node.name for node in candidate.nodes})
        return failed(Failure("compile", "Error"), message) if any(each <= present for each in names) else None

    minimize(problem := Problem(program, predicate, workers=workers))
    found = {node.name for node in problem.program.nodes}
    assert found in names and not problem.undecided
    return len(asked), found


@pytest.mark.parametrize(("length", "everywhere", "in_one_place"), [(2, 12, 19), (3, 16, 25), (4, 19, 28)])
def test_ops_that_feed_each_other(length, everywhere, in_one_place):
    starts = random.Random(length).sample(range(10 * LAYERS - 10), 3)
    alone = [search(residual_layers(), [range(at, at + length)])[0] for at in starts]
    layers = [[range(at, at + length) for at in range(start % 10, 10 * LAYERS - length, 10)] for start in starts]
    assert statistics.mean(search(residual_layers(), each)[0] for each in layers) <= everywhere
    assert statistics.mean(alone) <= in_one_place


@pytest.mark.parametrize("seed", range(3))
def test_any_ops_at_all_are_found_and_more_workers_find_the_same(seed):
    chance = random.Random(seed)
    groups = [chance.sample(range(10 * LAYERS), chance.randint(2, 5)) for _ in range(chance.randint(1, 2))]
    assert search(residual_layers(), groups)[1] == search(residual_layers(), groups, workers=2)[1]


def test_the_neighbours_of_a_named_op_are_tried_first():
    named, unnamed = (search(residual_layers(), [(72, 73, 74)], each)[0] for each in ("cannot fuse 'n74'", "it broke"))
    assert named <= 15 < unnamed


def test_a_quoted_attribute_tells_which_op_of_a_kind_is_meant():
    orders = ["0,2,1", "1,0,2", "2,1,0", "2,0,1", "1,2,0"]
    program = parsed([f"[n{at}] v{at + 1} = Transpose<perm=[{each}]>(v{at})" for at, each in enumerate(orders)], "v5")
    said = 'failed to legalize <{name = "onnx.Transpose"}> {torch.onnx.perm = [2 : si64, 0 : si64, 1 : si64]}'
    assert search(program, [[3]], said)[0] == search(program, [[3]], "cannot lower 'n3'")[0]


def test_an_op_is_known_by_what_it_was_lowered_to():
    program = parsed([f"[n{at}] v{at + 1} = {op}(v{at})" for at, op in enumerate([*LAYER, "ReduceSum"])], "v0")
    said = "failed to legalize operation 'torch.aten.sum.dim_IntList'"
    assert search(program, [[9]], said)[0] == search(program, [[9]], "cannot lower 'n9'")[0]


@pytest.mark.parametrize("odd", [1e4, -1e4, float("nan")])
def test_tensors_shrink_around_a_weight_that_stands_out(odd):
    weight = np.random.default_rng(0).standard_normal((40, 30), "f")
    weight[17, 23] = odd
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> main (float[5,40] x) => (float[5,30] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    shapes = []

    def predicate(candidate):
        shapes.extend(each.shape for each in candidate.constants.values())
        is_there = any(not np.abs(each).max() < 100 for each in candidate.constants.values())
        return Failure("compile", "Error") if is_there else None

    minimize(Problem(with_fixed_arguments(irrun.load(model)), predicate))
    assert set(shapes) == {(40, 30), (2, 2)}
