"""Tiles, statistics and exact text, against oracles that go element by element in plain Python."""

import itertools
import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from irrun import IrrunError
from irrun._views.heatmaps import field as fields
from irrun._views.heatmaps.elements import exact, tensors_within
from irrun._views.heatmaps.inspection import Inspection, View
from irrun._views.heatmaps.scale import BEYOND, BINS, INFINITE, NAN, SHADES

FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn]
WHOLE = [np.int64, np.uint64, np.int8, np.uint32, np.bool_, ml_dtypes.int4, ml_dtypes.uint4]


def tensor(rng, shape, dtype):
    """With its axes permuted in memory, and one of them reversed."""
    order = rng.permutation(len(shape))
    stored = [shape[axis] for axis in order]
    values = rng.normal(size=stored) * 3
    if dtype in FLOATS:
        values = np.where(rng.random(stored) < 0.04, rng.choice([np.nan, np.inf, -np.inf], stored), values)
    else:
        values = np.asarray(values).astype(np.int64)
    array = np.asarray(values).astype(dtype).transpose(np.argsort(order))
    return array[::-1] if shape else array


def plain(element):
    return float(element) if element.dtype in FLOATS else int(element)


def gap(a, b):
    return 0 if a == b or (a != a and b != b) else a - b


def badness(value):
    return (value != value, 0 if value != value else abs(value))


def random_view(rng, shape):
    rows, columns = [*rng.permutation(len(shape)).tolist(), None, None][:2]
    view = View.of(shape).with_axes(rows, columns)
    for axis in view.others:
        view = view.at(axis, None if rng.random() < 0.5 else int(rng.integers(shape[axis])))
    return view.region(*(sorted(rng.integers(-2, 9, 2).tolist()) for _ in range(2)))


@pytest.mark.parametrize("dtype", FLOATS + WHOLE)
def test_tiles_and_statistics_match_an_oracle(dtype, monkeypatch):
    rng = np.random.default_rng(0)
    for _ in range(25):
        monkeypatch.setattr(fields, "PIECE", int(rng.choice([5, 16, 1000])))
        shape = tuple(rng.integers(1, 7, rng.integers(0, 5)).tolist())
        actual, expected = tensor(rng, shape, dtype), tensor(rng, shape, dtype)
        seen, view = Inspection(actual, expected), random_view(rng, shape)
        height, width = rng.integers(1, 5, 2).tolist()
        ours = {at: plain(actual[at]) for at in np.ndindex(shape)}
        gaps = {at: gap(ours[at], plain(expected[at])) for at in ours}
        for key, exactly in {"actual": ours, "difference": gaps}.items():
            truth = {at: float(value) for at, value in exactly.items()}
            field, tile, covered = seen.fields[key], seen.tile(key, view, height, width), []
            assert tile.shape[0] <= height and tile.shape[1] <= width
            for row, column in np.ndindex(tile.shape):
                cell = view.cell(view.window(height, width), row, column)
                covered += (behind := list(itertools.product(*cell)))
                worst = max(behind, key=lambda at: badness(truth[at]))
                assert field.worst(cell) == worst
                assert badness(tile[row, column]) == badness(truth[worst])
                assert np.isnan(tile[row, column]) or tile[row, column] in [truth[at] for at in behind]
            assert sorted(covered) == [at for at in truth if view.holds(at)]

            facts, values = field.statistics, list(truth.values())
            finite = list(filter(math.isfinite, values))
            assert facts.worst == max(truth, key=lambda at: badness(truth[at]))
            assert facts.nans == sum(map(math.isnan, values))
            assert (facts.above, facts.below) == (values.count(math.inf), values.count(-math.inf))
            assert facts.nonzero == sum(value != 0 for value in values)
            if finite:
                assert (facts.low, facts.high) == (min(finite), max(finite))
                noise = 1e-12 * max(map(abs, finite))
                assert facts.mean == pytest.approx(math.fsum(finite) / len(finite), abs=noise)
            histogram, scale = seen.histograms[key], seen.scales[key]
            assert sum(histogram.counts) == sum(scale.low <= value <= scale.high for value in finite)
            assert sum(histogram.counts) + histogram.beyond == len(finite)


def test_the_histogram_is_numpys():
    values = np.random.default_rng(0).normal(size=300_000)
    assert Inspection(values).histograms["actual"].counts == np.histogram(values, BINS)[0].tolist()


@pytest.mark.parametrize(("planted", "shade"), [(1.5, SHADES), (np.nan, NAN), (-np.inf, -INFINITE)])
def test_one_bad_element_in_ten_million_is_seen_without_a_copy(planted, shade):
    expected = np.broadcast_to(np.float32(1), (10, 1000, 1000))
    actual = expected.copy()
    actual[7, 123, 877] = planted
    tracemalloc.start()
    try:
        seen = Inspection(actual, expected)
        view = View.of(actual.shape)
        tile = seen.scales["difference"].shades(seen.tile("difference", view.at(0, None), 50, 100))
        strip = seen.strip(0)
        assert tracemalloc.get_traced_memory()[1] < actual.nbytes / 4
    finally:
        tracemalloc.stop()
    assert seen.worst == (7, 123, 877)
    assert np.argwhere(tile).tolist() == [[6, 87]] and tile[6, 87] == shade
    assert not seen.tile("difference", view, 50, 100).any()
    assert np.flatnonzero(strip).tolist() == [7]
    assert view.around(seen.worst).holds(seen.worst)


def test_a_long_axis_is_pooled_across_pieces():
    values = np.random.default_rng(0).random(1_000_000)
    tile = Inspection(values).tile("actual", View.of(values.shape), 1, 1000)
    assert np.array_equal(tile[0], values.reshape(1000, 1000).max(1))


def test_64_bit_integers_stay_exact():
    seen = Inspection(np.array([2**63 - 1, -(2**63), 5]), np.array([2**63 - 2, 2**64 - 1, 5], np.uint64))
    assert seen.values_at((0,)) == {"actual": str(2**63 - 1), "expected": str(2**63 - 2), "difference": "1"}
    assert seen.values_at((1,))["difference"] == str(-(2**63) - 2**64 + 1)
    assert seen.tile("difference", View.of((3,)), 1, 3)[0, 0] == 1
    assert seen.fields["actual"].extremes == (-(2**63), 2**63 - 1)


@pytest.mark.parametrize("dtype", [*FLOATS, ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu])
def test_text_reads_back_as_the_element(dtype):
    size = np.dtype(dtype).itemsize
    array = np.random.default_rng(0).integers(0, 16 if "4_" in str(dtype) else 256, 300 * size, np.uint8).view(dtype)
    for index in range(len(array)):
        text = exact(array[index, ...])
        assert text == "NaN" if array[index] != array[index] else dtype(float(text)) == array[index]


@pytest.mark.parametrize(
    ("actual", "expected", "texts"),
    [
        (True, False, ["true", "false", "1"]),
        (np.complex64(3 - 4j), np.complex64(0), ["3.0-4.0j", "0.0+0.0j", "5"]),
        (complex(np.inf, 1), complex(np.inf, 3), ["inf+1.0j", "inf+3.0j", "2"]),
        (np.array("<b>", object), "a", ["'<b>'", "'a'", "differs"]),
        (np.array(-8, ml_dtypes.int4), np.array(7, ml_dtypes.int4), ["-8", "7", "-15"]),
        (np.nan, np.nan, ["NaN", "NaN", "0"]),
        (-0.0, np.inf, ["-0.0", "inf", "-inf"]),
    ],
)
def test_scalars_of_each_kind(actual, expected, texts):
    seen = Inspection(actual, expected)
    assert list(seen.values_at(seen.worst).values()) == texts
    assert (seen.tile("difference", View.of(()), 9, 9) != 0).tolist() == [[texts[2] != "0"]]


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e38, np.finfo(np.float64).min])
def test_a_mask_does_not_flatten_the_scale(mask):
    scores = np.where(np.tri(8), np.linspace(-4, 4, 64).reshape(8, 8), mask)
    seen = Inspection(scores)
    shades = seen.scales["actual"].shades(scores)
    assert (shades[0, 0], shades[7, 7], shades[0, 7]) == (-SHADES, SHADES, -BEYOND)
    assert seen.histograms["actual"].beyond == 28


@pytest.mark.parametrize(
    "values", [[1e-30, 1e-29, 1], [0, -1e38], [1, *np.geomspace(1e4, 1e9, 30)], [-1.7e308, 1.7e308]]
)
def test_real_values_stay_on_the_scale(values):
    assert Inspection(values).histograms["actual"].beyond == 0


def test_finite_values_never_differ_by_infinity():
    facts = Inspection([1.7e308], [-1.7e308]).fields["difference"].statistics
    assert facts.above == 0 and facts.high > 1.7e308


def test_empty_tensors_and_other_shapes():
    empty = Inspection(np.zeros((2, 0)), np.zeros((2, 0)))
    assert empty.worst is None and not any(empty.histograms["difference"].counts)
    other = Inspection(np.zeros((2, 3)), np.zeros((3, 2), np.float32))
    assert list(other.fields) == ["actual"] and "f32[3, 2]" in other.note


def test_tuples_and_sequences_are_taken_apart():
    one = np.ones(2)
    paths = [path for path, _ in tensors_within((one, None, [one, {"k": 1.5}], [2, 3], []))]
    assert paths == [(0,), (2, 0), (2, 1, "k"), (3,)]


@pytest.mark.parametrize("value", [object(), [[1], [1, 2]], np.array([None]), np.zeros(1, "datetime64[s]")])
def test_what_is_no_tensor_is_refused(value):
    with pytest.raises(IrrunError, match="not a tensor"):
        Inspection(value)
