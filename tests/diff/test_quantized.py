"""`diff` and `compare` tell the steps of real quantizers from faults."""

import copy
import itertools

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import irrun
import quantizers
import spoiling
from quantizers import Images, Tokens
from spoiling import PT2E, SMALL, small


def blamed(case, quantized):
    diff = irrun.diff(case.source, quantized, case.args)
    assert diff.verdict == "different", diff.summary
    return [node.name for node in diff.suspects]


@pytest.mark.parametrize(("kind", "scheme"), SMALL)
def test_a_sound_conversion_has_no_suspect_also_on_an_input_that_it_was_not_calibrated_on(kind, scheme):
    case, quantized = small(kind, scheme)
    other = quantizers.built(kind)[2]
    for args in (case.args, (other,)):
        diff = irrun.diff(case.source, quantized, args)
        assert diff.ok and not diff.suspects and diff.changes, diff.summary
    if scheme != "float16":
        said = irrun.diff(case.source, quantized, case.args).summary.split("ratio of ")[1]
        assert int(said.split()[0]) == pytest.approx(case.snr(quantized), abs=1.5)


@pytest.mark.parametrize(("kind", "scheme"), SMALL)
def test_a_wrong_scale_is_put_on_its_layer(kind, scheme):
    case, quantized = small(kind, scheme)
    layers = case.layers[::2] if scheme in PT2E else case.layers
    for (fault, layer), factor in zip(itertools.product(case.faults, layers), itertools.cycle((8, 1 / 8))):
        assert blamed(case, case.spoiled(quantized, layer, fault, factor)) == [layer], (fault, factor)


def test_the_quantized_program_may_come_first():
    case, quantized = small(Tokens, "qoperator")
    assert irrun.diff(quantized, case.source, case.args).ok
    spoiled = case.spoiled(quantized, case.layers[1], "weights", 8)
    assert irrun.diff(spoiled, case.source, case.args).first_mismatch.name == f"{case.layers[1]}_quant"


def test_a_tolerance_of_your_own_judges_the_results_alone():
    case, quantized = small(Images, "qdq")
    assert irrun.diff(case.source, quantized, case.args, rtol=0, atol=0.1).ok
    assert not irrun.diff(case.source, quantized, case.args, rtol=0, atol=1e-6).ok


def test_a_value_that_is_read_with_another_scale_than_it_was_written_with_is_a_fault():
    case, quantized = small(Tokens, "qdq")
    quantized, layer = copy.deepcopy(quantized), case.layers[3]
    scale = f"{case.tensors(layer, 'activations')[0]}_scale"
    (reader,) = (node for node in quantized.graph.node if node.op_type == "DequantizeLinear" and scale in node.input)
    twice = spoiling.constants(quantized)[scale] * np.float32(2)
    quantized.graph.initializer.append(numpy_helper.from_array(twice, "twice"))
    reader.input[1] = "twice"
    assert blamed(case, quantized) == [layer]
    assert "but that was written with scale" in irrun.diff(case.source, quantized, case.args).summary


def test_a_wrong_op_between_quantized_layers_is_a_fault():
    case, quantized = small(Tokens, "dynamic")
    quantized = copy.deepcopy(quantized)
    (softmax,) = (node for node in quantized.graph.node if node.op_type == "Softmax")
    softmax.attribute[0].i = 1
    assert blamed(case, quantized) == [softmax.name]


def deep(blocks):
    """Each block reads the mask, as each attention of a transformer does."""
    lines, rng = [], np.random.default_rng(0)
    for n in range(blocks):
        lines += [f"[layer{n}] p{n} = MatMul(x{n}, w{n}) [masked{n}] t{n}_0 = Add(p{n}, mask)"]
        lines += [f"[turn{n}_{k}] t{n}_{k + 1} = Transpose(t{n}_{k})" for k in range(30)]
        lines += [f"[squash{n}] x{n + 1} = Tanh(t{n}_30)"]
    signature = f"(float[16, 16] x0, float[16, 16] mask) => (float[16, 16] x{blocks})"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {signature} {{ {" ".join(lines)} }}')
    x, mask, *weights = rng.standard_normal((blocks + 2, 16, 16), np.float32)
    model.graph.initializer.extend(numpy_helper.from_array(each / 4, f"w{n}") for n, each in enumerate(weights))
    return spoiling.OnnxCase(model, {"x0": x, "mask": mask}, "qoperator")


def test_a_fault_is_found_far_behind_a_value_that_every_block_reads():
    case = deep(9)
    quantized = case.quantized()
    assert irrun.diff(case.source, quantized, case.args).ok
    assert blamed(case, case.spoiled(quantized, "layer8", "weights", 2)) == ["layer8"]


def test_layers_that_cannot_be_paired_are_not_known_to_be_right(monkeypatch):
    case = deep(5)
    monkeypatch.setattr("irrun._judge.quantized.flow._MOST_FOLLOWED", 0)
    diff = irrun.diff(case.source, case.quantized(), case.args)
    assert diff.verdict == "unknown" and "no value has a float counterpart" in diff.summary


def for_any_cpu(kind, scheme):
    """With weights of 7 bits. Without VNNI, ONNX Runtime's products of 8 saturate, which is a fault."""
    case = small(kind, scheme)[0]
    return case, quantizers.converted(case.source, scheme, [case.args], reduce_range=True)


@pytest.mark.parametrize("scheme", ["dynamic", "qdq", "qoperator"])
@pytest.mark.parametrize("backend", [None, "onnxruntime"])
def test_a_quantized_file_is_compared_with_its_float_module(scheme, backend):
    (case, quantized), (module, x, _) = for_any_cpu(Tokens, scheme), quantizers.built(Tokens)
    found = irrun.compare(quantized, (x,), reference=module, backend=backend)
    assert found.ok and "those of quantization" in found.summary and "rounding" in set(found.table.verdict)
    spoiled = case.spoiled(quantized, case.layers[3], "weights", 8)
    found = irrun.compare(spoiled, (x,), reference=module, backend=backend)
    assert not found.ok and found.first_mismatch.name.startswith(case.layers[3]), found.summary


@pytest.mark.parametrize("kind", [Images, Tokens])
@pytest.mark.parametrize("scheme", ["dynamic", "qdq", "qoperator"])
def test_the_integer_kernels_of_onnx_runtime_are_no_fault(kind, scheme):
    case, quantized = for_any_cpu(kind, scheme)
    found = irrun.compare(quantized, case.args, backend="onnxruntime")
    assert found.ok, found.summary


@pytest.mark.parametrize(("name", "scheme"), spoiling.PRETRAINED)
def test_a_pretrained_model_has_no_suspect_until_a_layer_is_spoiled(name, scheme):
    case = spoiling.pretrained_case(name, scheme)
    quantized, layer = case.quantized(), case.layers[len(case.layers) * 5 // 6]
    diff = irrun.diff(case.source, quantized, case.args)
    assert diff.ok, diff.summary
    assert blamed(case, case.spoiled(quantized, layer, "weights", 8)) == [layer]
