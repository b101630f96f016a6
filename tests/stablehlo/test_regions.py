"""Ops with regions, against XLA: known combiners, other elementwise regions, and those that run element by element."""

import numpy as np
import pytest

from stablehlo.against_xla import agree, jax, sample

lax, jnp = jax.lax, jax.numpy
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 30))]
DTYPES = ["float32", "int8", "bfloat16", "uint32", "float64"]
EDGES = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -1, 1, 2], "float32")


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high, count).tolist())


def reduction(rng, dtype):
    axes = rng.permutation(3)[: rng.integers(1, 4)].tolist()

    def function(x):
        exact = x.astype("float32") if dtype == "bfloat16" else x
        flags = x > 0
        sums = lax.reduce_sum(exact, axes), lax.reduce_xor(flags, axes), lax.reduce_or(flags, axes)
        return sums, lax.reduce_max(x, axes), lax.reduce_min(x, axes), jnp.argmax(x, axes[0])

    return "reduce", function, sample(rng, (3, 37, 2), dtype)


def window(rng, dtype):
    size, strides, base, gaps = ints(rng, 1, 8, 2), *(ints(rng, 1, 3, 2) for _ in range(3))
    edges = [ints(rng, 0, 3, 2) for _ in size]

    def function(x):
        combiners = [(0, lax.add), (0, lax.max), (4, lambda a, b: lax.select(a < b, a, b))]
        return [lax.reduce_window(x, np.array(v, x.dtype), f, size, strides, edges, base, gaps) for v, f in combiners]

    return "reduce_window", function, sample(rng, (13, 14), "float32" if dtype == "bfloat16" else dtype)


def scattering(rng, dtype):
    shape, axes, batched = ints(rng, 2, 5, 3), rng.permutation(3).tolist(), int(rng.integers(2))
    batching, rest = axes[:batched], axes[batched:]
    indexed, inserted = rest[: rng.integers(1, 3)], sorted(axis for axis in rest if rng.random() < 0.4)
    sizes = [int(rng.integers(1, n + 1)) for axis, n in enumerate(shape) if axis not in batching + inserted]
    placed = sorted(rng.permutation(2 + len(sizes))[2:].tolist())
    updates = np.moveaxis(sample(rng, (4, shape[axes[0]], *sizes), dtype), range(2, 2 + len(sizes)), placed)
    numbers = lax.ScatterDimensionNumbers(*map(tuple, (placed, inserted, indexed, batching, [1] * batched)))
    # A window is inside or outside as a whole: XLA and the spec differ on the rest.
    room = np.array(shape)
    room[[axis for axis in range(3) if axis not in batching + inserted]] -= np.array(sizes, int) - 1
    indices = rng.integers(0, room[indexed], (4, shape[axes[0]], len(indexed)))
    indices[rng.random(indices.shape) < 0.1] = rng.choice([-9, 9])

    def function(*args):
        return [each(*args, numbers) for each in (lax.scatter_add, lax.scatter_max, lax.scatter_sub)]

    return "scatter", function, sample(rng, shape, dtype), indices, updates


def sorting(rng, dtype):
    axis, keys = int(rng.integers(2)), int(rng.integers(1, 3))
    operands = [sample(rng, (5, 19), each) for each in (dtype, "float32", "int32")]
    return "sort", lambda *operands: lax.sort(operands, axis, True, keys), *operands


def pooling_gradient(rng, dtype):
    size, strides = ints(rng, 1, 4, 2), ints(rng, 1, 3, 2)

    def function(x):
        pooled, backward = jax.vjp(lambda x: lax.reduce_window(x, -np.inf, lax.max, size, strides, "SAME"), x)
        return backward(pooled)

    return "select_and_scatter", function, sample(rng, (5, 6))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", [reduction, window, scattering, sorting, pooling_gradient])
def test_random_dimension_numbers(case, seed):
    op, function, *args = case(np.random.default_rng(seed), DTYPES[seed % len(DTYPES)])
    agree(function, *args, op=f"stablehlo.{op}")


def test_nan_and_zeros_are_ordered_as_xla_does():
    x = np.random.default_rng(0).choice(EDGES, (6, 40))

    def function(x):
        return jnp.argsort(x), jnp.argsort(x, descending=True), lax.top_k(x, 25), jnp.argmin(x, 0), jnp.argmax(x, 1)

    agree(function, x, op="stablehlo.sort")


def test_approximate_top_k_is_exact():
    x = np.random.default_rng(0).permutation(60).reshape(3, 20).astype("float32")
    agree(lambda x: (lax.approx_max_k(x, 4), lax.approx_min_k(x, 2, 0)), x, op="ApproxTopK")


@pytest.mark.parametrize("reverse", [False, True])
def test_running_totals(reverse):
    def function(x):
        return [each(x, 1, reverse) for each in (lax.cumsum, lax.cummax, lax.cumprod, lax.cumlogsumexp)]

    agree(function, np.random.default_rng(0).normal(size=(2, 50)), op="reduce_window", tolerance=1e-12)


def test_control_flow():
    def function(x, index):
        def step(carry, row):
            return lax.switch(index, [jnp.negative, lambda c: c + row, lambda c: c * x[0]], carry), carry

        return lax.scan(step, x[0], x), lax.optimization_barrier(lax.cond(index > 0, jnp.abs, jnp.negative, x))

    agree(function, sample(np.random.default_rng(0), (4, 3)), np.int32(1), op="stablehlo.while")


def test_a_region_with_control_flow_runs_element_by_element():
    def function(x):
        return lax.reduce(x, np.int32(0), lambda a, b: lax.cond(a > b, lambda: a, lambda: b), [1])

    agree(function, sample(np.random.default_rng(0), (3, 35), "int32"), op="stablehlo.case")
