"""Lower a JAX function, and run its text both on the engine and on XLA."""

import ml_dtypes
import numpy as np
import pytest

import irrun

jax = pytest.importorskip("jax")


def sample(rng, shape, dtype="float32"):
    """Small whole numbers, so that sums are exact in any order, and ties are common."""
    values = rng.integers(0 if dtype[0] == "u" or dtype == "bool" else -4, 2 if dtype == "bool" else 5, shape)
    if dtype.startswith("complex"):
        values = values + 1j * rng.integers(-4, 5, shape)
    return np.asarray(values).astype(getattr(ml_dtypes, dtype, dtype))


def agree(function, *args, op, tolerance=0.0):
    with jax.enable_x64(True):
        lowered = jax.jit(function, keep_unused=True).lower(*args)
        text = lowered.as_text()
        compiled = lowered.compile({"xla_backend_optimization_level": 0})
        expected = [np.asarray(each) for each in jax.tree.leaves(compiled(*args))]
    assert op in text
    for ours, theirs in zip(irrun.run(text, args).outputs, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if tolerance:
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=text)
        elif ours.dtype.kind in "biuc":
            np.testing.assert_array_equal(ours, theirs, err_msg=text)
        else:
            np.testing.assert_array_equal(ours.astype("float64"), theirs.astype("float64"), err_msg=text)
