"""A file against the module that it was exported from."""

import re

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import irrun
from compare.exported import Cnn, Divisor, Transformer, Twice, Writes, export, exported, made, through_iree, traced

ONNX = ["script", pytest.param("dynamo", marks=pytest.mark.slow)]
BARE = pytest.param("bare", marks=pytest.mark.slow)
MLIR = [pytest.param("mlir", marks=pytest.mark.full), pytest.param("decomposed", marks=pytest.mark.full), BARE]


def compared(file, kind, **options):
    """The module is exported once, which takes longer than a comparison."""
    return irrun.compare(file, made(kind)[1], reference=traced(kind), **options)


def nodes(model, op):
    return [node for node in model.graph.node if node.op_type == op]


def faults(comparison):
    return list(comparison.table.query("verdict in ('at fault', 'wrong shape', 'wrong dtype')")["name"])


def row(comparison, name):
    return comparison.table.set_index("name").loc[name]


def set_attribute(node, name, value):
    kept = [each for each in node.attribute if each.name != name]
    node.ClearField("attribute")
    node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])


def change_weight(model, name):
    [tensor] = [each for each in model.graph.initializer if each.name == name]
    array = numpy_helper.to_array(tensor).copy()
    array.flat[-1] += 0.05
    tensor.CopyFrom(numpy_helper.from_array(array, name))


@pytest.mark.parametrize("kind", [Cnn, Transformer, Twice, pytest.param(Writes, marks=pytest.mark.full)])
@pytest.mark.parametrize("how", [*ONNX, *MLIR[:2], pytest.param("bare", marks=pytest.mark.full)])
def test_a_healthy_export_raises_no_alarm(how, kind):
    module, args = made(kind)
    comparison = irrun.compare(exported(how, kind), args, reference=module)
    comparison.assert_ok()
    table = comparison.table
    assert list(table["name"]) == [node.name for node in comparison.program.nodes]
    assert set(table["verdict"]) <= {"agrees", "rounding", "not aligned"}
    assert list(table["reference"] == "") == list(table["verdict"] == "not aligned")
    assert not any("make up for" in note for note in table["note"])
    computing = re.compile("linear|relu|norm|gelu|add|tanh|sin|exp|pool|attention")
    wanted = {node.name for node in irrun.load(traced(kind)).nodes if computing.search(node.op)}
    assert wanted <= set(table["reference"])


@pytest.mark.parametrize("how", ONNX)
def test_a_convolution_that_absorbed_its_batch_norm_stands_for_it(how):
    table = compared(exported(how, Cnn), Cnn).table
    assert list(table.query("op == 'onnx.Conv'")["reference"]) == ["batch_norm", *(f"batch_norm_{n}" for n in "123")]


@pytest.mark.parametrize("how", ONNX)
def test_the_exporters_drop_the_divisor_of_avg_pool(how):
    comparison = compared(exported(how, Divisor), Divisor)
    assert comparison.first_mismatch.op == "onnx.AveragePool"
    assert comparison.first_mismatch in comparison.program.nodes
    assert list(comparison.table["verdict"]) == ["agrees", "at fault", "inherited"]
    assert re.search(r"avg_pool2d.*exported\.py:\d+.*divisor_override=3", comparison.summary)
    [(actual, expected, _)] = comparison.tensors(comparison.first_mismatch.name)
    np.testing.assert_allclose(actual * 4, expected * 3, rtol=1e-5)


@pytest.mark.parametrize("how", ONNX)
def test_a_changed_attribute_is_blamed_in_the_right_call(how):
    model = exported(how, Twice)
    set_attribute(node := nodes(model, "LayerNormalization")[1], "epsilon", 1e-3)
    comparison = compared(model, Twice)
    assert faults(comparison) == [node.name]
    assert row(comparison, node.name)["reference"] == "layer_norm_1"


@pytest.mark.parametrize("how", ONNX)
@pytest.mark.parametrize(("kind", "op", "index", "other"), [(Cnn, "Relu", 2, "Elu"), (Twice, "Sin", 0, "Tanh")])
@pytest.mark.parametrize("keeps_marks", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_replaced_op_is_blamed(how, kind, op, index, other, keeps_marks):
    model = exported(how, kind)
    (node := nodes(model, op)[index]).op_type = other
    if not keeps_marks:
        node.name = "edited"
        node.ClearField("metadata_props")
    assert faults(compared(model, kind)) == [node.name]


@pytest.mark.parametrize("how", ONNX)
def test_an_op_that_reads_the_wrong_value_is_blamed(how):
    model = exported(how, Cnn)
    (node := nodes(model, "Add")[1]).input[1] = nodes(model, "Relu")[2].output[0]
    assert faults(compared(model, Cnn)) == [node.name]


@pytest.mark.parametrize("how", ONNX)
@pytest.mark.parametrize(
    ("kind", "op", "index"), [(Cnn, "Conv", 2), (Transformer, "MatMul", 1), (Transformer, "Add", 1)]
)
def test_a_changed_weight_is_blamed_on_the_op_that_reads_it(how, kind, op, index):
    model = exported(how, kind)
    node, weights = nodes(model, op)[index], {each.name for each in model.graph.initializer}
    change_weight(model, weight := next(name for name in node.input if name in weights))
    comparison = compared(model, kind)
    assert faults(comparison) == [node.name]
    assert op == "Conv" or f"its weight {weight} is not the module's p_qkv_1_" in comparison.summary


@pytest.mark.parametrize("how", ONNX)
def test_a_fault_inside_a_lowering_names_the_whole_span(how):
    model = exported(how, Transformer)
    set_attribute(softmax := nodes(model, "Softmax")[0], "axis", 2)
    comparison = compared(model, Transformer)
    [name] = faults(comparison)
    assert row(comparison, name)["reference"] == "scaled_dot_product_attention"
    assert f"{softmax.name} (onnx.Softmax)" in row(comparison, name)["note"]
    assert row(comparison, softmax.name)["verdict"] == "not aligned"
    assert comparison.tensors(softmax.name) == []


@pytest.mark.parametrize("how", ONNX)
def test_an_added_op_is_blamed_and_not_its_readers(how):
    model = exported(how, Cnn)
    relu = nodes(model, "Relu")[1]
    added = onnx.helper.make_node("Softsign", ["before"], relu.output, "added")
    relu.output[0] = "before"
    model.graph.node.insert(list(model.graph.node).index(relu) + 1, added)
    assert faults(compared(model, Cnn)) == ["added"]


def test_a_wrong_shape_is_blamed_where_it_starts():
    model = exported("script", Cnn)
    set_attribute(node := nodes(model, "AveragePool")[0], "strides", [1, 1])
    comparison = compared(model, Cnn)
    assert faults(comparison) == [node.name]
    assert row(comparison, node.name)["verdict"] == "wrong shape"


def test_of_two_results_of_one_op_only_the_wrong_one_is_blamed():
    model = exported("script", Twice)
    first, second = nodes(model, "Slice")
    second.input[:] = first.input
    comparison = compared(model, Twice)
    assert faults(comparison) == [second.name]
    assert list(row(comparison, first.name)[["verdict", "reference"]]) == ["agrees", "chunk"]


def test_work_moved_between_neighbours_is_no_fault():
    module, args = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)), torch.randn(8, 4)
    model = export("script", module, (args,))
    for tensor in model.graph.initializer:
        factor = {"0.weight": 4, "0.bias": 4, "2.weight": 0.25}.get(tensor.name, 1)
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * factor, tensor.name))
    comparison = irrun.compare(model, args, reference=module)
    comparison.assert_ok()
    assert list(comparison.table["verdict"])[:2] == ["not aligned"] * 2
    assert "make up for" in comparison.table["note"][0]


def test_two_faults_in_a_row_are_both_blamed():
    model = exported("script", Cnn)
    first, second = nodes(model, "Conv")[:2]
    change_weight(model, first.input[1])
    change_weight(model, second.input[1])
    assert faults(compared(model, Cnn)) == [first.name, second.name]


def test_swapped_outputs_are_a_fault():
    class Two(torch.nn.Module):
        def forward(self, x):
            return x.sin(), x.cos()

    model = export("script", Two(), args := (torch.randn(3),))
    model.graph.output.reverse()
    comparison = irrun.compare(model, args, reference=Two())
    assert not comparison.ok
    assert "the module's output 1" in comparison.summary


def test_without_metadata_only_the_outputs_align():
    model = exported("script", Cnn)
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    comparison = compared(model, Cnn)
    assert comparison.ok
    assert list(comparison.table["verdict"] == "not aligned") == [True] * (len(model.graph.node) - 1) + [False]
    assert "only the outputs are aligned" in comparison.summary
    (relu := nodes(model, "Relu")[1]).op_type = "Elu"
    comparison = compared(model, Cnn)
    assert faults(comparison) == [model.graph.node[-1].name]
    assert f"{relu.name} (onnx.Elu)" in comparison.summary


def test_names_of_values_have_no_say():
    model = exported("script", Twice)
    names = [name for node in model.graph.node for name in node.output]
    theirs = [node.name for node in irrun.load(traced(Twice)).nodes]
    renamed = dict(zip(names, [*reversed(theirs), *(f"v{n}" for n in range(len(names)))], strict=False))
    for node in model.graph.node:
        for each in (node.input, node.output):
            each[:] = [renamed.get(name, name) for name in each]
    for output in model.graph.output:
        output.name = renamed[output.name]
    before, after = (compared(each, Twice).table for each in (exported("script", Twice), model))
    assert list(before["reference"]) == list(after["reference"])


@pytest.mark.parametrize("how", MLIR)
@pytest.mark.parametrize(
    ("old", "new", "op", "reference"),
    [
        ("torch.aten.sin", "torch.aten.cos", "torch.aten.cos", "sin_1"),
        ("float 1.000000e-05", "float 1.000000e-03", "layer_norm", "layer_norm_1"),
    ],
)
def test_an_edit_to_mlir_is_blamed(how, old, new, op, reference):
    comparison = compared(new.join(exported(how, Twice).rsplit(old, 1)), Twice)
    [name] = faults(comparison)
    assert op in comparison.first_mismatch.op
    assert row(comparison, name)["reference"] == reference


@pytest.mark.full
def test_a_changed_weight_in_mlir_is_blamed_on_the_product():
    text, count = re.subn(
        r'(torch_tensor_16_8_torch.float32: "0x\w{8})\w{8}', r"\g<1>0000803F", exported("bare", Transformer)
    )
    comparison = compared(text, Transformer)
    assert count == 1
    assert [comparison.first_mismatch.op, len(faults(comparison))] == ["torch.aten.addmm", 1]
    assert "p_layer_linear1_weight" in comparison.summary


@pytest.mark.slow
def test_mlir_locations_give_the_users_line():
    origin = next(node.origin for node in irrun.load(exported("decomposed", Twice)).nodes if "addmm" in node.op)
    assert origin.file.endswith("exported.py")


@pytest.mark.parametrize("locations", [pytest.param(True, marks=pytest.mark.full), False])
def test_onnx_imported_into_mlir(locations):
    model = exported("script", Cnn)
    compared(through_iree(model, locations), Cnn).assert_ok()
    change_weight(model, nodes(model, "Conv")[2].input[1])
    comparison = compared(through_iree(model, locations), Cnn)
    [name] = faults(comparison)
    assert list(row(comparison, name)[["op", "reference"]]) == ["onnx.Conv", "batch_norm_2"]


def test_tolerances_name_nodes_of_the_file_or_ops_of_the_module():
    model = exported("script", Twice)
    set_attribute(node := nodes(model, "LayerNormalization")[1], "epsilon", 1e-3)
    for name in (node.name, "onnx.LayerNormalization", "aten.layer_norm"):
        compared(model, Twice, tolerances={name: 0.1}).assert_ok()
    assert not compared(model, Twice, tolerances={"onnx.Tanh": 0.1}).ok


@pytest.mark.slow
def test_on_onnxruntime():
    compared(exported("script", Transformer), Transformer, backend="onnxruntime").assert_ok()
    comparison = compared(exported("script", Divisor), Divisor, backend="onnxruntime")
    assert comparison.first_mismatch.op == "onnx.AveragePool"


@pytest.mark.slow
def test_a_backends_fault_inside_a_lowering_is_narrowed_to_its_node():
    def wrong_axis(model, _):
        import onnxruntime

        for node in model.graph.node:
            if node.op_type == "Softmax":
                node.attribute[0].i = 2
        session = onnxruntime.InferenceSession(model.SerializeToString())
        names = [each.name for each in session.get_inputs()]
        return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    model = exported("script", Transformer)
    comparison = compared(model, Transformer, backend=wrong_axis)
    assert faults(comparison) == [node.name for node in nodes(model, "Softmax")]
    assert "the backend disagrees with irrun's engine" in comparison.summary


@pytest.mark.full
@pytest.mark.parametrize("backend", [None, "onnxruntime"])
@pytest.mark.parametrize(("name", "op", "least"), [("resnet", "Conv", 118), ("bert", "MatMul", 200)])
def test_pretrained(name, op, least, backend):
    import exports
    import pretrained

    module, kwargs = getattr(pretrained, name)()
    comparison = irrun.compare(exports.onnx_path(name), dict(kwargs), reference=module, backend=backend)
    comparison.assert_ok()
    assert (comparison.table["verdict"] != "not aligned").sum() >= least
    if backend is None:
        model = onnx.load(exports.onnx_path(name))
        weights = {each.name for each in model.graph.initializer}
        node = [node for node in nodes(model, op) if node.input[1] in weights][30]
        change_weight(model, node.input[1])
        assert faults(irrun.compare(model, dict(kwargs), reference=module)) == [node.name]


def in_half(model):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(model, keep_io_types=True)


@pytest.mark.parametrize("kind", [Cnn, Transformer])
def test_a_file_converted_to_float16_aligns_with_its_float32_module(kind):
    comparison = compared(in_half(exported("script", kind)), kind)
    assert comparison.ok, comparison.summary
    assert "computes in float16" in comparison.summary
    assert (comparison.table["verdict"] != "not aligned").sum() >= 5


def test_in_a_float16_file_the_op_that_overflows_is_blamed_and_not_the_last_cast():
    class Norm(torch.nn.Module):
        def forward(self, x):
            y = x.tanh() * 400
            return y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True))

    module, args = Norm(), (torch.linspace(-3, 3, 16).reshape(2, 8),)
    comparison = irrun.compare(in_half(export("script", module, args)), args, reference=module)
    assert comparison.first_mismatch.op == "onnx.Pow"
