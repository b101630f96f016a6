"""`save` replaces its own earlier work, and nobody else's."""

import os
import shutil
import stat
import time

import pytest

import irrun
from faults.stage import TEXT, contents
from irrun._support.files import DAY, replacing
from triage.suites import X, chain, mlir

SAVES = {
    "program": lambda text: irrun.load(text).save,
    "trace": lambda text: irrun.run(text, (X,)).save,
    "page": lambda text: irrun.debug(text, (X,)).save_html,
}


@pytest.mark.parametrize("kind", SAVES)
def test_a_file_is_replaced_only_if_it_is_an_earlier_save(tmp_path, kind):
    first, second = SAVES[kind](TEXT), SAVES[kind](mlir("abs"))
    first(path := tmp_path / "saved")
    before = path.read_bytes()
    second(path)
    assert path.read_bytes() != before

    with path.open("ab") as file:
        file.write(b"my note")
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "link").symlink_to("mine")
    (tmp_path / "dangling").symlink_to("nothing")
    SAVES["trace" if kind == "program" else "program"](TEXT)(tmp_path / "another kind")
    before = contents(tmp_path)
    for name in before:
        with pytest.raises(irrun.IrrunError, match="overwrite=True"):
            first(tmp_path / name)
    assert contents(tmp_path) == before

    first(tmp_path / "link", overwrite=True)
    assert not (tmp_path / "link").is_symlink() and (tmp_path / "mine").read_text() == "mine"


def test_an_earlier_save_is_known_after_a_restart_and_without_a_cache(tmp_path, monkeypatch):
    irrun.load(TEXT).save(tmp_path / "a")
    monkeypatch.setattr("irrun._support.overwriting._stamps", {})
    irrun.load(mlir("abs")).save(tmp_path / "a")
    monkeypatch.setenv("IRRUN_CACHE", str(tmp_path / "a" / "no folder"))
    for text in (TEXT, mlir("negate")):
        irrun.load(text).save(tmp_path / "b")
    assert [len(irrun.load(tmp_path / name).nodes) for name in "ab"] == [1, 1]


def test_onnx_leaves_the_data_of_another_model_alone(tmp_path, monkeypatch):
    import numpy as np
    import onnx

    monkeypatch.setattr("irrun._formats.onnx.writer.MAX_INLINE_BYTES", 0)
    model = chain("Neg", size=5000)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(5000, np.float32), "x"))
    del model.graph.input[:]
    (tmp_path / "m.onnx.data").write_text("another model's")
    for _ in range(4):
        irrun.load(model).save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").read_text() == "another model's" and len(contents(tmp_path)) == 3
    assert irrun.run(tmp_path / "m.onnx").outputs[0].sum() == -5000


def test_replacing_keeps_permissions_takes_long_names_and_spares_what_is_no_file(tmp_path):
    (private := tmp_path / ("é" * 120)).touch(0o600)
    with replacing(private) as file:
        file.write(b"new")
    assert (private.read_bytes(), stat.S_IMODE(private.stat().st_mode)) == (b"new", 0o600)
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path):
        with pytest.raises(irrun.IrrunError, match="Cannot write"), replacing(path):
            pass
    assert (tmp_path / "pipe").is_fifo()


def aged(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)
    return path


def test_what_a_killed_save_left_goes_in_time(culprit, tmp_path):
    for name, days in ((".irrun-0123abcd.partial", 2), (".irrun-4567abcd.partial", 0), ("mine.partial", 2)):
        (tmp_path / name).mkdir()
        aged(tmp_path / name, days)
    culprit.save(tmp_path)
    assert {path.name for path in tmp_path.glob("*.partial")} == {".irrun-4567abcd.partial", "mine.partial"}


def test_a_reproducer_goes_beside_the_users_files_and_can_be_saved_again(culprit, tmp_path, recwarn):
    (tmp_path / "bug").mkdir()
    (tmp_path / "bug" / "notes.txt").write_text("mine")
    saved = contents(culprit.save(tmp_path / "bug"))
    assert saved["notes.txt"] == b"mine" and contents(culprit.save(tmp_path / "bug")) == saved
    assert contents(culprit.save(shutil.copytree(tmp_path / "bug", tmp_path / "copy"))) == saved and not recwarn


@pytest.mark.parametrize("name", ["program.mlir", "inputs.npz"])
def test_a_file_that_the_user_has_edited_is_kept(culprit, tmp_path, name):
    saved = contents(culprit.save(tmp_path))
    (tmp_path / name).write_text("edited")
    with pytest.warns(UserWarning, match=f"Kept {name}"):
        assert contents(culprit.save(tmp_path)) == {**saved, name: b"edited"}
    assert contents(culprit.save(tmp_path, overwrite=True)) == saved


def test_an_edited_script_or_a_link_is_refused(culprit, tmp_path):
    with (culprit.save(tmp_path / "edited") / "repro.py").open("a") as file:
        file.write("print('mine')")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "inputs.npz").symlink_to(tmp_path / "not mounted")
    before = contents(tmp_path)
    for name in ("edited", "linked"):
        with pytest.raises(irrun.IrrunError, match="already holds"):
            culprit.save(tmp_path / name)
    assert contents(tmp_path) == before


def test_overwriting_another_reproducer_leaves_nothing_of_it(culprit, tmp_path):
    ours = contents(culprit.save(tmp_path))
    (tmp_path / "repro.py").write_text("# A reproducer made by irrun.\n# Of another failure.")
    for name in ("program.onnx", "expected.npz", "notes.txt"):
        (tmp_path / name).write_text("theirs")
    assert contents(culprit.save(tmp_path, overwrite=True)) == {**ours, "notes.txt": b"theirs"}
