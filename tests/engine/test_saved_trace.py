"""`trace.save` and `load_trace`."""

import json
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import irrun
from engine.test_store import LOOP, same
from irrun._cli.main import main
from irrun._engine import trace_file

KINDS = """
func.func @main(%x: tensor<2x600xf32>) -> (tuple<tensor<2x600xbf16>, tensor<2x600xi4>>, tensor<0xf32>) {
  %b = stablehlo.convert %x : (tensor<2x600xf32>) -> tensor<2x600xbf16>
  %f = stablehlo.convert %x : (tensor<2x600xf32>) -> tensor<2x600xf8E4M3FN>
  %i = stablehlo.iota dim = 0 : tensor<2x600xi4>
  %c = stablehlo.complex %x, %x : tensor<2x600xcomplex<f32>>
  %e = stablehlo.constant dense<> : tensor<0xf32>
  %token = stablehlo.after_all : !stablehlo.token
  %t = stablehlo.tuple %b, %i : tuple<tensor<2x600xbf16>, tensor<2x600xi4>>
  check.expect_eq_const %x, dense<7.0> : tensor<2x600xf32>
  return %t, %e : tuple<tensor<2x600xbf16>, tensor<2x600xi4>>, tensor<0xf32>
}"""
SEQUENCES = """<ir_version: 10, opset_import: ["" : 20]>
g (float[2,600] x) => (seq(float[1,600]) parts, string[2] text) <string[2] words = {"", "é<b>"}> {
  parts = SplitToSequence(x)
  text = Identity(words)
}"""

MANIFEST = """{"format": "irrun-trace", "version": 1, "inputs_generated": true, "missing": ["w"], "later": 0,
"values": {
  "x": {"tensor": {"dtype": "bfloat16", "shape": [3], "storage": 0, "strides": [2], "offset": 0}},
  "y": {"tensor": {"dtype": "bfloat16", "shape": [2], "storage": 0, "strides": [-2], "offset": 4}},
  "rest": {"tuple": [null, 3, "s", {"float": "-inf"}, {"complex": "1j"}, {"bytes": "ff"}, {"dict": [[1, true]]},
    {"element": {"dtype": "uint8", "shape": [], "storage": 0, "strides": [], "offset": 1}},
    {"list": [{"objects": {"shape": [1], "items": ["a"]}}, {"texts": {"shape": [], "items": ["b"]}}]}]}},
"outputs": [{"tensor": {"dtype": "int4", "shape": [0, 2]}}],
"steps": [{"name": "y", "op": "a.flip", "origin": {"module": "m", "file": "f.py", "line": 4, "code": "c"},
  "how": "kernel", "seconds": 0.5,
  "outputs": [{"tensor": {"dtype": "bfloat16", "shape": [2], "storage": 0, "strides": [-2], "offset": 4}}],
  "inner": [{"name": "z", "op": "a.b", "origin": {}, "how": "delegated", "seconds": 0, "outputs": [], "inner": []}]}],
"checks": [{"name": "k", "op": "check.eq", "origin": {}, "passed": false, "message": "no", "actual": 1, "expected": 2}]
}"""


def by_hand(path, manifest=MANIFEST, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        archive.writestr("storage/0", bytes.fromhex("803f 0040 80c0"))  # 1, 2 and -4.
        archive.writestr("manifest.json", manifest)
    return path


def test_version_1_as_it_is_documented(tmp_path):
    first = irrun.load_trace(by_hand(tmp_path / "t"))
    first.save(tmp_path / "t", overwrite=True)
    for trace in (first, irrun.load_trace(tmp_path / "t")):
        assert (trace["x"].tolist(), trace["y"].tolist(), trace["y"].dtype.name) == ([1, 2, -4], [-4, 2], "bfloat16")
        assert np.shares_memory(trace["x"], trace["y"])
        *plain, (objects, text) = trace["rest"]
        assert plain == [None, 3, "s", -np.inf, 1j, b"\xff", {1: True}, 0x3F]
        assert (objects.dtype, objects.tolist(), text.dtype.kind, text.item()) == (object, ["a"], "U", "b")
        assert (trace.inputs_generated, trace.missing, trace.outputs[0].shape) == (True, ["w"], (0, 2))
        assert [(c.node.name, c.passed, c.message, c.actual, c.expected) for c in trace.checks] == [
            ("k", False, "no", 1, 2)
        ]
        (row,) = trace.to_frame().itertuples()
        assert (row.op, row.delegated, row.mean, row.seconds, row.source) == ("a.flip", True, -1, 0.5, "f.py:4: c")
    with zipfile.ZipFile(tmp_path / "t") as archive:
        own_storage = MANIFEST.replace('0, "strides": [], "offset": 1', '1, "strides": [], "offset": 0')
        assert {**json.loads(archive.read("manifest.json")), "later": 0} == json.loads(own_storage)


@pytest.mark.parametrize("memory", [0, None])
@pytest.mark.parametrize("source", [KINDS, SEQUENCES, LOOP], ids=["kinds", "sequences", "loop"])
def test_round_trip(source, memory, tmp_path):
    trace = irrun.run(source, memory=memory)
    trace.save(tmp_path / "t")
    opened = irrun.load_trace(tmp_path / "t")
    same(opened, trace)
    np.testing.assert_equal(opened.outputs, trace.outputs)
    assert repr(opened) == repr(trace) and opened.to_frame().equals(trace.to_frame())
    assert [repr(opened[name]) for name in trace] == [repr(trace[name]) for name in trace]
    for ours, theirs in zip(opened.checks, trace.checks, strict=True):
        assert repr(ours) == repr(theirs) and np.array_equal(ours.actual, theirs.actual)


@pytest.mark.slow
def test_a_pytorch_trace_holds_each_storage_once_and_opens_without_torch(tmp_path):
    import torch

    from planted import Lambda

    trace = irrun.run(Lambda(lambda x: (x + 1).t()[1:]), (torch.ones(300, 300),), memory=0)
    trace.save(tmp_path / "t")
    assert (tmp_path / "t").stat().st_size < 2.1 * 300 * 300 * 4
    code = "import irrun, sys; print(irrun.load_trace(sys.argv[1]).outputs[0].sum(), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "t"]).split() == [b"179400.0", b"False"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 3', "version 3.*Upgrade"),
        ("irrun-trace", "other", "not a saved trace"),
        ('"offset": 4', '"offset": 6', "outside the storage"),
        ('"offset": 4', '"offset": 0', "outside the storage"),
        ('"offset": 0', '"offset": -2', "negative"),
        ('"shape": [3]', '"shape": [4]', "outside the storage"),
        ('"storage": 0', '"storage": "../t"', "a str stands where"),
        ('"storage": 0', '"storage": 1', "storage/1"),
        ("bfloat16", "object", "no dtype of numbers"),
        ('"tuple"', '"pickle"', "no kind of value"),
        ("null", "[" * 100_000, "damaged"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_manifest_is_refused(old, new, words, tmp_path):
    with pytest.raises(irrun.IrrunError, match=words):
        irrun.load_trace(by_hand(tmp_path / "t", MANIFEST.replace(old, new)))


def test_what_would_unpack_into_any_size_is_refused(tmp_path):
    with pytest.raises(irrun.IrrunError, match="compressed"):
        irrun.load_trace(by_hand(tmp_path / "t", compression=zipfile.ZIP_DEFLATED))
    vast = MANIFEST.replace('[3], "storage": 0, "strides": [2]', f'[{10**15}], "storage": 0, "strides": [0]')
    trace = irrun.load_trace(by_hand(tmp_path / "t", vast))
    with pytest.raises(irrun.IrrunError, match="memory"):
        trace["x"]


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", np.ones(2))
    for path, words in (("a.npz", "not a saved trace"), ("", "not a file"), ("absent", "No such file")):
        with pytest.raises(irrun.IrrunError, match=words):
            irrun.load_trace(tmp_path / path)


def test_damage_is_an_error_and_never_a_wrong_value(tmp_path):
    good, rng = by_hand(tmp_path / "t").read_bytes(), random.Random(0)
    for size in rng.sample(range(len(good)), 30):
        (tmp_path / "t").write_bytes(good[:size])
        with pytest.raises(irrun.IrrunError, match="cut short"):
            irrun.load_trace(tmp_path / "t")
    for place in (*range(100), *range(len(good) - 150, len(good))):
        (tmp_path / "t").write_bytes(good[:place] + bytes([good[place] ^ 1 << rng.randrange(8)]) + good[place + 1 :])
        try:
            assert irrun.load_trace(tmp_path / "t")["x"].tolist() == [1, 2, -4]
        except irrun.IrrunError as error:
            assert str(tmp_path) in str(error)


def test_tensors_are_read_only_when_asked_for(tmp_path):
    trace = irrun.run(LOOP)
    trace.save(path := tmp_path / "t")
    data = trace["%a"].tobytes()
    path.write_bytes(path.read_bytes().replace(data, data[::-1]))
    opened = irrun.load_trace(path)
    assert np.array_equal(opened["%u"], trace["%u"])
    with pytest.raises(irrun.IrrunError, match="damaged"):
        opened["%a"]


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "t").write_text("old")
    monkeypatch.setattr(trace_file._Writer, "step", full)
    with pytest.raises(irrun.IrrunError, match="No space left"):
        irrun.run(LOOP).save(tmp_path / "t", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_command_line_saves_one(tmp_path):
    (tmp_path / "a.mlir").write_text(LOOP)
    assert main(["run", str(tmp_path / "a.mlir"), "--memory", "1kB", "--save", str(tmp_path / "t")]) == 0
    same(irrun.load_trace(tmp_path / "t"), irrun.run(tmp_path / "a.mlir"))
