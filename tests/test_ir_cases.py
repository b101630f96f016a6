"""Real failures of real compilers on IR, from the collection of cases."""

import json
import re

import numpy as np
import onnx
import pytest

import irrun

REPORTED = [
    "iree-cholesky",
    "iree-fft2",
    "iree-gather-missing-clamp",
    "iree-onnx-float64-demoted",
    "iree-onnx-unique",
    "ort-double-qdq-pairs",
    "ort-reflect-pad-wider-than-axis",
    "ort-relu-clip-float64",
    "ort-rmsnorm-fusion-broadcast-scale",
    "xla-dot-square-sum-large",
    "xla-nested-dynamic-slice-clamp",
    "xla-unit-window-negative-padding",
    "xla-window-base-dilation-large",
]
QUICK = ("ort-double-qdq-pairs", "xla-nested-dynamic-slice-clamp")
OTHER = np.linspace(-1, 1, 64, dtype=np.float32).reshape(8, 8)


def in_larger_mlir(path):
    """The case as a function, called between two healthy chains."""
    text = path.read_text()
    entry = irrun.load(text).entry
    (arguments,) = re.findall(r"@main\((.*?)\) ->", text)
    types, (result,) = re.findall(r"tensor<[^ ,]*>", arguments), re.findall(r"@main.*-> \(?(tensor<\S*>)", text)
    t, names = "tensor<8x8xf32>", ", ".join(value.name for value in entry.inputs)
    main = f"""func.func @main(%other: {t}, {arguments}) -> ({t}, {result}) {{
      %h0 = stablehlo.tanh %other : {t}
      %h1 = stablehlo.dot_general %h0, %other, contracting_dims = [1] x [0] : ({t}, {t}) -> {t}
      %case = call @case({names}) : ({", ".join(types)}) -> {result}
      %h2 = stablehlo.multiply %h1, %h0 : {t}
      %h3 = stablehlo.transpose %h2, dims = [1, 0] : ({t}) -> {t}
      return %h3, %case : {t}, {result}
    }}
    func.func private @case"""
    return re.sub(r"func.func (?:public )?@main", main, text)


def in_larger_hlo(path):
    """The case as a fusion."""
    text = path.read_text()
    entry = irrun.load(text).entry
    shapes = re.findall(r"= (\S+) parameter", text)
    parameters = "\n".join(f"p{i} = {shape} parameter({i + 1})" for i, shape in enumerate(shapes))
    (result,) = re.findall(r"ROOT \S+ = (\S+)", text)
    operands = ", ".join(f"p{index}" for index in range(len(entry.inputs)))
    return f"""{text.replace("ENTRY main", "case")}
    ENTRY main {{
      other = f32[8,8] parameter(0)
      {parameters}
      h0 = f32[8,8] tanh(other)
      fused = {result} fusion({operands}), kind=kLoop, calls=case
      h1 = f32[8,8] multiply(h0, other)
      ROOT both = (f32[8,8], {result}) tuple(h1, fused)
    }}"""


def in_larger_onnx(path):
    """The case's nodes, between those of a healthy chain."""
    model = onnx.parser.parse_model(path.read_text())
    healthy = onnx.parser.parse_graph(
        "g (float[8,8] other) => (float[8,8] h3) "
        "{ h0 = Tanh (other)  h1 = MatMul (h0, other)  h2 = Relu (h1)  h3 = Mul (h2, h0) }"
    )
    for node in reversed(healthy.node[:2]):
        model.graph.node.insert(0, node)
    model.graph.node.extend(healthy.node[2:])
    model.graph.input.insert(0, healthy.input[0])
    model.graph.output.insert(0, healthy.output[0])
    return model


def test_no_ir_case_is_left_out(cases):
    assert sorted(path.parent.name for path in cases.glob("reported/*/model.*")) == REPORTED


@pytest.mark.parametrize(
    ("name", "embedded"),
    [
        pytest.param(name, embedded, marks=pytest.mark.slow if embedded and name in QUICK else pytest.mark.full)
        for name in REPORTED
        for embedded in (False, True)
    ],
)
def test_a_reported_bug_gives_its_stage_and_a_culprit_no_larger_than_listed(cases, name, embedded):
    folder = cases / "reported" / name
    case = json.loads((folder / "case.json").read_text())
    (source,) = folder.glob("model.*")
    with np.load(folder / "inputs.npz") as inputs:
        args = tuple(inputs.values())
    if embedded:
        larger = {".mlir": in_larger_mlir, ".hlo": in_larger_hlo, ".onnxtxt": in_larger_onnx}[source.suffix]
        source, args = larger(source), (OTHER, *args)
    (culprit,) = irrun.find_culprits(source, args, backend=irrun.backend(case["backend"], **case["options"]))
    assert culprit.outcome.stage == case["stage"]
    assert (case["message"] or "expected").removesuffix(" during compile") in culprit.outcome.message
    assert 0 < len(culprit.ops) <= len(case["culprit_ops"]) and set(culprit.ops) <= set(case["culprit_ops"])
    assert culprit.confirmed, culprit.note


def founding(cases, name, backend):
    folder = cases / "founding" / name
    (source,) = folder.glob("model.*")
    return irrun.find_culprits(source, folder / "inputs.npz", backend=backend)


@pytest.mark.slow
def test_a_bounded_reshape_on_xla(cases):
    (culprit,) = founding(cases, "hlo-bounded-reshape", "xla")
    assert culprit.ops == ["hlo.set-dimension-size", "hlo.reshape"] and culprit.confirmed
    assert "both splitted and combined" in culprit.outcome.message


@pytest.mark.slow
def test_the_boolean_add_that_refine_shapes_folds(cases):
    backend = irrun.backend("stablehlo-opt", passes=["stablehlo-refine-shapes"])
    (culprit,) = irrun.find_culprits(cases / "founding/refine-shapes-folds/add-i1.before.mlir", backend=backend)
    assert (culprit.outcome.stage, culprit.ops, culprit.confirmed) == ("mismatch", ["stablehlo.add"], True)


@pytest.mark.full
def test_the_reduce_sum_whose_axes_are_an_input(cases):
    backend = irrun.backend("iree", requires=["iree-base-compiler==3.13.0", "iree-base-runtime==3.13.0"])
    (culprit,) = founding(cases, "reduce-runtime-axes", backend)
    assert (culprit.outcome.stage, culprit.ops, culprit.confirmed) == ("compile", ["onnx.ReduceSum"], True)
    assert [place.name for place in culprit.places] == ["%4"]
    assert "%axes" in [value.name for value in culprit.program.entry.inputs]


@pytest.mark.full
def test_the_squeeze_keeps_its_constant_axes(cases):
    backend = irrun.backend("iree", requires=["iree-compiler==20240828.999", "iree-runtime==20240828.999"])
    culprit = next(founding(cases, "squeeze-return-type", backend))
    assert (culprit.outcome.stage, culprit.ops[-1], culprit.confirmed) == ("compile", "onnx.Squeeze", True)
    assert "doesn't match function result type" in culprit.outcome.message
    assert "ListConstruct" not in culprit.outcome.message.strip().partition("\n")[0]
    *_, squeeze = culprit.program.nodes
    assert squeeze.inputs[1] not in culprit.program.entry.inputs
