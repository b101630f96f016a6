"""The `_foreach_` ops of optimizers: the kernel of a plain op, for each tensor of a list."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...registry import KERNELS, Array, Namespace, Updated, kernel
from ...results import widen

_UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg reciprocal
round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc zero"""
_LISTS = "Scalar List ScalarList"


def _plain(op: str) -> Callable[..., Array]:
    """Looked up when it is called, since its module may not have been imported yet."""

    def call(xp: Namespace, *arguments: Any, **options: Any) -> Array:
        found = KERNELS[f"aten.{op}"]
        return found.function(xp, *(map(widen, arguments) if found.widen else arguments), **options)

    return call


def _register(name: str, overloads: str, function: Callable[..., Array], in_place: bool = True) -> None:
    def foreach(xp: Namespace, *arguments: Any, **options: Any) -> list[Array]:
        count = len(next(each for each in arguments if isinstance(each, tuple)))
        columns = [each if isinstance(each, tuple) else (each,) * count for each in arguments]
        return [function(xp, *row, **options) for row in zip(*columns, strict=True)]

    def foreach_(xp: Namespace, *arguments: Any, **options: Any) -> Updated:
        return Updated((), {"self": foreach(xp, *arguments, **options)})

    kernel(*(f"aten._foreach_{name}.{each}" for each in overloads.split()), widen=False)(foreach)
    if in_place:
        kernel(*(f"aten._foreach_{name}_.{each}" for each in overloads.split()), widen=False)(foreach_)


def _scaling(op: str) -> Callable[..., Array]:
    return lambda xp, x, first, second, value: _plain(op)(xp, x, first, second, value=value)


for _name in _UNARY.split():
    _register(_name, "default", _plain(f"{_name}.default"))
for _name in ("add", "mul", "div"):
    _register(_name, f"{_LISTS} Tensor", _plain(f"{_name}.Tensor"))
for _name in ("addcmul", "addcdiv"):
    _register(_name, "Scalar ScalarList", _scaling(f"{_name}.default"))
for _name, _op in (("maximum", "maximum"), ("clamp_min", "maximum"), ("minimum", "minimum"), ("clamp_max", "minimum")):
    _register(_name, _LISTS, _plain(f"{_op}.default"))
_register("sub", _LISTS, _plain("sub.Tensor"))
_register("lerp", _LISTS, _plain("lerp.Tensor"))
_register("pow", _LISTS, _plain("pow.Tensor_Tensor"))
_register("pow", "ScalarAndTensor", _plain("pow.Scalar"), in_place=False)
_register("copy", "default", _plain("copy.default"))
_register("max", "default", _plain("max.default"), in_place=False)
_register(
    "norm",
    "Scalar",
    lambda xp, x, order, dtype: _plain("linalg_vector_norm.default")(xp, x, order, dtype=dtype),
    in_place=False,
)
