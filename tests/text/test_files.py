"""Paths, bytes and test-case folders."""

import gzip
import os

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import irrun
from irrun._formats.folders import read_case
from irrun._support.limits import MAX_TEXT_BYTES
from text.pastes import LANGUAGES, MLIR, ONNX, X, Y, function


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_content_decides_and_not_the_name(language, tmp_path):
    (path := tmp_path / "model.pt2").write_text(LANGUAGES[language])
    assert irrun.load(path).format == irrun.load(str(path)).format == language


def test_an_onnx_model_as_an_object_as_bytes_and_as_a_file(tmp_path):
    model = onnx.parser.parse_model(ONNX)
    (tmp_path / "model.txt").write_bytes(model.SerializeToString())
    for source in (model, model.SerializeToString(), tmp_path / "model.txt"):
        assert irrun.run(source, X).outputs[0].tolist() == Y


def test_one_line_is_text_if_it_looks_like_ir():
    assert irrun.run(function("f").replace("\n", " "), X).outputs[0].tolist() == [2, 4, 6]
    for path in ("modle.mlir", "my module.hlo", "100% done/a (1).onnx"):
        with pytest.raises(irrun.IrrunError, match="No such file"):
            irrun.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(MLIR.encode()), "gzip data. Unpack it"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\n", "Git LFS pointer"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "no IR was found"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.load(content)


def test_text_past_the_limit_is_refused_unread(tmp_path):
    (path := tmp_path / "sparse.mlir").write_text(MLIR)
    os.truncate(path, 64 * MAX_TEXT_BYTES)
    with pytest.raises(irrun.IrrunError, match="past the limit"):
        irrun.load(path)


def test_a_folder_of_onnxs_suite(tmp_path):
    onnx.save(onnx.parser.parse_model(ONNX), tmp_path / "model.onnx")
    (data := tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(numpy_helper.from_array(X), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(np.float32(Y)), data / "output_0.pb")
    assert irrun.run(tmp_path).outputs[0].tolist() == read_case(tmp_path).expected[0].tolist() == Y
    assert irrun.run(tmp_path, 0 * X).outputs[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("value", ["3xi8=@x.bin", "@x.npy", "3xi8=@x.npy", '"3xi8=[1 2 -56]"', "3xui8=1,2,200"])
def test_a_folder_of_irees_suite_takes_signs_from_the_signature(value, tmp_path):
    (tmp_path / "model.mlir").write_text(function("f", "maximum").replace("f32", "ui8"))
    (tmp_path / "x.bin").write_bytes(bytes([1, 2, 200]))
    np.save(tmp_path / "x.npy", np.int8([1, 2, -56]))
    (tmp_path / "run_module_io_flags.txt").write_text(f"--input={value}\n--expected_output=3xi8=7\n")
    assert irrun.run(tmp_path).outputs[0].tolist() == [1, 2, 200]
    (expected,) = read_case(tmp_path).expected
    assert (expected.dtype, expected.tolist()) == (np.uint8, [7, 7, 7])


@pytest.mark.parametrize(
    "value", ["3xf32=@absent.bin", "3xf32=@model.mlir", "3xf32=1 2", "3xq7=1", "=", "99999999999999xf32=1"]
)
def test_a_bad_value_in_irees_flags(value, tmp_path):
    (tmp_path / "model.mlir").write_text(MLIR)
    (tmp_path / "run_module_io_flags.txt").write_text(f"--input={value}\n")
    with pytest.raises(irrun.IrrunError, match=r"run_module_io_flags|GiB"):
        irrun.load(tmp_path)


def test_a_folder_with_npz_files(tmp_path):
    with pytest.raises(irrun.IrrunError, match="holds no model"):
        irrun.load(tmp_path)
    (tmp_path / "model.mlir").write_text(MLIR)
    (tmp_path / "other.mlir").write_text(function("f"))
    assert irrun.load(tmp_path).inputs_generated
    np.savez(tmp_path / "inputs.npz", arg0=X)
    assert irrun.run(tmp_path).outputs[0].tolist() == Y
