"""Strides, offsets and shared storage survive copies, files and the trip to torch."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import irrun
from irrun._formats.npz import read_npz, write_npz
from irrun._graph import storage
from irrun._graph.torch_tensors import to_numpy
from irrun._graph.types import dtype_named
from planted import to_torch

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
DTYPES = ("float32", "float64", "float16", "bfloat16", "float8_e4m3fn", "int64", "uint8", "complex64")


@st.composite
def views(draw):
    """Views of one or two arrays of random bits, made with NumPy's own slicing."""
    dtype = dtype_named(draw(st.sampled_from(DTYPES)))
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    bases = []
    for shape in draw(st.lists(st.lists(st.integers(1, 4), max_size=3), min_size=1, max_size=2)):
        bits = np.frombuffer(rng.bytes(dtype.itemsize * int(np.prod(shape))), dtype)
        bases.append(bits.reshape(shape).copy(draw(st.sampled_from("CF"))))
    result = []
    for base in draw(st.lists(st.sampled_from(bases), min_size=1, max_size=3)):
        window = [slice(draw(st.integers(0, size - 1)), None, draw(st.integers(1, 2))) for size in base.shape]
        view = base[(*window, ...)].transpose(draw(st.permutations(range(base.ndim))))
        result.append(draw(st.sampled_from([view, view, np.broadcast_to(view, (2, *view.shape)), view[None][:0]])))
    return result


def geometry(arrays):
    def steps(array):
        return [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1 and array.size]

    each = [(array.dtype, array.shape, array.tobytes(), steps(array), storage.offset(array)) for array in arrays]
    return each, [np.shares_memory(a, b) for a in arrays for b in arrays]


@seeded
@given(views())
def test_copies_are_alike_and_apart(arrays):
    copies = storage.copy_all(arrays)
    assert geometry(copies) == geometry(arrays)
    assert not any(np.shares_memory(copy, array) for copy in copies for array in arrays)


@seeded
@given(views())
def test_a_view_is_its_storage_strides_and_offset(arrays):
    for array in arrays:
        flat = storage.storage(array).view(array.dtype)
        for index in np.ndindex(array.shape):
            position = storage.offset(array) + int(np.dot(index, storage.strides(array)))
            assert flat[position].tobytes() == array[index].tobytes()


@seeded
@given(views())
def test_torch_round_trip(arrays):
    tensors = to_torch(arrays)
    assert geometry(to_numpy(tensors)) == geometry(arrays)
    for array, tensor in zip(arrays, tensors, strict=True):
        dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
        assert not array.size or dense.view(torch.uint8).numpy().tobytes() == array.tobytes()


@seeded
@given(views(), st.lists(st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False), max_size=2))
def test_npz_round_trip(tmp_path_factory, arrays, numbers):
    path = tmp_path_factory.getbasetemp() / "round_trip.npz"
    write_npz(path, [f"x{index}" for index in range(len(arrays) + len(numbers))], [*arrays, *numbers])
    values = read_npz(path)
    assert geometry(values[: len(arrays)]) == geometry(arrays)
    assert repr(list(values[len(arrays) :])) == repr(numbers)
    with np.load(path) as plain:
        assert [plain[f"arr_{index}"].tobytes() for index in range(len(arrays))] == [a.tobytes() for a in arrays]


@seeded
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-1, 6)), max_size=3), st.integers(-1, 12))
def test_a_view_never_reaches_outside_its_storage(axes, start):
    shape, steps = [size for size, _ in axes], [step for _, step in axes]
    positions = [start + int(np.dot(index, steps)) for index in np.ndindex(*shape)]
    memory = np.arange(12, dtype=np.int32).view(np.uint8)
    if min(steps, default=0) >= 0 and all(0 <= position < 12 for position in positions):
        assert storage.view(memory, np.dtype("int32"), shape, steps, start).ravel().tolist() == positions
    else:
        with pytest.raises(ValueError, match=r"outside|negative"):
            storage.view(memory, np.dtype("int32"), shape, steps, start)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0)[::-2],
        np.arange(6, dtype=">i4"),
        np.array([(1, 2), (3, 4)], "i1,f4")["f1"],
        np.frombuffer(bytes(range(9)), "i4", offset=1),
        np.lib.stride_tricks.sliding_window_view(np.arange(6), 3),
        torch.arange(12).view(3, 4)[:, 1:3].numpy(),
    ],
)
def test_adopted_arrays_can_be_copied(array):
    (copy,) = storage.copy_all([storage.adopt(array)])
    assert copy.dtype.isnative and copy.tolist() == array.tolist()


@pytest.mark.parametrize(
    ("version", "entry", "message"),
    [
        (2, {}, "format version 2"),
        (1, {"dtype": "object"}, "no dtype of numbers"),
        (1, {"dtype": "float16"}, "not the dtype"),
        (1, {"storage": "storage_0", "strides": [99], "offset": 0}, "outside the storage"),
        (1, {"storage": "absent", "strides": [1], "offset": 0}, "damaged"),
    ],
)
def test_bad_manifests(tmp_path, version, entry, message):
    manifest = json.dumps({"version": version, "tensors": [{"name": "x", "dtype": "float64", **entry}]})
    np.savez(tmp_path / "x.npz", np.ones(2), manifest=manifest, storage_0=np.zeros(16, np.uint8))
    with pytest.raises(irrun.IrrunError, match=message):
        read_npz(tmp_path / "x.npz")


def test_files_that_are_not_plain_arrays(tmp_path):
    np.savez(tmp_path / "pickled.npz", np.array([{}]))
    np.save(tmp_path / "single.npy", np.ones(2))
    torch.save(torch.ones(2), tmp_path / "checkpoint.pt")
    for name, message in [("pickled.npz", "other than arrays"), ("single.npy", "not an"), ("checkpoint.pt", "not an")]:
        with pytest.raises(irrun.IrrunError, match=message):
            read_npz(tmp_path / name)


def test_a_file_of_version_1_opens_whole(tmp_path):
    """Written here without irrun, so that it stays version 1 whatever irrun comes to write."""
    tensors = [
        {"name": "x", "dtype": "bfloat16"},
        {"name": "y", "dtype": "float32", "storage": "storage_0", "strides": [1, 2], "offset": 1},
        {"name": "z", "dtype": "float32", "storage": "storage_0", "strides": [0], "offset": 4},
        {"name": "n", "dtype": "int64", "scalar": True},
    ]
    np.savez(
        tmp_path / "old.npz",
        manifest=np.array(json.dumps({"version": 1, "tensors": tensors})),
        arr_0=np.uint16([0x3FC0]),
        arr_1=np.float32([[1, 3], [2, 4]]),
        arr_2=np.float32([4, 4]),
        arr_3=np.int64(7),
        storage_0=np.arange(5, dtype=np.float32).view(np.uint8),
    )
    x, y, z, n = read_npz(tmp_path / "old.npz")
    assert (x.dtype.name, float(x[0]), n) == ("bfloat16", 1.5, 7)
    assert (y.tolist(), y.strides, z.tolist(), z.strides) == ([[1, 3], [2, 4]], (4, 8), [4, 4], (0,))
    assert np.shares_memory(y, z)
