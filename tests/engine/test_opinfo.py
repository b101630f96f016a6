"""The engine against eager on torch's OpInfo. `benchmarks/opinfo.py` prints the same results as a table."""

import random

import numpy as np
import pytest

from engine import opinfo


def results_of(entries):
    return {
        (entry.full_name, dtype): opinfo.check(entry, dtype)
        for entry in entries
        for dtype in opinfo.DTYPES
        if opinfo.supports(entry, dtype)
    }


def failures(results):
    return {key: result.detail for key, result in results.items() if result.status in ("WRONG", "error")}


def native(results):
    return sum(result.status == "native" for (_, dtype), result in results.items() if dtype == "float32")


@pytest.mark.slow
def test_a_sample_of_the_entries():
    results = results_of(random.Random(0).sample(opinfo.entries(), 80))
    assert not failures(results)
    assert native(results) >= 65


@pytest.mark.full
def test_every_entry():
    results = results_of(opinfo.entries())
    assert not failures(results)
    assert native(results) >= 600


@pytest.mark.parametrize(
    ("ours", "eagers", "exact", "accepted"),
    [
        (1.001, 1.0, 1.0, False),
        (np.nan, 1.0, 1.0, False),
        (1.0, np.inf, np.inf, False),
        (2.0, np.nan, 1.0, False),
        (1.1, 1.001, 1.0, False),
        (np.nan, np.nan, np.nan, True),
        (1.0, 1.1, 1.0, True),
    ],
)
def test_float64_excuses_only_what_is_as_accurate_as_eager(ours, eagers, exact, accepted):
    difference = opinfo.value_difference([np.float32([ours])], [np.float32([eagers])], [np.float64([exact])])
    assert accepted == (not difference)
