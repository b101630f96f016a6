"""The alignment itself: how it weighs evidence, and that it composes along a lowering."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irrun
from compare.exported import Twice, exported, made, traced
from diff.random_programs import X, Y, generate, planted, write
from irrun._graph.dataflow import flatten
from irrun._graph.types import type_of
from irrun._judge.alignment.matching import Alignment, alone, same_key, unrivalled
from irrun._judge.alignment.origins import by_origins, file_marks, module_marks, regrouped
from irrun._judge.changes import changes_between

SEEDS = st.integers(0, 10_000)
FORMATS = st.sampled_from(["stablehlo", "hlo", "onnx"])


def aligned(before, after):
    return changes_between(before, after).alignment


def values_of(alignment):
    """For each value of `after`, by name, the one that it stands for."""
    return {new.name: old.name for new, old in alignment.source.items()}


def facts(alignment):
    twins, results = ({(old.place, new.place) for old, new in each} for each in (alignment.twins, alignment.results))
    return values_of(alignment), twins, results


def chain(*ops):
    body = "  ".join(f"v{index + 1} = {op} (v{index})" for index, op in enumerate(ops))
    return irrun.load(
        f'<ir_version: 9, opset_import: ["" : 18]> g (float[4] v0) => (float[4] v{len(ops)}) {{ {body} }}'
    )


def test_stronger_evidence_comes_first_and_weaker_waits():
    graphs = flatten(chain("Sin", "Cos")), flatten(chain("Cos", "Sin"))
    by_op, by_position = same_key(lambda op: op.node.op, alone), same_key(lambda op: op.position, alone)
    assert values_of(Alignment(*graphs).complete([], [[by_op], [by_position]])) == {"v1": "v2", "v2": "v1"}
    assert values_of(Alignment(*graphs).complete([], [[by_position], [by_op]])) == {"v1": "v1", "v2": "v2"}


def test_an_op_gets_one_twin_and_none_if_it_must_be_unrivalled():
    def everything(alignment):
        return [(old, new) for old in alignment.before.ops for new in alignment.after.ops]

    graphs = flatten(chain("Sin")), flatten(chain("Cos", "Sin"))
    assert values_of(Alignment(*graphs).complete([everything])) == {"v1": "v1"}
    assert values_of(Alignment(*graphs).complete([unrivalled(everything)])) == {}


def test_a_value_that_one_step_loses_is_lost():
    first, second, third = chain("Sin", "Abs", "Cos"), chain("Sin", "Cos"), chain("Sin", "Abs", "Cos")
    joined = aligned(first, second).then(aligned(second, third))
    assert values_of(joined) == {"v0": "v0", "v1": "v1", "v3": "v3"}
    assert [(old.node.op, new.node.op) for old, new in joined.twins] == [("onnx.Sin",) * 2, ("onnx.Cos",) * 2]
    with pytest.raises(ValueError, match="does not start"):
        aligned(first, second).then(aligned(first, third))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(SEEDS, st.tuples(FORMATS, FORMATS, FORMATS))
def test_values_that_correspond_through_a_lowering_are_equal(seed, formats):
    lines = generate(seed, 20)
    a, b, c = (irrun.load(write(lines, format, seed + step), (X, Y)) for step, format in enumerate(formats))
    joined = aligned(a, b).then(aligned(b, c))
    first, last = irrun.run(a), irrun.run(c)
    computed = [op for op in joined.after.ops if not op.is_literal and not all(x.is_literal for x in op.inputs)]
    assert computed and len(joined.results) == len(joined.after.outputs)
    for op in computed:
        old = joined.source[op.outputs[0]]
        assert joined.twin[op] is old.op
        np.testing.assert_allclose(last[op.outputs[0].name], first[old.name], atol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(SEEDS, st.lists(FORMATS, min_size=4, max_size=4))
def test_composition_is_associative_and_has_an_identity(seed, formats):
    lines, programs = generate(seed, 20), []
    for step, format in enumerate(formats):
        programs.append(irrun.load(write(lines, format, seed + step)))
        lines, _ = planted(lines, seed + step)
    first, second, third = map(aligned, programs, programs[1:])
    assert facts(first.then(second).then(third)) == facts(first.then(second.then(third)))
    graph = flatten(programs[1])
    itself = Alignment(graph, graph, zip(graph.inputs, graph.inputs, strict=True), [(x, x) for x in graph.outputs])
    itself.complete([lambda _: zip(graph.ops, graph.ops, strict=True)])
    assert facts(first.then(itself)) == facts(first)
    assert facts(itself.then(second)) == facts(second)


def test_from_a_module_through_its_export_to_what_an_optimizer_made_of_that(tmp_path):
    """The first step goes by the exporter's marks, and the second by structure."""
    import onnxruntime

    model, options = exported("script", Twice), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    x, _, y = args = made(Twice)[1]
    module, file = irrun.load(traced(Twice), args), irrun.load(model, (x, y))
    optimized = irrun.load(onnx.load(options.optimized_model_filepath), (x, y))

    theirs = module_marks(module)
    ours = file_marks(file, file.nodes, theirs.values())
    inputs = list(zip(("x", "y"), (value.name for value in file.entry.inputs), strict=True))
    outputs = [(old.name, new.name) for old, new in zip(module.entry.outputs, file.entry.outputs, strict=True)]
    first, middle, last = map(irrun.run, (module, file, optimized))
    export = by_origins(
        regrouped(module, ("x", "y"), theirs),
        regrouped(file, [new for _, new in inputs], ours, lambda value: type_of(middle[value.name])),
        inputs,
        outputs,
        (first.__getitem__, middle.__getitem__),
    )
    found = values_of(export.then(aligned(file, optimized)))
    assert {"layer_norm", "layer_norm_1", "tanh", "tanh_1", "sin", "sin_1", "sub"} <= set(found.values())
    for new, old in found.items():
        np.testing.assert_allclose(last[new], first[old], atol=1e-5)


def test_an_attribute_that_was_lost_is_told_from_one_that_changed():
    def losses(before, after):
        return [change.is_loss for change in changes_between(chain(before), chain(after)).changes]

    assert losses("LeakyRelu <alpha = 0.5>", "LeakyRelu") == [True]
    assert losses("LeakyRelu <alpha = 0.5>", "LeakyRelu <alpha = 0.25>") == [False]
    assert losses("LeakyRelu", "LeakyRelu <alpha = 0.5>") == [False]
