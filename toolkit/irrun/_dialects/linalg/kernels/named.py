"""The named ops of linalg. Each casts its operands to the type of its result, as signed numbers unless it says not."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._formats.mlir.affine import AffineMap, Expression, affine_map
from ...._graph.model import Node
from ...._graph.types import TensorType, is_integer
from ...._support.errors import IrrunError
from ...registry import KERNELS, Array, Namespace, NotCovered, kernel
from ...stablehlo.kernels.elements import from_bits, native, to_bits
from ..loops import Loops
from ..ops import WINDOWED
from .arith import signed_cast

Tensors = Sequence[Array]

_PRODUCTS = {
    "matmul": "mk,kn->mn",
    "matmul_transpose_a": "km,kn->mn",
    "matmul_transpose_b": "mk,nk->mn",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "dot": "k,k->",
    "mmt4d": "MKmk,NKnk->MNmn",
    "batch_reduce_matmul": "bmk,bkn->mn",
}
_PRODUCTS |= {f"batch_{name}": re.sub(r"(^|,|>)", r"\1b", each) for name, each in _PRODUCTS.items() if "b" not in each}
_PRODUCTS |= {f"quantized_{name}": _PRODUCTS[name] for name in ("matmul", "batch_matmul")}
_ELEMENTWISE = {
    **{
        name: f"math.{name}"
        for name in ("exp", "log", "ceil", "floor", "round", "sqrt", "rsqrt", "tanh", "erf", "powf")
    },
    "add": "stablehlo.add",
    "sub": "stablehlo.subtract",
    "mul": "stablehlo.multiply",
    "div": "stablehlo.divide",
    **{name: f"stablehlo.{name[:3]}imum" for name in ("max", "min", "max_signed", "min_signed")},
    "max_unsigned": "arith.maxui",
    "min_unsigned": "arith.minui",
    "div_unsigned": "arith.divui",
    "abs": "math.absf",
    "negf": "arith.negf",
    "square": "chlo.square",
    "select": "arith.select",
    "reciprocal": "",
}


def _cast(operand: Array, out: Array, is_unsigned: Any = False) -> Array:
    if operand.dtype == out.dtype:
        return operand
    is_bits = "unsigned" in str(is_unsigned) or is_unsigned is True
    source = to_bits(operand) if is_bits and (is_integer(operand.dtype) or operand.dtype == bool) else operand
    return signed_cast(np, source, result_type=TensorType(out.dtype.name, ()))


@kernel("linalg.fill", widen=False)
def fill(xp: Namespace, *, ins: Tensors, outs: Tensors) -> Array:
    return np.broadcast_to(_cast(ins[0], outs[0]), outs[0].shape)


@kernel("linalg.copy", widen=False)
def copy(xp: Namespace, *, ins: Tensors, outs: Tensors, cast: str = "") -> Array:
    return _like(_cast(ins[0], outs[0], cast), outs[0])


@kernel("linalg.transpose", widen=False)
def transpose(xp: Namespace, *, ins: Tensors, outs: Tensors, permutation: Sequence[int]) -> Array:
    return _like(ins[0].transpose(permutation), outs[0])


@kernel("linalg.broadcast", widen=False)
def broadcast(xp: Namespace, *, ins: Tensors, outs: Tensors, dimensions: Sequence[int]) -> Array:
    kept = [size for axis, size in enumerate(outs[0].shape) if axis not in dimensions]
    if kept != list(ins[0].shape):
        raise IrrunError(f"Its operand has the shape {list(ins[0].shape)}, where its result has {kept}.")
    return np.broadcast_to(np.expand_dims(ins[0], tuple(dimensions)), outs[0].shape)


@kernel("linalg.softmax", widen=False)
def softmax(xp: Namespace, *, ins: Tensors, outs: Tensors, dimension: int) -> Array:
    x = native(ins[0])
    powers = np.exp(x - x.max(dimension, keepdims=True, initial=-np.inf))
    return _like(powers / powers.sum(dimension, keepdims=True), outs[0])


def _like(result: Array, out: Array) -> Array:
    if result.shape != out.shape:
        raise IrrunError(f"Its result has the shape {list(result.shape)}, and its `outs` {list(out.shape)}.")
    return result


def elementwise(
    name: str, xp: Namespace, *, ins: Tensors, outs: Tensors, node: Node, indexing_maps: Any = (), cast: str = ""
) -> Array:
    """Without a `name`, an attribute says which function it is."""
    name = name or re.sub(r".*<|>", "", str(node.attrs.get("kind", node.attrs.get("fun", ""))))
    if name not in _ELEMENTWISE:
        raise NotCovered(f"It has no kernel for the function {name!r}.")
    rank, out = outs[0].ndim, outs[0]
    maps = list(map(affine_map, indexing_maps)) or [AffineMap.picking(rank, range(x.ndim)) for x in (*ins, out)]
    if (loops := Loops(maps, [*ins, out])).is_empty:
        return out
    views = np.broadcast_arrays(*map(loops.view, range(len(ins))))
    given = [x if name == "select" and not at else _cast(x, out, cast) for at, x in enumerate(views)]
    if name == "reciprocal":
        return loops.written(len(ins), np.asarray(1 / native(given[0])))
    return loops.written(len(ins), KERNELS[_ELEMENTWISE[name]].function(np, *given))


def product(
    letters: str, xp: Namespace, *, ins: Tensors, outs: Tensors, indexing_maps: Any = (), cast: str = ""
) -> Array:
    names = sorted(set(letters) - set(",->"))
    maps = [AffineMap.picking(len(names), list(map(names.index, each))) for each in re.split(",|->", letters)]
    return _contracted(list(map(affine_map, indexing_maps)) or maps, ins, outs[0], cast)


def _contracted(maps: Sequence[AffineMap], ins: Tensors, out: Array, cast: str = "") -> Array:
    """Two more operands are the zero points of the first two."""
    left, right, *zeros = (_cast(each, out, cast) for each in ins)
    if zeros:
        left, right = left - zeros[0], right - zeros[1]
    loops = Loops(maps, [left, right, out])
    return out if loops.is_empty else loops.written(2, loops.contracted(*map(loops.view, range(3))))


@kernel("linalg.windowed", widen=False)
def windowed(xp: Namespace, *, ins: Tensors, outs: Tensors, node: Node, strides: Any = 1, dilations: Any = 1) -> Array:
    """A convolution or a pooling, of any of the layouts that a name can spell."""
    name, out = WINDOWED.fullmatch(node.op), outs[0]
    assert name is not None
    source = name["input"] or name["pooled"] or "dhw"[-int(name["rank"]) :]
    spatial = [letter for letter in source if letter in "dhw"]
    window = "".join(each.upper() if each in spatial else each for each in name["filter"] or spatial)
    result = source.replace("c", "f") if "f" in window else source + "m" * ("m" in window)
    letters = sorted({*source, *window, *result})
    steps, gaps = (
        dict(zip(spatial, np.resize(each, len(spatial)).tolist(), strict=True)) for each in (strides, dilations)
    )

    def place(letter: str) -> Expression:
        if letter not in spatial:
            return Expression.sum_of((letters.index(letter), 1))
        return Expression.sum_of((letters.index(letter), steps[letter]), (letters.index(letter.upper()), gaps[letter]))

    maps = [AffineMap(len(letters), tuple(map(place, source)))]
    maps += [AffineMap.picking(len(letters), list(map(letters.index, each))) for each in (window, result)]
    if not name["combiner"]:
        return _contracted(maps, ins, out)
    is_bits = bool(name["unsigned"]) and is_integer(out.dtype)
    operand, initial = (to_bits(x) if is_bits else x for x in (_cast(ins[0], out, is_bits), out))
    if (loops := Loops(maps, [operand, ins[1], initial])).is_empty:
        return out
    combine = {"sum": np.add, "max": np.maximum, "min": np.minimum}[name["combiner"]]
    pooled = loops.written(2, loops.folded(combine, loops.view(0), loops.view(2)))
    return from_bits(np, pooled, out.dtype) if is_bits else pooled


for _name, _letters in {**_PRODUCTS, "contract": ""}.items():
    kernel(f"linalg.{_name}", widen=False)(partial(product, _letters))
for _name in _ELEMENTWISE:
    kernel(f"linalg.{_name}", widen=False)(partial(elementwise, _name))
kernel("linalg.elementwise", "linalg.elemwise_unary", "linalg.elemwise_binary", widen=False)(partial(elementwise, ""))
