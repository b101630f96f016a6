"""A folder's files name other files, or are links or pipes. And text or bytecode that is cut short or corrupted."""

import io
import os
import random
import warnings

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import irrun
from irrun._formats.folders import data_files, read_case
from irrun._formats.source import is_truncated
from safety.test_external_data import external
from text.pastes import LANGUAGES, MLIR, ONNX, X, Y, function

FLAGS = "run_module_io_flags.txt"


def plain(folder):
    (folder / "model.mlir").write_text(MLIR)
    np.savez(folder / "inputs.npz", X)
    np.savez(folder / "expected.npz", np.float32(Y))


def irees(folder):
    (folder / "model.mlir").write_text(MLIR)
    (folder / FLAGS).write_text("--input=3xf32=@x.bin\n--expected_output=@y.npy\n")
    (folder / "x.bin").write_bytes(X.tobytes())
    np.save(folder / "y.npy", np.float32(Y))


def onnxs(folder):
    onnx.save(onnx.parser.parse_model(ONNX), folder / "model.onnx")
    (data := folder / "test_data_set_0").mkdir()
    onnx.save_tensor(numpy_helper.from_array(X), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(np.float32(Y)), data / "output_0.pb")


@pytest.fixture
def case(tmp_path):
    (folder := tmp_path / "case").mkdir()
    return folder


@pytest.mark.parametrize("layout", [plain, irees, onnxs])
def test_any_file_as_a_link_out_or_as_a_pipe(layout, case, tmp_path):
    layout(case)
    for path in list(case.rglob("*")):
        moved = path.rename(tmp_path / "outside")
        for make, message in (lambda: path.symlink_to(moved), "outside the model's"), (lambda: os.mkfifo(path), ""):  # noqa: B023
            if message or moved.is_file():
                make()
                for read in (irrun.load, data_files):
                    with pytest.raises(irrun.IrrunError, match=f"{path.name}.*{message or 'not a regular file'}"):
                        read(case)
                path.unlink()
        path.symlink_to(moved.rename(case / f"_{path.name}_"))  # A link that stays inside is followed.
        assert irrun.run(case).outputs[0].tolist() == read_case(case).expected[0].tolist() == Y
        path.unlink()
        (case / f"_{path.name}_").rename(path)


@pytest.mark.parametrize("value", ["3xf32=@../x.bin", "3xf32=@{}/x.bin", "@../y.npy", "3xf32=@{}/y.npy"])
def test_irees_flags_name_nothing_outside(value, case, tmp_path):
    irees(case)
    irees(tmp_path)
    (case / FLAGS).write_text(f"--input={value.format(tmp_path)}")
    for read in (irrun.load, data_files):
        with pytest.raises(irrun.IrrunError, match="outside the model's folder"):
            read(case)


@pytest.mark.parametrize("in_sequence", [False, True])
def test_an_onnx_input_names_nothing_outside(in_sequence, case):
    kind = "seq(float[3])" if in_sequence else "float[3]"
    (case / "model.onnxtxt").write_text(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}")
    (data := case / "test_data_set_0").mkdir()

    def run(location):
        (data / location).write_bytes(X.tobytes())
        tensor = external(location)
        value = onnx.SequenceProto(elem_type=1, tensor_values=[tensor]) if in_sequence else tensor
        (data / "input_0.pb").write_bytes(value.SerializeToString())
        return irrun.run(case).outputs[0]

    assert np.ravel(run("x")).tolist() == X.tolist()
    with pytest.raises(irrun.IrrunError, match=r"input_0\.pb.*outside"):
        run("../../x")


@pytest.mark.parametrize("layout", [plain, irees, onnxs])
def test_a_data_file_that_is_cut_short_is_named(layout, case):
    layout(case)
    rng = random.Random(0)
    for path in data_files(case):
        whole = path.read_bytes()
        for size in rng.sample(range(len(whole)), 8) if path.name != FLAGS else ():
            path.write_bytes(whole[:size])
            with pytest.raises(irrun.IrrunError, match=path.name):
                irrun.load(case)
        path.write_bytes(whole)


@pytest.mark.parametrize("text", [*LANGUAGES.values(), function("main")], ids=[*LANGUAGES, "bare"])
def test_text_cut_anywhere_is_refused_warned_of_or_the_same_program(text):
    expected, truncated = irrun.run(text, X).outputs[0].tolist(), 0
    for size in range(len(text)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                program = irrun.load(text[:size].encode())
            except irrun.IrrunError:
                continue
        assert caught or (not is_truncated(program) and irrun.run(program, X).outputs[0].tolist() == expected)
        truncated += is_truncated(program)
    assert truncated or text == ONNX


def test_xlas_text_cut_between_two_computations():
    with pytest.warns(UserWarning, match="no ENTRY"):
        assert is_truncated(irrun.load(LANGUAGES["hlo"].partition("ENTRY")[0]))


@pytest.mark.full
def test_damaged_bytecode_is_a_program_or_an_error_that_names_the_file(tmp_path):
    from jax.interpreters import mlir

    with mlir.make_ir_context():
        mlir.ir.Module.parse(MLIR).operation.write_bytecode(file := io.BytesIO())
    whole, rng, path = file.getvalue(), random.Random(0), tmp_path / "model.mlirbc"
    for _ in range(4):
        path.write_bytes(whole[: (at := rng.randrange(4, len(whole)))])
        with pytest.raises(irrun.IrrunError, match=r"model\.mlirbc is damaged"):
            irrun.load(path)
        path.write_bytes(whole[:at] + rng.randbytes(1) + whole[at + 1 :])
        try:
            assert irrun.load(path).to_text()
        except irrun.IrrunError as error:
            assert path.name in str(error)


def test_a_folder_of_dumps(case, tmp_path):
    (tmp_path / "outside").write_text(LANGUAGES["hlo"])
    (dump := case / "module_0000.jit_f.before_optimizations.txt").symlink_to(tmp_path / "outside")
    with pytest.raises(irrun.IrrunError, match="outside the model's folder"):
        irrun.find_pass(case)
    dump.unlink()
    os.mkfifo(dump)
    with pytest.raises(irrun.IrrunError, match="not a regular file"):
        irrun.find_pass(case)
