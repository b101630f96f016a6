"""Arguments for compilers' IRs, given or generated."""

import ml_dtypes
import numpy as np
import pytest

import irrun
from text.pastes import MLIR, X, Y

TUPLE = """HloModule m
ENTRY e {
  p = (f32[2], (s32[], token[])) parameter(0)
  a = f32[2] get-tuple-element(p), index=0
  q = f32[2] parameter(1)
  ROOT r = f32[2] subtract(a, q)
}
"""


def identity(kind):
    return f"func.func @main(%x: tensor<{kind}>) -> tensor<{kind}> {{\n  return %x : tensor<{kind}>\n}}\n"


@pytest.mark.parametrize("args", [X, (X,), [X], [1, 2, 3], ([1.0, 2.0, 3.0],), {"arg0": X}, {"%arg0": [1, 2, 3]}])
def test_ways_to_write_one_argument(args):
    assert irrun.run(MLIR, args).outputs[0].tolist() == Y


def test_a_torch_tensor():
    torch = pytest.importorskip("torch")
    assert irrun.run(identity("2xbf16"), torch.tensor([1.5, 2], dtype=torch.bfloat16)).outputs[0].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("f32", 0.1, np.float32(0.1)),
        ("1x2xi4", [[-8, 7]], np.array([[-8, 7]], ml_dtypes.int4)),
        ("2xi32", [1.0, 2.0], np.int32([1, 2])),
        ("2xi1", [1, 0], np.array([True, False])),
        ("2xui64", [1, 2**64 - 1], np.array([1, 2**64 - 1], np.uint64)),
        ("2xi8", np.uint8([1, 255]), np.int8([1, -1])),
        ("0x2xf16", ([],), np.zeros((0, 2), np.float16)),
        ("1xcomplex<f32>", [1 + 2j], np.complex64([1 + 2j])),
        ("*xf32", ([[1], [2]],), np.float32([[1], [2]])),
    ],
)
def test_numbers_take_the_declared_type(kind, given, expected):
    np.testing.assert_array_equal(irrun.run(identity(kind), given).outputs[0], expected, strict=True)


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        ("2xi32", [1.5, 2], "cannot hold 1.5"),
        ("2xi8", [1, 300], "cannot hold 300"),
        ("2xui8", [1, -1], "cannot hold -1"),
        ("2xi4", [1, 8], "cannot hold 8"),
        ("2xi1", [1, 2], "cannot hold 2"),
        ("2xi64", [1, 2**70], "not an array of int64"),
        ("2xf16", [1, 1e9], "cannot hold 1000000000"),
        ("2xf32", np.float64([1, 2]), r"must be f32\[2\], but was given f64\[2\]"),
        ("2xui8", np.int8([1, -1]), r"given i8\[2\]"),
        ("*xf32", np.int8([1]), r"given i8\[1\]"),
        ("2xf32", ["a", "b"], "must be f32"),
        ("2xf32", [1, None], "other than numbers"),
        ("2xf32", [1j, 2], "must be f32"),
        ("2x2xf32", [[1, 2], [3]], "not an array"),
        ("2xf32", {"y": 1}, "none named y"),
    ],
)
def test_nothing_is_lost_silently(kind, given, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.load(identity(kind), given)


@pytest.mark.parametrize(("kind", "dtype"), [("f8E4M3FN", ml_dtypes.float8_e4m3fn), ("bf16", ml_dtypes.bfloat16)])
def test_raw_bytes_in_an_npz_take_the_declared_type(kind, dtype, tmp_path):
    np.savez(tmp_path / "x.npz", np.array([0.5, -2], dtype))
    assert irrun.run(identity(f"2x{kind}"), tmp_path / "x.npz").outputs[0].tolist() == [0.5, -2]


@pytest.mark.parametrize(
    "args",
    [
        (([5, 7], (1, None)), [1, 2]),
        ([5, 7], 1, [1, 2]),
        (np.float32([5, 7]), np.int32(1), None, np.float32([1, 2])),
        {"q": [1, 2], "%p": ([5, 7], (1, None))},
    ],
)
def test_a_tuple_may_be_nested_or_flat(args):
    assert irrun.run(TUPLE, args).outputs[0].tolist() == [4, 5]


def test_an_item_of_a_tuple_is_checked():
    with pytest.raises(irrun.IrrunError, match=r"p.*must be f32\[2\]"):
        irrun.load(TUPLE, (np.float32([5]), 1, [1, 2]))


def test_strings_sequences_and_optionals():
    text = """<ir_version: 8, opset_import: ["" : 18]>
    f (string[2] s, seq(float[N]) q, optional(float[1]) o) => (string[2] t, float[M] c, bool h) {
      t = Identity(s)  c = ConcatFromSequence<axis = 0>(q)  h = OptionalHasElement(o)
    }"""
    outputs = irrun.run(text, (np.array(["a", "bc"]), [[1], np.float32([2, 3])])).outputs
    assert [each.tolist() for each in outputs] == [["a", "bc"], [1, 2, 3], False]
    assert irrun.run(text, (["a", "b"], [[1]], [2])).outputs[2]


@pytest.mark.parametrize(
    "element", ["i1", "i2", "ui2", "i4", "ui64", "f4E2M1FN", "f8E8M0FNU", "f8E5M2", "complex<f64>"]
)
def test_generated_inputs_of_every_kind_repeat(element):
    first, second = (irrun.run(identity(f"?x40x{element}")).outputs[0] for _ in range(2))
    assert first.shape == (2, 40)
    assert first.tobytes() == second.tobytes()
    assert len(set(first.astype(complex).flat)) > 1


def test_generated_tuples():
    assert irrun.run(TUPLE).outputs[0].shape == (2,)


def test_inputs_too_large_for_memory_load_but_are_not_generated():
    program = irrun.load(identity("1000000x1000000x?xf32"))
    with pytest.raises(irrun.IrrunError, match="GiB"):
        irrun.run(program)
