"""How the arguments of a module reach the file that was exported from it."""

import copy

import pytest
import torch

import irrun
from compare.exported import Cnn, Twice, export, exported, made


class Masked(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def forward(self, x, mask, scale=2):
        return (self.linear(x) - mask) * scale


X, MASK = torch.randn(2, 2, 3, generator=torch.Generator().manual_seed(0))


def assert_aligned(comparison):
    comparison.assert_ok()
    assert {"linear", "sub", "mul"} <= set(comparison.table["reference"])


@pytest.mark.parametrize(
    "how", ["script", pytest.param("dynamo", marks=pytest.mark.full), pytest.param("mlir", marks=pytest.mark.slow)]
)
def test_keywords_out_of_order_and_a_number(how):
    module, kwargs = Masked().eval(), {"mask": MASK, "scale": 3, "x": X}
    assert_aligned(irrun.compare(export(how, module, (), kwargs=kwargs), kwargs, reference=module))


def test_arguments_by_the_files_names_or_generated_or_several():
    module = Masked()
    model = export("script", module, (X, MASK, 2), input_names=["a", "b", "c"])
    assert_aligned(irrun.compare(model, {"b": MASK, "a": X, "c": 2}, reference=module))
    assert_aligned(irrun.compare(model, inputs=[(X, MASK, 2), (MASK, X, 5)], reference=module))
    comparison = irrun.compare(exported("script", Cnn), reference=made(Cnn)[0])
    assert comparison.ok and comparison.inputs_generated


def test_an_output_is_no_none_for_having_a_size_of_that_name():
    module, axes = Masked().eval(), {name: {0: "None"} for name in ("x", "mask", "y")}
    model = export("script", module, (X, MASK, 2), input_names=["x", "mask"], output_names=["y"], dynamic_axes=axes)
    assert_aligned(irrun.compare(model, (X, MASK, 2), reference=module))


@pytest.mark.full
def test_other_sizes_than_those_of_the_export():
    module, axes = made(Cnn)[0], {"x": {0: "batch", 2: "height"}}
    model = export("script", *made(Cnn), input_names=["x"], dynamic_axes=axes)
    comparison = irrun.compare(model, torch.randn(3, 4, 8, 6), reference=module)
    assert comparison.ok and "batch_norm_3" in set(comparison.table["reference"])


@pytest.mark.full
def test_weights_that_the_file_takes_as_inputs():
    module, args = made(Cnn)
    model = export("script", module, args, export_params=False, do_constant_folding=False)
    assert len(model.graph.input) > 1
    comparison = irrun.compare(model, args, reference=module)
    assert comparison.ok and {"conv2d_3", "batch_norm_3"} <= set(comparison.table["reference"])


def test_weights_in_front_of_the_inputs_of_mlir():
    from iree.compiler import ir
    from iree.compiler.extras.fx_importer import FxImporter

    module, importer = Masked(), FxImporter(context=ir.Context())
    importer.import_stateless_graph(torch.export.export(module, (X, MASK)).graph)
    assert_aligned(irrun.compare(str(importer.module), (X, MASK), reference=module))


def test_a_module_that_does_not_fit_is_refused():
    model, (module, args) = exported("script", Cnn), made(Cnn)

    class Both(torch.nn.Module):
        def forward(self, x):
            return x.sin(), x.cos()

    for reference, given, message in [
        (made(Twice)[0], made(Twice)[1], r"The file takes \(.*f32\[2, 4, 6, 6\]\), but .* Twice takes \(x: f32"),
        (made(Twice)[0], args, "cannot run on these arguments.*Twice.forward"),
        (Both(), args, r"The file returns \(.*\), but Both returns \(sin: .*, cos: "),
        (copy.deepcopy(module).train(), args, r"training mode at batch_norm .* Call \.eval\(\)"),
    ]:
        with pytest.raises(irrun.IrrunError, match=message):
            irrun.compare(model, given, reference=reference)
    with pytest.raises(irrun.IrrunError, match="only for ONNX or MLIR"):
        irrun.compare(module, args, reference=module)
