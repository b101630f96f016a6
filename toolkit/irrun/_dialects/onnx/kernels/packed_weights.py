"""ONNX Runtime's ops on weights that are quantized in blocks, and packed several to a byte."""

from __future__ import annotations

from ...maths.contraction import matmul
from ...registry import Array, Namespace, Unsupported, kernel
from .arguments import axis_in
from .fused import total_of
from .indexing import gather

# What the codes of bitsandbytes stand for, by `quant_type`. In the first, the highest bit is the sign.
_FP4 = tuple(sign * size / 12 for sign in (1, -1) for size in (0, 1 / 16, 8, 12, 4, 6, 2, 3))
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)


def _unpacked(xp: Namespace, packed: Array, bits: int) -> Array:
    """The bytes along the last axis as fields of `bits`, the lowest first."""
    fields = xp.stack([(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], -1)
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * (8 // bits))


@kernel("com.microsoft.MatMulNBits")
def matmul_n_bits(
    xp: Namespace,
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # Allows less precision, and never demands it.
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Array:
    if bits not in (2, 4, 8) or weight_prepacked:
        raise Unsupported
    blocks = xp.arange(K) // block_size if g_idx is None else g_idx[:K]
    weight = _unpacked(xp, b.reshape(N, -1), bits)[:, :K].astype(a.dtype)
    if zero_points is None:
        weight -= 2 ** (bits - 1)
    else:
        zero_points = zero_points.reshape(N, -1)
        weight -= xp.take(_unpacked(xp, zero_points, bits) if zero_points.dtype == xp.uint8 else zero_points, blocks, 1)
    weight *= xp.take(scales.reshape(N, -1), blocks, 1)
    return total_of(matmul(xp, a, weight.T), bias)


@kernel("com.microsoft.MatMulBnb4")
def matmul_bnb4(
    xp: Namespace,
    a: Array,
    b: Array,
    absmax: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,  # Says only whether a gradient will be wanted.
    transB: int = 1,
) -> Array:
    if not transB:
        raise Unsupported
    if quant_type not in (0, 1):
        raise ValueError(f"quant_type is 0 for FP4 or 1 for NF4, not {quant_type}")
    codes = xp.stack([b >> 4, b & 15], -1).reshape(-1)[: N * K]
    levels = xp.asarray(_NF4 if quant_type else _FP4, a.dtype)
    weight = (xp.take(levels, codes) * xp.repeat(absmax.reshape(-1), block_size)[: N * K]).reshape(N, K)
    return matmul(xp, a, weight.T)


@kernel("com.microsoft.GatherBlockQuantized", widen=False)
def gather_block_quantized(
    xp: Namespace,
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """Bytes hold several numbers each, and are centred unless there are zero points. Narrower types hold one."""
    gather_axis, quantize_axis = axis_in(data.ndim, gather_axis), axis_in(data.ndim, quantize_axis)
    is_packed = data.dtype == xp.uint8

    def rows(table: Array) -> Array:
        picked = gather(xp, table, indices, axis=gather_axis)
        return (_unpacked(xp, picked, bits) if table.dtype == xp.uint8 else picked).astype(xp.float32)

    def spread(parameter: Array) -> Array:
        """Only the rows that are asked for are expanded: the table may hold a whole vocabulary."""
        if gather_axis == quantize_axis:
            return rows(xp.repeat(parameter, block_size, gather_axis)[tuple(map(slice, data.shape))])
        axis = quantize_axis + (indices.ndim - 1 if quantize_axis > gather_axis else 0)
        return xp.take(rows(parameter), xp.arange(values.shape[axis]) // block_size, axis)

    values = rows(data)
    if zero_points is not None:
        values -= spread(zero_points)
    elif is_packed:
        values -= 2 ** (bits - 1)
    return (values * spread(scales)).astype(scales.dtype)
