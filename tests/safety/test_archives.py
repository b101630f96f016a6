"""`.npz` files and saved traces that are crafted, cut short or corrupted. `formats/test_pt2.py` has `.pt2` files."""

import io
import json
import os
import random
import zipfile

import ml_dtypes
import numpy as np
import pytest

import irrun
from irrun._formats.npz import read_npz, write_npz
from text.pastes import MLIR, X


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def zipped(path, *members, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


class Touch:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("dtype", [object, [("field", object)]])
def test_nothing_is_unpickled(dtype, tmp_path):
    np.savez(path := tmp_path / "x.npz", np.array([(Touch(tmp_path / "marker"),)], dtype))
    with pytest.raises(irrun.IrrunError, match=r"x\.npz.*other than arrays"):
        irrun.load(MLIR, path)
    assert not (tmp_path / "marker").exists()
    assert np.load(path, allow_pickle=True)["arr_0"].size and (tmp_path / "marker").exists()  # It is live.


@pytest.mark.parametrize(
    ("entry", "layout"),
    [
        *(({"dtype": dtype}, [0]) for dtype in ("O", "object", "O,", "T", "M8", "(2,)f4", "int64", "__name__", 3)),
        ({"storage": "storage_0", "strides": [1], "offset": 1}, [0]),
        ({"storage": "storage_0", "strides": [-1], "offset": 1}, [0]),
        ({"storage": "storage_0", "strides": [1], "offset": -1}, [0]),
        ({"storage": "storage_0", "strides": [2**61], "offset": 0}, [0]),
        ({"storage": "storage_0", "strides": [], "offset": 0}, [0]),
        ({"storage": "../x.npz", "strides": [1], "offset": 0}, [0]),
        ({}, [-1]),
        ({}, [1]),
    ],
    ids=str,
)
def test_a_manifest_that_does_not_fit_its_members(entry, layout, tmp_path):
    manifest = {"version": 1, "tensors": [{"name": "x", "dtype": "float64", **entry}], "layout": layout}
    np.savez(tmp_path / "x.npz", np.ones(2), manifest=json.dumps(manifest), storage_0=np.zeros(16, np.uint8))
    with pytest.raises(irrun.IrrunError, match=r"x\.npz is damaged"):
        read_npz(tmp_path / "x.npz")


def test_a_members_name_is_only_a_name(tmp_path):
    (folder := tmp_path / "case").mkdir()
    np.savez(folder / "x.npz", **{"/encoder/Add": X, "../up": -X})
    assert {name: array[0] for name, array in read_npz(folder / "x.npz").items()} == {"/encoder/Add": 1, "../up": -1}
    assert sorted(tmp_path.rglob("*")) == [folder, folder / "x.npz"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(("read", "name"), [(read_npz, "arr_0.npy"), (irrun.load_trace, "manifest.json")])
def test_two_members_of_one_name_and_a_pipe(read, name, tmp_path):
    with pytest.raises(irrun.IrrunError, match="two members named"):
        read(zipped(tmp_path / "twice", (name, npy(X)), (name, npy(-X))))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(irrun.IrrunError, match=r"pipe.*not a.* file"):
        read(tmp_path / "pipe")


def test_what_would_not_fit_in_memory_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("arr_0.npy", npy(X))
        archive.filelist[0].file_size = 1 << 50
    with pytest.raises(irrun.IrrunError, match=r"x\.npz.*memory"):
        read_npz(tmp_path / "x.npz")
    with pytest.raises(irrun.IrrunError, match="another method"):
        read_npz(zipped(tmp_path / "x.npz", ("arr_0.npy", npy(X)), compression=zipfile.ZIP_BZIP2))


def test_a_header_that_shrank_is_noticed(tmp_path):
    np.savez(path := tmp_path / "x.npz", np.ones(9000))
    path.write_bytes(path.read_bytes().replace(b"(9000,)", b"(1000,)"))
    with pytest.raises(irrun.IrrunError, match="does not fit its size"):
        read_npz(path)


def test_a_member_that_the_directory_hides_is_noticed(tmp_path):
    np.savez(path := tmp_path / "x.npz", X, -X)
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\x01\x02") + 33] = 1  # The first entry's comment grows over the second entry.
    path.write_bytes(data)
    with pytest.raises(irrun.IrrunError, match="directory is damaged"):
        read_npz(path)


def own(path):
    base = np.arange(6, dtype=np.float32)
    write_npz(path, "abc", [base[::2], base[1:], np.ones(2, ml_dtypes.bfloat16)])


def in_npz(path):
    return [(each.dtype, each.shape, each.tobytes()) for each in read_npz(path)]


def in_trace(path):
    trace = irrun.load_trace(path)
    return [(name, trace[name].tobytes()) for name in trace], trace.outputs[0].tobytes()


@pytest.mark.parametrize("count", [250, pytest.param(5000, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("write", "read"),
    [
        (own, in_npz),
        (lambda path: np.savez_compressed(path, X, np.arange(2000)), in_npz),
        (lambda path: irrun.run(MLIR, X).save(path), in_trace),
    ],
    ids=["manifest", "compressed", "trace"],
)
def test_damage_is_refused_or_changes_nothing(write, read, count, tmp_path):
    write(path := tmp_path / "file.npz")
    whole, expected, rng, refused = path.read_bytes(), read(path), random.Random(0), 0
    for _ in range(count):
        at = rng.choice([rng.randrange(len(whole)), len(whole) - rng.randrange(1, 250)])  # The directory is last.
        patch = rng.choice([bytes([whole[at] ^ 1 << rng.randrange(8)]), bytes(8), rng.randbytes(2)])
        patched = whole[:at] + patch + whole[at + len(patch) :]
        path.write_bytes(rng.choice([whole[:at], whole[:at] + whole[at + 3 :], patched, patched, patched]))
        try:
            assert read(path) == expected
        except irrun.IrrunError as error:
            assert str(path) in str(error)
            refused += 1
    assert count / 2 < refused < count
