"""Stand-ins have a tensor's scale and none of its values, and a script makes the very same ones."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import irrun
from irrun._formats.hollow import Tensor, hollow
from irrun._graph.types import ordinary
from irrun._search.script import Script
from irrun._search.values import STAND_IN_SOURCE, Values, stand_in_for, tells_nothing
from irrun._support.redact import redacted, redacted_log, rounded

RANDOM = np.random.default_rng(0)
DTYPES = ["bool", "int8", "uint8", "int64", "uint64", "float16", "float32", "float64", "complex64"]
NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4", "float4_e2m1fn"]


def made(array):
    return stand_in_for(Tensor("x", array), 0)


@st.composite
def tensors(draw):
    shape, name = draw(arrays.array_shapes(min_dims=0, max_side=6)), draw(st.sampled_from(DTYPES + NARROW))
    with np.errstate(all="ignore"):
        return draw(arrays.arrays("float32" if name in NARROW else name, shape)).astype(getattr(ml_dtypes, name, name))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=400, derandomize=True, deadline=None)
@given(tensors())
def test_any_tensor_has_a_stand_in_that_a_script_can_make(array):
    tells_nothing(Tensor("x", array))
    stand_in = made(array)
    assert (stand_in.array.shape, stand_in.array.dtype) == (array.shape, array.dtype)
    if stand_in.number is None:
        scope = {"numpy": np}
        exec(STAND_IN_SOURCE, scope)
        assert eval(stand_in.source, scope).astype(array.dtype).tobytes() == stand_in.array.tobytes()
    old, new = ordinary(array), ordinary(stand_in.array)
    assert np.isfinite(new).all() == np.isfinite(old).all()
    if old.dtype.kind != "c" and (old >= 0).all():
        assert (new >= 0).all()
    if old.dtype.kind in "iu":
        assert abs(new.astype(float)).max() <= abs(old.astype(float)).max()


@pytest.mark.parametrize(("mean", "std"), [(0, 0.02), (3, 2), (1000, 5), (0, 1e-20), (-1e20, 1e19)])
def test_the_scale_is_kept(mean, std):
    real = RANDOM.normal(mean, std, 5000)
    array = made(real).array
    assert abs(array.mean() - mean) < std and 0.8 < array.std() / std < 1.25 and not np.isin(real, array).any()


def test_a_large_tensor_keeps_its_extremes_and_its_share_of_zeros():
    real = RANDOM.standard_normal((2500, 1000), np.float32).clip(0)
    real[7, 7] = 300
    array = made(real).array
    assert array.flags.owndata and array.max() == 300 and abs((array == 0).mean() - 0.5) < 0.01


def test_what_makes_a_tensor_valid_is_kept():
    assert sorted(made(RANDOM.permutation(1234)).array) == list(range(1234))
    assert made(np.arange(1234.0)).array.tolist() == list(range(1234))
    assert (np.diff(made(np.sort(RANDOM.normal(size=50))).array) >= 0).all()
    assert made(RANDOM.uniform(1e-3, 1, 500)).array.min() > 0
    mask = np.where(RANDOM.random(500) < 0.3, -np.inf, 0)
    assert sorted(made(mask).array) == sorted(mask)


@pytest.mark.parametrize("number", [0.5, 1e-5, 1 / 6, 2**0.5, 0.044715, 0.7978845608, -np.inf, 3.4028235e38])
def test_a_round_number_is_part_of_the_program(number):
    assert tells_nothing(Tensor("c", np.full(3, number, np.float32)))


@pytest.mark.parametrize("values", [[0.0234871], [1234.567] * 40, [31337], [101, 2023, 102], [0.25, 0.75]])
def test_other_numbers_are_data(values):
    assert not tells_nothing(Tensor("c", np.array(values), spelling="bytes"))


def constants_of_every_kind():
    def spelled(array, brackets="[]"):
        return str(array.tolist()).lower().translate(str.maketrans("[]", brackets))

    floats, flags, small = RANDOM.normal(size=(4, 5)), RANDOM.random((4, 5)) < 0.5, RANDOM.integers(-8, 8, (4, 5))
    pairs = "{" + ", ".join(f"({a}, {-a})" for a in floats.flat) + "}"
    yield f"""func.func @main() -> (tensor<4x5xbf16>, tensor<4x5xi1>, tensor<4x5xi4>) {{
      %a = stablehlo.constant dense<{spelled(floats)}> : tensor<4x5xbf16>
      %b = "stablehlo.constant"() {{value = dense<{spelled(flags)}> : tensor<4x5xi1>}} : () -> tensor<4x5xi1>
      %c = stablehlo.constant dense<{spelled(small)}> : tensor<4x5xi4>
      return %a, %b, %c : tensor<4x5xbf16>, tensor<4x5xi1>, tensor<4x5xi4>
    }}"""
    yield f"""HloModule m
    ENTRY main {{
      t = (bf16[4,5], pred[4,5]) constant(({spelled(floats, "{}")}, {spelled(flags, "{}")}))
      a = bf16[4,5] get-tuple-element(t), index=0
      b = pred[4,5] get-tuple-element(t), index=1
      c = c64[20] constant({pairs})
      ROOT r = (bf16[4,5], pred[4,5], c64[20]) tuple(a, b, c)
    }}"""
    yield f"""<ir_version: 10, opset_import: ["" : 21]>
    main () => (float[20] a, double[4,5] b, int32[8,5] c) <double[4,5] w = {spelled(floats.ravel(), "{}")},
        int4[8,5] q = {spelled(RANDOM.integers(0, 256, 20), "{}")}> {{
      a = Constant<value_floats = {spelled(floats.ravel())}>()
      b = Identity(w)
      c = Cast<to = 6>(q)
    }}"""


@pytest.mark.parametrize("text", list(constants_of_every_kind()), ids=["mlir", "hlo", "onnx"])
def test_a_script_puts_the_same_constants_into_its_model(text, tmp_path):
    from irrun._compilers.registry import resolve
    from irrun._judge.outcome import Outcome
    from irrun._judge.reference import Reference

    program = irrun.load(text)
    values, real = Values.of(hollow(program)), irrun.run(program).outputs
    backend = resolve(lambda program, inputs: lambda: (), program)
    for each in (values, values.whole()):
        Script(Reference(each.program, ()), backend, Outcome("compile"), each).write(tmp_path)
        scope = {"__file__": tmp_path / "repro.py"}
        exec((tmp_path / "repro.py").read_text(), scope)
        if program.format == "onnx":
            onnx.checker.check_model(scope["model"])
        scripts, ours = irrun.run(scope["model"]).outputs, irrun.run(each.program).outputs
        assert [x.tobytes() for x in scripts] == [x.tobytes() for x in ours]
        assert [x.tobytes() == y.tobytes() for x, y in zip(ours, real, strict=True)] == [each.is_whole] * 3


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ('File "/home/ann/my work/net.py", line 3', 'File "net.py", line 3'),
        ("in /opt/env/lib/site-packages/torch/fx/node.py:12", "in torch/fx/node.py:12"),
        (r"at C:\Users\ann\net.py and ~/runs/7 or work/x/m.onnx", "at net.py and <path> or m.onnx"),
        ("    y = f(x)  # ours", "    y = f(x)"),
        ('%0 = a.b %x loc(fused["a)", #loc2]) // ours', "%0 = a.b %x "),
        ('y = add(a, b), metadata={op_name="ours"}, index=1', "y = add(a, b), index=1"),
        ("dense<[1.5, 2.5, 3.5, 4.5, 5.5, 6.5]> : tensor<6xf32>", "dense<...> : tensor<6xf32>"),
        *[
            (same, same)
            for same in ("Node '/layer.0/Conv_1'", "see https://x.org/a/b.py", "Node #3, 1/2 and/or #sdy.a")
        ],
    ],
)
def test_messages_lose_only_what_is_private(text, safe):
    assert redacted(text) == safe


def test_a_log_loses_the_comments_of_its_tracebacks_alone():
    log = '  File "/home/ann/b.py", line 3, in f\n    g(x)  # ours\nValueError: op # 3 // 4'
    assert redacted_log(log) == '  File "b.py", line 3, in f\n    g(x)\nValueError: op # 3 // 4'


def test_a_case_of_a_suite_may_keep_its_name():
    assert redacted("add/model.onnx in /x/y/m.onnx", keeps_relative=True) == "add/model.onnx in m.onnx"


def test_a_folder_with_a_space_in_its_name(tmp_path):
    (folder := tmp_path / "my (own) work").mkdir()
    assert redacted(f"cannot open {folder}/m.onnx: denied") == "cannot open m.onnx: denied"


def test_numbers_keep_their_scale():
    text = "torch 2.13.0: id 31337 of 50257 gives 0.123456; expected 1.234567, actual 1.334567"
    assert (
        rounded(text, {31337})
        == "torch 2.13.0: id <value> of 50257 gives 0.123…; expected about 1.2, actual off by 0.1"
    )
