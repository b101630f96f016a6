"""Rewrites of any op: barriers before and after it, and casts round it."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ...._graph.types import TensorType
from .basic import barrier, loop, wide_dtype
from .equivalence import equivalence
from .original import ASSOCIATIVE, ELEMENTWISE, Dtypes, Original, names
from .tensor import Tensor, constant, full, make_complex, only_if

_MOVING = names(
    """broadcast broadcast_in_dim concatenate dynamic_broadcast_in_dim dynamic_gather dynamic_pad dynamic_reshape
    dynamic_slice dynamic_update_slice gather pad real_dynamic_slice reshape reverse slice
    torch_index_select transpose"""
)
_FOLDING = names("reduce reduce_window scatter")
_PRODUCTS = names("dot dot_general convolution dynamic_conv")
_ORDERING = names("compare select clamp maximum minimum sort top_k topk select_and_scatter")
_LOGICAL = names("and or xor not")
_WRAPPING = names("add subtract multiply negate") | _LOGICAL  # The low bits of a result hang on no higher ones.
_ON_BITS = names("bitcast_convert reduce_precision next_after")
_ON_FLOATS = (
    (ELEMENTWISE - _ON_BITS)
    | _MOVING
    | _FOLDING
    | _PRODUCTS
    | _ORDERING
    | names("iota map fft cholesky triangular_solve batch_norm_inference batch_norm_training batch_norm_grad")
)
_ON_INTEGERS = _MOVING | _FOLDING | _PRODUCTS | _ORDERING | _WRAPPING | names("abs sign divide remainder iota")


@equivalence("followed by a barrier", "*", is_barrier=True)
def barrier_after(*operands: Tensor, op: Original) -> list[Tensor]:
    return barrier(*op.again(operands))


@equivalence("preceded by a barrier", "*", is_barrier=True)
def barrier_before(*operands: Tensor, op: Original) -> list[Tensor]:
    """Constant integers stay in sight, since they may be sizes that a compiler has to know."""
    hidden = [
        each
        for each, value in zip(operands, op.site.constants, strict=True)
        if isinstance(each.type, TensorType) and not (value is not None and "dynamic_" in op.name and each.kind in "iu")
    ]
    only_if(hidden)
    behind = dict(zip(hidden, barrier(*hidden), strict=True))
    return op.again([behind.get(each, each) for each in operands])


@equivalence("followed by a loop of one turn", "*", is_barrier=True)
def loop_after(*operands: Tensor, op: Original) -> list[Tensor]:
    """XLA drops barriers before it fuses, but fuses nothing across a loop.

    The loop's bound is behind a barrier and its body swaps two copies, so that it is not seen to do nothing.
    """
    results = op.again(operands)
    only_if(all(each.size for each in results))
    count = len(results)

    def swapped(turn: Tensor, *copies: Tensor) -> list[Tensor]:
        return [*copies[count:], *copies[:count]]

    return loop(barrier(constant(1, "int32"))[0], swapped, [*results, *results])[:count]


def _cast(op: Original, allowed: Collection[str], dtype_for: Callable[[Tensor], str | None]) -> list[Tensor]:
    """The op with other dtypes, if it and the ops of its bodies are all `allowed`."""
    only_if(all(name in allowed for name in (op.name, *_inner_ops(op))))
    found = {each.dtype: dtype_for(each) for each in (*op.operands, *op.results)}
    dtypes: Dtypes = {old: new for old, new in found.items() if new and new != old}
    only_if(dtypes)
    return op.again([each.astype(dtypes.get(each.dtype, each.dtype)) for each in op.operands], dtypes)


def _inner_ops(op: Original) -> set[str]:
    return {name for region in op.regions for name in region.ops}


@equivalence("computed in float32", "*")
def in_float32(*_: Tensor, op: Original) -> list[Tensor]:
    """A convert is left alone in a body, where it is there to round."""
    only_if("convert" not in _inner_ops(op))
    if op.name == "convert":
        only_if("float32" not in (op.operands[0].dtype, op.result.dtype))
    return _cast(op, _ON_FLOATS, lambda x: wide_dtype(x) if x.kind == "f" else None)


@equivalence("computed in 32-bit integers", "*")
def in_int32(*_: Tensor, op: Original) -> list[Tensor]:
    """A body must not both overflow and compare: the narrow numbers would have wrapped in between."""
    inner = _inner_ops(op)
    only_if(inner <= _WRAPPING or inner <= _ORDERING | _LOGICAL or op.name == "select_and_scatter")
    only_if(all(set(each.ops) <= _WRAPPING or set(each.ops) <= _ORDERING | _LOGICAL for each in op.regions))
    only_if("not" not in inner and all(each.dtype == op.result.dtype for each in op.operands[:1] if op.regions))
    return _cast(op, _ON_INTEGERS, lambda x: wide_dtype(x) if x.kind in "iu" else None)


@equivalence("computed on integers in place of booleans", "*")
def booleans_as_integers(*_: Tensor, op: Original) -> list[Tensor]:
    only_if(op.name not in ASSOCIATIVE and all(region.combiner or not region.ops for region in op.regions))
    return _cast(op, _MOVING | _FOLDING | _PRODUCTS | ASSOCIATIVE, lambda x: "int32" if x.kind == "b" else None)


@equivalence("computed in single precision", "*", lossy=True)
def in_single_precision(*_: Tensor, op: Original) -> list[Tensor]:
    return _cast(op, _ON_FLOATS - {"convert"}, lambda x: {"float64": "float32", "complex128": "complex64"}.get(x.dtype))


@equivalence("computed in 32 bits", "*", caveat="is wrong for integers that need more than 32 bits")
def in_32_bits(*_: Tensor, op: Original) -> list[Tensor]:
    return _cast(op, _ON_INTEGERS - {"not"}, lambda x: {"int64": "int32", "uint64": "uint32"}.get(x.dtype))


@equivalence("applied to the real and the imaginary parts", "*")
def on_each_part(*operands: Tensor, op: Original) -> list[Tensor]:
    only_if(op.name in _MOVING | _FOLDING | names("select add subtract negate"))
    only_if(op.result.kind == "c" and all(region.combiner == "add" or not region.ops for region in op.regions))
    only_if(all(each.dtype == op.result.dtype for each in (*operands, *op.results) if each.kind in "fc"))
    dtypes = {op.result.dtype: op.result.real.dtype}
    real = op.again([each.real for each in operands], dtypes)
    imag = op.again([each.imag if each.kind == "c" else each for each in operands], dtypes)
    return list(map(make_complex, real, imag))


@equivalence("left out, as its results are empty", "*")
def without_elements(*_: Tensor, op: Original) -> list[Tensor]:
    only_if(op.name in _ON_FLOATS | _ON_INTEGERS | ELEMENTWISE and not any(each.size for each in op.results))
    return [full(each.shape, 0, each.dtype) for each in op.results]


@equivalence("replaced by its decomposition", "composite")
def decomposed(*operands: Tensor, op: Original) -> list[Tensor]:
    return op.evaluated(op.site.node.regions[0], operands, {})
