"""Inputs in the files of other tools, and in IREE's forms, for IR and for PyTorch."""

import base64
import io
import json
import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from onnx import numpy_helper

import irrun
from irrun._cli.main import main
from irrun._formats.inputs import normalize_args
from planted import to_torch

X, Y = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[8, 0, -1], [0.5, 2, 64]])
MLIR = """func.func @main(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = stablehlo.subtract %x, %y : tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}"""
OPSET = '<ir_version: 10, opset_import: ["": 18]>'
ONNX = OPSET + "g (float[2,3] x, float[2,3] y) => (float[2,3] z) { z = Sub(x, y) }"


class Subtract(torch.nn.Module):
    def forward(self, x, y):
        return x - y


class Touch:
    def __reduce__(self):
        return os.mkdir, ("touched",)


def identity(kind):
    return f"func.func @main(%x: tensor<{kind}>) -> tensor<{kind}> {{ return %x : tensor<{kind}> }}"


def polygraphy(**values):
    """One iteration, as Polygraphy encodes it."""
    encoded = {}
    for name, value in values.items():
        is_torch, file = isinstance(value, torch.Tensor | Touch), io.BytesIO()
        torch.save(value, file) if is_torch else np.save(file, value)
        key, kind = ("tensor", "Tensor") if is_torch else ("array", "ndarray")
        encoded[name] = {key: base64.b64encode(file.getvalue()).decode(), "polygraphy_class": kind}
    return encoded


def write_files(x, y):
    tx, ty = to_torch([x, y])
    for name, array, tensor in (("x", x, tx), ("y", y, ty)):
        np.save(f"{name}.npy", array)
        np.savez(f"{name}.npz", **{name: array})
        torch.save(tensor, f"{name}.pt")
        array.tofile(f"{name}.bin")
        onnx.save_tensor(numpy_helper.from_array(array, name), f"{name}.pb")
        onnx.save_tensor(numpy_helper.from_array(array, f"other_{name}"), f"other_{name}.pb")
        safetensors.torch.save_file({"tensor": tensor}, f"{name}.safetensors")
    os.makedirs("test_data_set_0", exist_ok=True)
    for index, array in enumerate((x, y)):
        onnx.save_tensor(numpy_helper.from_array(array), f"test_data_set_0/input_{index}.pb")
    Path("both.npy").write_bytes(Path("x.npy").read_bytes() + Path("y.npy").read_bytes())
    Path("both.bin").write_bytes(x.tobytes() + y.tobytes())
    torch.save((tx, ty), "tuple.pt")
    torch.save({"y": ty, "x": tx}, "dict.pth")
    safetensors.torch.save_file({"y": ty, "x": tx}, "named.safetensors")
    safetensors.torch.save_file({"input_1": ty, "input_0": tx}, "numbered.safetensors")
    safetensors.torch.save_file({"a": ty, "b": tx}, "foreign.safetensors")
    Path("inputs.json").write_text(json.dumps([polygraphy(y=y, x=tx)]))
    Path("two.json").write_text(json.dumps([polygraphy(x=y, y=x), polygraphy(x=x, y=y)]))
    os.makedirs("iterations", exist_ok=True)
    Path("iterations/0000000000.json").write_text(json.dumps(polygraphy(x=x, y=y)))
    Path("flags.txt").write_text(
        "# --input=1\n--function=main\n--input=@x.npy\n--input=@y.npy\n--expected_output=@no\n"
    )


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(X, Y)
    Path("model.mlir").write_text(MLIR)


@pytest.fixture(scope="module")
def exported():
    return irrun.load(Subtract(), (X, X))


FILES = [
    ["x.npy", "y.npy"],
    ["both.npy"],
    ["y.npz", "x.npz"],
    ["y=y.npy", "x=x.pt"],
    ["y.pb", "x.pb"],
    ["other_x.pb", "other_y.pb"],
    ["test_data_set_0"],
    ["x.pt", "y.pb"],
    ["tuple.pt"],
    ["tuple.pt:0", "dict.pth:y"],
    ["dict.pth"],
    ["x.safetensors", "y.safetensors"],
    ["named.safetensors"],
    ["numbered.safetensors"],
    ["foreign.safetensors:b", "foreign.safetensors:a"],
    ["inputs.json"],
    ["two.json:1"],
    ["iterations"],
    ["iterations:0"],
    ["flags.txt"],
    ["--flagfile=flags.txt"],
    ["@both.npy", "+both.npy"],
    ["*both.npy"],
]
VALUES = [
    ["2x3xf32=1 2 3 4 5 6", "2x3xf32=[[8,0,-1],[.5,0x1p1,6.4e+1]]"],
    ['--input="2x3xf32=[1 2 3][4 5 6]"', "--input=2x3xf32=@y.bin"],
    ["2x3xf32=@both.bin", "2x3xf32=+both.bin"],
    ["y=2x3xf32=@y.npy", "x=@x.npy"],
]


def as_args(words):
    return words[0] if len(words) == 1 else words


@pytest.mark.parametrize("words", FILES + VALUES, ids=" ".join)
def test_every_form_for_every_source(words, exported):
    for source in (MLIR, ONNX, exported):
        assert irrun.run(source, as_args(words)).outputs[0].tolist() == (X - Y).tolist()


@pytest.mark.parametrize("words", FILES + VALUES, ids=" ".join)
def test_every_form_on_the_command_line(words, capsys):
    options = [word.replace('"', "") if word.startswith("--") else f"--inputs={word}" for word in words]
    assert main(["run", "model.mlir", "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"][0]["values"] == (X - Y).tolist()


@pytest.mark.parametrize("words", FILES, ids=" ".join)
def test_bfloat16(words):
    write_files(X.astype(ml_dtypes.bfloat16), Y.astype(ml_dtypes.bfloat16))
    assert irrun.run(MLIR.replace("f32", "bf16"), as_args(words)).outputs[0].tolist() == (X - Y).tolist()
    for_torch = normalize_args(as_args(words))
    assert {each.dtype.name for each in (for_torch.values() if isinstance(for_torch, dict) else for_torch)} == {
        "bfloat16"
    }


@pytest.mark.parametrize(
    "args",
    [(Path("x.npy"), Y), {"y": "y.pt", "x": X}, ["y.pb", "x.pb"], "inputs.json", Path("dict.pth"), VALUES[0]],
    ids=range(6),
)
def test_a_module(args):
    assert irrun.run(Subtract(), args).outputs[0].tolist() == (X - Y).tolist()


@pytest.mark.parametrize("args", [["x.safetensors", "y.npy"], ["other_x.pb", "other_y.pb"], "numbered.safetensors"])
def test_names_that_a_function_lacks_give_way_to_the_order(args):
    jax = pytest.importorskip("jax")
    write_files(X.astype(ml_dtypes.bfloat16), Y.astype(ml_dtypes.bfloat16))
    for source in (Subtract(), jax.jit(lambda x, y: x - y)):
        assert irrun.run(source, args).outputs[0].tolist() == (X - Y).tolist()


@pytest.mark.parametrize("args", [["y.pb", "x.pb"], "numbered.safetensors", "inputs.json", "flags.txt"])
def test_a_file_against_its_module_and_against_another(args):
    assert irrun.compare(ONNX, args, reference=Subtract()).ok
    found = irrun.diff(ONNX, MLIR, args)
    assert found.ok and not found.inputs_generated


def test_other_strings_stay_arguments():
    class Reduce(torch.nn.Module):
        def forward(self, x, how, name):
            return x.sum() if (how, name) == ("f32", "x.npy") else x

    assert irrun.run(Reduce(), ("x.npy", "f32"), kwargs={"name": "x.npy"}).outputs[0] == X.sum()


def test_a_pt_file_keeps_nesting_strides_and_shared_storage():
    base = torch.arange(6.0)
    torch.save(([base[::2], {"k": base[1:]}], 3, None), "nested.pt")
    (first, inner), number, nothing = normalize_args("nested.pt")
    assert first.strides == (8,) and np.shares_memory(first, inner["k"]) and (number, nothing) == (3, None)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "uint64", "float16", "complex64", "float8_e4m3fn", "float8_e5m2"]
)
def test_the_dtypes_of_safetensors(dtype):
    safetensors.torch.save_file({"x": torch.tensor([1, 0]).to(getattr(torch, dtype))}, "typed.safetensors")
    array = normalize_args("typed.safetensors")["x"]
    assert (array.dtype.name, array.tolist()) == (dtype, [1, 0])


@pytest.mark.parametrize("name", ["", "s", "other"])
@pytest.mark.parametrize("count", [0, 1, 2])
def test_an_onnx_sequence(name, count):
    proto = numpy_helper.from_list([X] * count, name, onnx.SequenceProto.TENSOR)
    Path("s.pb").write_bytes(proto.SerializeToString())
    model = OPSET + "g (seq(float[2,3]) s) => (int64 n) { n = SequenceLength(s) }"
    assert irrun.run(model, "s.pb").outputs[0] == count
    with pytest.raises(irrun.IrrunError, match="given an ONNX sequence"):
        irrun.load(identity("2x3xf32"), "s.pb")


@pytest.mark.parametrize(
    ("kind", "value"), [("float[2,3]", X), ("float[2,3]", None), ("seq(float[2,3])", [X]), ("seq(float[2,3])", None)]
)
def test_an_onnx_optional(kind, value):
    Path("o.pb").write_bytes(numpy_helper.from_optional(value, "o").SerializeToString())
    model = OPSET + f"g (optional({kind}) o) => (optional({kind}) p) {{ p = Identity(o) }}"
    assert np.array_equal(irrun.run(model, "o.pb").outputs[0], value)


@pytest.mark.parametrize(
    ("kind", "word", "expected"),
    [
        ("3xf32", "3xf32=2.5", [2.5] * 3),
        ("3xf32", "3xf32=", [0] * 3),
        ("3xf32", "&3xf32", [0] * 3),
        ("f32", "f32=+1.5", 1.5),
        ("f32", "-3.5", -3.5),
        ("i64", "7", 7),
        ("2xf16", "2xf16=+inf 1e6", [np.inf] * 2),
        ("2xbf16", "2xbf16=1.01 1.999", [1.0078125, 2]),
        ("4xi8", "4xi8=200 -1 0x10 010", [-56, -1, 16, 8]),
        ("2xui8", "2xi8=200 -1", [200, 255]),
        ("2xui64", "2xui64=1 18446744073709551615", [1, 2**64 - 1]),
        ("1xi64", "1xi64=9007199254740993", [2**53 + 1]),
        ("2xi1", "2xi1=01 00", [True, False]),
        ("0x3xf32", "0x3xf32=", []),
        ("1xf8E4M3FN", "1xf8E4M3FN=1.5", [1.5]),
    ],
)
def test_irees_values_mean_what_they_do_to_iree(kind, word, expected):
    assert irrun.run(identity(kind), word).outputs[0].tolist() == expected


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    hnp.arrays(st.sampled_from(["f2", "f4", "f8", "i1", "i8", "u2", "u8"]), hnp.array_shapes(min_dims=0, min_side=0))
)
def test_any_array_can_be_spelled_out(array):
    element = {"f": "f", "i": "i", "u": "ui"}[array.dtype.kind] + str(array.itemsize * 8)
    (read,) = normalize_args("x".join([*map(str, array.shape), f"{element}={array.tolist()}"]))
    np.testing.assert_array_equal(read, array, strict=True)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["x.npy", "absent.npy"], "absent.npy: No such file"),
        (["x.npy", "@absent.npy"], "absent.npy: No such file"),
        (["x.npy"], "missing: %y"),
        (["both.npy", "x.npy"], "was given 3"),
        (["x=x.npy", "y.npy"], "x=x.npy gives inputs by name, and y.npy in order"),
        (["named.safetensors", "x=x.npy"], "x is given twice"),
        (["x=x.npy", "%x=x.npy", "y=y.npy"], "x is given twice"),
        ("foreign.safetensors", "none named a, b"),
        ("foreign.safetensors:c", "holds 'a', 'b', and no 'c'"),
        ("two.json", r"2 iterations.*two\.json:0"),
        ("x.bin", "as in 2x3xf32=@x.bin"),
        (".", "a folder with no input_0.pb"),
        (["x.npy", "2x3xf64=1"], r"%y must be f32\[2, ?3\], but was given f64"),
        ("2x3xf32=1 2", "2 numbers, and its shape takes 6"),
        ("2x3xf32=1;2", "'1;2' is not a number"),
        ("2x3xi8=1.5", "'1.5' is not an integer"),
        ("2x3xi8=256", "cannot hold 256"),
        ("2x3xui8=-1", "cannot hold -1"),
        ("2x3xq7=1", "unknown element type q7"),
        ("2x3xf32=@both.bin", "has 48 bytes, not 24"),
        ("2x4xf32=@x.bin", "has 24 bytes, not 32"),
        ("2x3xi32=@x.npy", "the file holds a f32"),
        ("3x2xf32=@x.npy", "the file holds a f32"),
        (["@x.npy", "+x.npy"], "no more arrays"),
    ],
)
def test_a_mismatch_is_named(args, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.load(MLIR, args)


@pytest.mark.parametrize("name", ["x.npy", "x.pb", "x.pt", "x.safetensors", "inputs.json"])
def test_a_file_that_is_cut_short_or_of_another_kind(name):
    whole = Path(name).read_bytes()
    for content in [whole[:size] for size in range(0, len(whole), 1 + len(whole) // 40)] + [MLIR.encode()]:
        Path(name).write_bytes(content)
        with pytest.raises(irrun.IrrunError, match=rf"{name}|ONNX sequence"):
            irrun.load(identity("2x3xf32"), name)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("bad.pt", lambda path: torch.save([torch.ones(1), Touch()], path)),
        ("bad.pth", lambda path: torch.save(Touch(), path, _use_new_zipfile_serialization=False)),
        ("module.pt", lambda path: torch.save(torch.nn.ReLU(), path)),
        ("names.pt", lambda path: torch.save(("x.npy", "y.npy"), path)),
        ("bad.npy", lambda path: np.save(path, np.array([Touch()]))),
        ("bad.json", lambda path: path.write_text(json.dumps([polygraphy(x=Touch())]))),
        ("bad.json", lambda path: path.write_text(json.dumps([polygraphy(x=np.array([Touch()]))]))),
    ],
)
def test_no_file_runs_code(name, write):
    write(Path(name))
    with pytest.raises(irrun.IrrunError, match=name):
        irrun.load(MLIR, name)
    assert not os.path.exists("touched")


def test_a_file_of_flags_reads_only_its_own_folder():
    Path("iterations/flags.txt").write_text("\n--input=@../x.npy\n")
    with pytest.raises(irrun.IrrunError, match=r"flags\.txt:2: Refusing"):
        irrun.load(MLIR, "iterations/flags.txt")


@pytest.mark.parametrize("word", ["y.npy", "@y.npy", "y.npy:0", "2x3xf32=@y.npy"])
def test_no_input_is_written_over(word, capsys):
    assert main(["run", "model.mlir", "-i", "x.npy", "-i", word, "-o", "y.npy"]) == 2
    assert "this command reads it" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options", [["--option", "timeout=1", "--option", "timeout=2"], ["--option", "timeout=1", "--timeout", "2"]]
)
def test_a_backends_option_is_not_dropped(options, capsys):
    assert main(["check", "model.mlir", "-b", "xla", *options]) == 2
    assert "timeout" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        ["-b", "xla", "-b", "iree"],
        ["--rtol", "1", "--rtol=2"],
        ["--entry", "0", "--entry", "main"],
        ["--tolerance", "%0=1", "--tolerance", "%0=2"],
    ],
)
def test_nor_is_any_other(options, capsys):
    assert main(["compare", "model.mlir", *options]) == 2
    assert re.search("takes one value|given twice", capsys.readouterr().err)
