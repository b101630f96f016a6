"""Matrix products and determinants."""

from __future__ import annotations

from ...maths import contraction
from ...registry import Array, Namespace, kernel

kernel("onnx.MatMul")(contraction.matmul)


@kernel("onnx.Gemm")
def gemm(
    xp: Namespace,
    a: Array,
    b: Array,
    c: Array = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Array:
    product = contraction.matmul(xp, a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    product = product if alpha == 1 else alpha * product  # A factor of one must not take integers through floats.
    if c is None or beta == 0:
        return product
    return product + xp.broadcast_to(c if beta == 1 else beta * c, product.shape)


@kernel("onnx.Einsum")
def einsum(xp: Namespace, *operands: Array, equation: str) -> Array:
    return xp.einsum(equation.replace(" ", ""), *operands, optimize=len(operands) > 1)


@kernel("onnx.Det")
def det(xp: Namespace, x: Array) -> Array:
    return xp.linalg.det(x)
