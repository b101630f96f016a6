"""Ops without regions, with random dimension numbers, against XLA."""

import numpy as np
import pytest

import irrun
from stablehlo.against_xla import agree, jax, sample

lax, jnp = jax.lax, jax.numpy
DTYPES = ["float32", "int8", "bfloat16", "complex64", "uint64", "float64", "int32", "float16"]
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 48))]


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high, count).tolist())


def shuffled(rng, count):
    return rng.permutation(count).tolist()


def padding(rng, dtype):
    shape = ints(rng, 0, 5, 3)
    config = [(*ints(rng, -2, 4, 2), int(rng.integers(3))) for _ in shape]
    config = [(lo, max(hi, -lo - n), gap) for (lo, hi, gap), n in zip(config, shape, strict=True)]
    return "pad", lambda x, fill: lax.pad(x, fill, config), sample(rng, shape, dtype), sample(rng, (), dtype)


def movement(rng, dtype):
    order, starts = shuffled(rng, 3), np.array(ints(rng, -9, 9, 3))

    def function(x, starts):
        block = lax.dynamic_slice(lax.rev(x, order[:2]), starts, (2, 1, 3), allow_negative_indices=False)
        x = lax.dynamic_update_slice(x, block, starts[::-1], allow_negative_indices=False).transpose(order)
        wide = lax.broadcast_in_dim(x[1::2, :1], (2, *x[1::2].shape), (1, 2, 3))
        return x, lax.concatenate([wide, lax.broadcasted_iota(dtype, wide.shape, order[0])], order[1]).reshape(4, -1)

    return "dynamic_update_slice", function, sample(rng, (3, 4, 5), dtype), starts


def gathering(rng, dtype):
    shape, axes, batched = ints(rng, 1, 5, 4), shuffled(rng, 4), int(rng.integers(2))
    batching, rest = axes[:batched], axes[batched:]
    indexed = rest[: rng.integers(1, 4)]
    collapsed = sorted(axis for axis in rest if rng.random() < 0.4)
    sizes = [1 if axis in batching + collapsed else int(rng.integers(1, n + 1)) for axis, n in enumerate(shape)]
    offsets = sorted(shuffled(rng, 2 + len(rest) - len(collapsed))[2:])
    numbers = lax.GatherDimensionNumbers(*map(tuple, (offsets, collapsed, indexed, batching, [1] * batched)))
    indices = rng.integers(-2, 6, (3, shape[axes[0]], len(indexed)))

    def function(x, indices):
        return lax.gather(x, indices, numbers, sizes, mode="promise_in_bounds")

    return "gather", function, sample(rng, shape, dtype), indices


def product(rng, dtype):
    batch, depth, rows, columns = (ints(rng, 1, 4, rng.integers(3)) for _ in range(4))
    operands, numbers = [], []
    for free in (rows, columns):
        shape = batch + depth + free
        order = shuffled(rng, len(shape))
        operands.append(sample(rng, shape, dtype).transpose(order))
        places = [order.index(axis) for axis in range(len(shape))]
        numbers.append((places[len(batch) : len(batch + depth)], places[: len(batch)]))
    wide = {"int8": "int32", "bfloat16": "float32"}.get(dtype, dtype)
    numbers = tuple(zip(*numbers, strict=True))
    return "dot_general", lambda a, b: lax.dot_general(a, b, numbers, preferred_element_type=wide), *operands


def convolution(rng, dtype):
    rank, (features, batches) = int(rng.integers(3)), [(1, 1), (2, 1), (1, 2)][rng.integers(3)]
    shapes = (2 * batches, 3 * features, *ints(rng, 5, 8, rank)), (4, 3, *ints(rng, 1, 3, rank))
    orders = [shuffled(rng, rank + 2) for _ in range(3)]
    operands = [sample(rng, shape, dtype).transpose(np.argsort(o)) for shape, o in zip(shapes, orders, strict=False)]
    strides, base, taps = (ints(rng, 1, 3, rank) for _ in range(3))
    edges, numbers = [ints(rng, -1, 3, 2) for _ in range(rank)], lax.ConvDimensionNumbers(*map(tuple, orders))

    def function(x, w):
        return lax.conv_general_dilated(x, w, strides, edges, base, taps, numbers, features, batches)

    return "convolution", function, *operands


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", [padding, movement, gathering, product, convolution])
def test_random_dimension_numbers(case, seed):
    op, function, *args = case(np.random.default_rng(seed), DTYPES[seed % len(DTYPES)])
    agree(function, *args, op=f"stablehlo.{op}")


def test_integer_products_wrap_where_doubles_would_round():
    a = np.random.default_rng(0).integers(-(2**62), 2**62, (3, 3))
    agree(lambda a, b: (a @ a, b @ b, (a > 0) @ (a < 0)), a, a.astype("uint32"), op="dot_general")


def test_fourier_transforms():
    def function(x):
        spectrum = jnp.fft.rfftn(x, axes=(1, 2))
        return spectrum, jnp.fft.irfftn(spectrum + 1j, (4, 5), (1, 2)), jnp.fft.fftn(x), jnp.fft.ifft(x)

    agree(function, sample(np.random.default_rng(0), (2, 4, 5), "float64"), op="stablehlo.fft", tolerance=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("target", "function"),
    [
        ("potrf", lambda a: jnp.linalg.cholesky(a @ a.mT.conj() + jnp.eye(4))),
        ("getrf", lambda a: lax.linalg.lu(a[:, :3])),
        ("geqrf", lambda a: (jnp.linalg.qr(a[..., :3]), jnp.linalg.qr(a[..., :3], "complete"))),
        ("evd", lambda a: (jnp.linalg.eigh(a), jnp.linalg.eigvalsh(a, "U"))),
        ("gesdd", lambda a: [jnp.linalg.svd(a[:, :3], full, uv) for full in (True, False) for uv in (True, False)]),
        ("trsm", lambda a: lax.linalg.triangular_solve(a[0] + 9 * jnp.eye(4), a[1], transpose_a=True)),
    ],
)
def test_lapack_calls(target, function, dtype):
    agree(function, sample(np.random.default_rng(1), (2, 4, 4), dtype), op=target, tolerance=1e-9)


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
@pytest.mark.slow
def test_random_bits_are_those_of_xla(algorithm):
    def function(state):
        requests = [((), "uint32"), ((3, 5), "uint32"), ((3, 4, 2), "uint8"), ((5,), "uint64")]
        return [lax.rng_bit_generator(state, shape, dtype, algorithm) for shape, dtype in requests]

    agree(function, np.array([0xFEDCBA9876543210, 2**64 - 2], "uint64"), op="rng_bit_generator")


def test_ragged_dot():
    rng = np.random.default_rng(0)
    lhs, rhs, sizes = sample(rng, (9, 5)), sample(rng, (3, 5, 2)), np.array([4, 0, 3], "int32")
    text = """func.func @main(%a: tensor<9x5xf32>, %b: tensor<3x5x2xf32>, %g: tensor<3xi32>) -> tensor<9x2xf32> {
      %0 = "chlo.ragged_dot"(%a, %b, %g) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
        lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1],
        lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>
      } : (tensor<9x5xf32>, tensor<3x5x2xf32>, tensor<3xi32>) -> tensor<9x2xf32>
      return %0 : tensor<9x2xf32>
    }"""
    expected = np.concatenate([lhs[:4] @ rhs[0], lhs[4:7] @ rhs[2], np.zeros((2, 2))])
    np.testing.assert_array_equal(irrun.run(text, (lhs, rhs, sizes)).outputs[0], expected)


@pytest.mark.slow
def test_a_polymorphic_export_runs_and_checks_its_shapes():
    def function(x):
        size = x.shape[0] - 1
        block = lax.dynamic_slice(x, (jnp.int32(9), 0), (size, 2))
        return jnp.cumsum(x, 0), lax.top_k(x.T, size), block, x[1::2], jnp.linalg.qr(x)

    shape = jax.export.symbolic_shape("rows, 3", constraints=["rows >= 4"])
    text = jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(shape, "float32")).mlir_module()
    x = sample(np.random.default_rng(0), (5, 3))
    for ours, theirs in zip(irrun.run(text, (x,)).outputs, jax.tree.leaves(jax.jit(function)(x)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    with pytest.raises(irrun.IrrunError, match="rows"):
        irrun.run(text, (x[:3],))
