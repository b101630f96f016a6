"""Programs against what real converters make of them in narrower floats, with and without a planted fault."""

import copy
import json

import numpy as np
import pytest
import torch

import irrun
from compare.exported import Cnn, Transformer, Twice, export, exported, made
from compare.test_provenance import nodes, set_attribute
from irrun._cli.main import main

X = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
CHAIN = """<ir_version: 9, opset_import: ["" : 18]> main (float[4,8] x) => (float[4,8] y) <float c = {%s}> {%s}"""


def in_half(model, **options):
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.parser.parse_model(model) if isinstance(model, str) else copy.deepcopy(model)
    return convert_float_to_float16(model, **options)


def arrays(kind):
    return tuple(each.numpy() for each in made(kind)[1][:: 2 if kind is Twice else 1])


@pytest.mark.parametrize("kind", [Cnn, Transformer, Twice])
@pytest.mark.parametrize(
    "options",
    [{}, {"keep_io_types": True}, {"keep_io_types": True, "op_block_list": ["Softmax", "LayerNormalization", "Relu"]}],
)
def test_onnxruntimes_conversion_is_right_and_a_fault_in_it_is_found(kind, options):
    model = exported("script", kind)
    half = in_half(model, **options)
    found = irrun.diff(model, half, arrays(kind))
    found.assert_ok()
    assert "After computes in float16" in found.summary
    assert irrun.diff(half, model).ok

    (node := nodes(half, "Tanh" if kind is Twice else "Relu" if kind is Cnn else "Gelu")[-1]).op_type = "Softsign"
    node.ClearField("attribute")
    assert irrun.diff(model, half, arrays(kind)).first_mismatch.name == node.name
    if kind is not Cnn:
        half = in_half(model, **options)
        set_attribute(node := nodes(half, "LayerNormalization")[0], "epsilon", 0.05)
        assert irrun.diff(model, half, arrays(kind)).first_mismatch.name == node.name


@pytest.mark.parametrize("kind", [Cnn, Transformer])
def test_a_module_in_half_and_its_export(kind):
    module, args = made(kind)
    half = copy.deepcopy(module).half()
    file = export("script", half, tuple(each.half() for each in args))
    irrun.diff(module, half, args).assert_ok()
    irrun.diff(module, file, args).assert_ok()
    irrun.diff(exported("script", kind), file, args).assert_ok()
    with torch.no_grad():
        (half.fc if kind is Cnn else half.qkv[2]).weight.mul_(1.25)
    assert irrun.diff(module, half, args).first_mismatch.op == "aten.linear.default"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_stablehlo_in_narrower_floats(dtype):
    import jax

    def lowered(dtype, activation):
        def function(x, w):
            y = jax.nn.standardize(activation(x @ w) + x)
            return jax.nn.softmax(y @ y.T / 4) @ y

        return jax.jit(function).lower(*(each.astype(jax.numpy.dtype(dtype)) for each in args)).as_text()

    args = X, np.random.default_rng(1).normal(size=(8, 8)).astype(np.float32) / 2
    before = lowered("float32", jax.numpy.tanh)
    irrun.diff(before, lowered(dtype, jax.numpy.tanh), args).assert_ok()
    assert irrun.diff(before, lowered(dtype, jax.numpy.sin), args).first_mismatch.op == "stablehlo.tanh"


def test_the_op_that_overflows_is_at_fault():
    model = CHAIN % (400, "a = Mul (x, c)  [square] b = Mul (a, a)  d = Sqrt (b)  y = Div (a, d)")
    assert irrun.diff(model, in_half(model, keep_io_types=True), X).first_mismatch.name == "square"


def test_a_mask_that_became_the_largest_float16_is_no_fault():
    model = CHAIN % (
        -3e38,
        "s = Sign (x)  r = Relu (s)  m = Mul (r, c)  [t] t = Tanh (x)  a = Add (t, m)  y = Softmax (a)",
    )
    half = in_half(model, keep_io_types=True)
    assert irrun.diff(model, half, X).ok
    nodes(half, "Tanh")[0].op_type = "Atan"
    assert irrun.diff(model, half, X).first_mismatch.name == "t"


def test_one_stray_float16_is_a_fault():
    steps = "a = Mul (x, c)  b = Sin (a)  %s  e = Tanh (d)  y = Add (e, x)"
    stray = "h = Cast <to = 10> (b)  g = Exp (h)  d = Cast <to = 1> (g)"
    assert irrun.diff(CHAIN % (3, steps % "d = Exp (b)"), CHAIN % (3, steps % stray), X).verdict == "different"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_converted_module_gets_arrays_in_its_own_floats(dtype):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(8, 3), torch.nn.Tanh()).eval()
    converted = copy.deepcopy(module).to(dtype)
    irrun.diff(module, converted, (X,)).assert_ok()
    irrun.diff(export("script", module, (torch.from_numpy(X),)), converted, (X,)).assert_ok()


def test_tiny_results_have_no_absolute_floor():
    before = CHAIN % (20, "a = Sub (x, c)  y = Exp (a)")
    assert irrun.diff(before, before.replace("Exp", "Relu"), X).first_mismatch.op == "onnx.Exp"


def test_given_tolerances_replace_the_rule(tmp_path, capsys):
    before = CHAIN % (3, "a = Mul (x, c)  y = Tanh (a)")
    after, half = before.replace("{3}", "{3.003}"), in_half(before)
    assert not irrun.diff(before, after, X).ok
    assert irrun.diff(before, after, X, rtol=0, atol=1e-3).ok
    assert irrun.diff(before, half, X).ok
    assert not irrun.diff(before, half, X, rtol=1e-6, atol=0).ok
    with pytest.raises(irrun.IrrunError, match="rtol is a number"):
        irrun.diff(before, after, rtol=-1)

    files = [tmp_path / f"{name}.onnxtxt" for name in "abc"]
    for file, text in zip(files, (before, after, before.replace("Tanh", "Unheard")), strict=True):
        file.write_text(text)
    first, second, third = map(str, files)
    assert [main(["diff", first, second]), main(["diff", first, second, "--rtol", "0.01", "--atol", "0"])] == [1, 0]
    capsys.readouterr()
    assert main(["diff", first, third, "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["verdict"] == "unknown"


@pytest.mark.full
def test_a_published_model_in_half():
    import onnx
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(1000, 5000, (2, 9))
    args = ids, (np.arange(9) < [[9], [6]]).astype(np.int64), np.zeros_like(ids)
    half = in_half(model, keep_io_types=True)
    irrun.diff(model, half, args).assert_ok()
    (node := nodes(half, "Erf")[2]).op_type = "Tanh"
    assert irrun.diff(model, half, args).first_mismatch.name == node.name


@pytest.mark.slow
def test_a_float64_modules_numbers_may_be_exported_in_float32():
    class Scaled(torch.nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def forward(self, x):
            return torch.nn.functional.leaky_relu(x * self.factor, 0.3).exp()

    args = (torch.from_numpy(X).double(),)
    file = export("dynamo", Scaled(0.1).eval(), args)
    for factor, is_right in ((0.1, True), (0.1001, False)):
        assert irrun.diff(Scaled(factor), file, args).ok is is_right
        assert irrun.compare(file, args, reference=Scaled(factor)).ok is is_right
