"""Random numbers. The bit generators are those of Salmon et al. (SC 2011), with their output laid out as XLA's is."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._graph.memory import allocatable
from ...._graph.types import is_float, is_integer
from ...maths.indices import corner
from ...registry import Array, Namespace, kernel
from .constraints import Ints, as_ints, element_type, require, static_shape
from .elements import from_bits

_WORD = 0xFFFFFFFF


@kernel("stablehlo.rng", widen=False, random=True)
def random_numbers(
    xp: Namespace, a: Array, b: Array, shape: Array, *, rng_distribution: str, rng: np.random.Generator
) -> Array:
    require(a.ndim == b.ndim == 0 and a.dtype == b.dtype, "a and b must be scalars of one type.")
    size, dtype = allocatable(as_ints(shape), a.dtype), a.dtype
    if rng_distribution == "NORMAL":
        require(is_float(dtype) and float(b) >= 0, "A normal distribution needs floats, and a deviation of 0 or more.")
        return xp.asarray(rng.normal(float(a), float(b), size)).astype(dtype)
    require(rng_distribution == "UNIFORM", f"{rng_distribution} is no rng_distribution.")
    require(a < b, f"The interval from {a} to {b} is empty.")
    if not is_float(dtype):
        return xp.asarray(rng.integers(int(a), int(b), size, np.uint64 if int(a) >= 0 else np.int64)).astype(dtype)
    values = xp.asarray(rng.uniform(float(a), float(b), size)).astype(dtype)
    return xp.where(values < b, values, a)  # Rounding can reach the end that is left out.


@kernel("stablehlo.rng_bit_generator", "custom_call.stablehlo.dynamic_rng_bit_generator", widen=False)
def rng_bit_generator(
    xp: Namespace, state: Array, output_shape: Array | None = None, *, rng_algorithm: str, result_types: Any
) -> list[Array]:
    dtype = element_type(result_types[1])
    shape = static_shape(result_types[1]) if output_shape is None else allocatable(as_ints(output_shape), dtype)
    require(is_integer(dtype) or is_float(dtype), f"It cannot fill {dtype.name} with bits.")
    require(rng_algorithm in ("DEFAULT", "PHILOX", "THREE_FRY"), f"{rng_algorithm} is no rng_algorithm.")
    require(state.dtype == "uint64" and state.shape in ((2,), (3,)), "Its state must be two or three ui64.")
    generate = _three_fry_bits if rng_algorithm == "THREE_FRY" else _philox_bits  # XLA's default on the CPU.
    after, bits = generate(xp, state.tolist(), shape, dtype.itemsize == 8)
    return [xp.asarray(after, "uint64"), from_bits(xp, bits, dtype)]


def _three_fry_bits(xp: Namespace, state: list[int], shape: Ints, wide: bool) -> tuple[list[int], Array]:
    require(len(state) == 2, "THREE_FRY's state must be two ui64.")
    key, counter = state
    # A counter gives two words. They make one wide element, or two neighbours along an axis: an even one if possible.
    sizes = list(shape) or [1]
    axis = next((axis for axis, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    if not wide:
        sizes[axis] = -(-sizes[axis] // 2)
    counters = (xp.arange(math.prod(sizes), dtype="uint64") + counter).reshape(sizes)
    first, second = _three_fry(key, counters.astype("uint32"), (counters >> 32).astype("uint32"))
    if wide:
        bits = _joined(first, second)
    else:
        sizes[axis] *= 2
        bits = xp.stack([first, second], axis + 1).reshape(sizes)[corner(shape or [1])]
    return [key, (counter + counters.size) % (1 << 64)], bits.reshape(shape)


def _three_fry(key: int, x: Array, y: Array) -> tuple[Array, Array]:
    keys = [key & _WORD, key >> 32, (key & _WORD) ^ (key >> 32) ^ 0x1BD11BDA]
    x, y = x + keys[0], y + keys[1]
    for block in range(1, 6):
        for distance in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << distance | y >> 32 - distance)
        x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + block
    return x, y


def _philox_bits(xp: Namespace, state: list[int], shape: Ints, wide: bool) -> tuple[list[int], Array]:
    key, low, high = state if len(state) == 3 else (*state, state[0])  # A short state's key doubles as the high half.
    size = math.prod(shape)
    blocks = -(-size // (2 if wide else 4))
    lows = xp.arange(blocks, dtype="uint64") + low
    highs = (lows < low).astype("uint64") + high
    words = xp.stack(_philox(key, lows & _WORD, lows >> 32, highs & _WORD, highs >> 32), 1).reshape(-1)
    bits = _joined(words[::2], words[1::2]) if wide else words
    carry, low = divmod(low + blocks, 1 << 64)
    return [key, low, (high + carry) % (1 << 64)][: len(state)], bits[:size].reshape(shape)


def _philox(key: int, a: Array, b: Array, c: Array, d: Array) -> list[Array]:
    """Words are held in 64 bits, so that a product keeps its high half."""
    for turn in range(10):
        keys = (key + turn * 0x9E3779B9) & _WORD, ((key >> 32) + turn * 0xBB67AE85) & _WORD
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ keys[0], second & _WORD, first >> 32 ^ d ^ keys[1], first & _WORD
    return [a, b, c, d]


def _joined(low: Array, high: Array) -> Array:
    return low.astype("uint64") | high.astype("uint64") << 32
