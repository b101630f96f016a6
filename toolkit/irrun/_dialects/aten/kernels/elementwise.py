"""How an elementwise op gets its operands, and the registration of those that are one function of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ...._graph.types import is_narrow
from ...registry import Array, Namespace, kernel
from .promotion import FLOAT32, promote

_F = TypeVar("_F", bound=Callable[..., Any])


def widened(x: Array) -> Array:
    return x.astype(FLOAT32) if x is not None and is_narrow(x.dtype) else x


def operands(xp: Namespace, *values: Any, to_float: bool = False) -> list[Array]:
    """`values` rounded to their common dtype and only then widened, so that bf16 `x == 0.1` can be true."""
    return [widened(value) for value in promote(xp, *values, to_float=to_float)]


def overloads(names: str, kinds: str = "default") -> list[str]:
    """Each overload in `kinds` of each ATen op in `names`."""
    return [f"aten.{name}.{kind}" for name in names.split() for kind in kinds.split()]


def elementwise(*ops: str, to_float: bool = False) -> Callable[[_F], _F]:
    """Register a function whose positional arguments all take part in type promotion."""

    def register(function: _F) -> _F:
        def promoted(xp: Namespace, *values: Any, **options: Any) -> Any:
            return function(xp, *operands(xp, *values, to_float=to_float), **options)

        promoted.__qualname__ = function.__qualname__
        kernel(*ops, widen=False)(promoted)
        return function

    return register


def same_as(name: str) -> Callable[..., Array]:
    """The kernel of an op that the namespace has under `name`."""
    return lambda xp, *arrays: getattr(xp, name)(*arrays)
