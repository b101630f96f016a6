"""`JaxCall`: what JAX hands to XLA beside a function's IR, and how the function is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._graph.model import Value
from ..._graph.program import Program, derive, format_of
from ..._graph.types import TensorType, dtype_named
from .callbacks import Callbacks


class Flat(tuple[Any, ...]):
    """Arguments that are the program's already, and no longer the function's."""


@dataclass(frozen=True, eq=False)
class JaxCall:
    """It is plain data, and every cut of the program keeps it."""

    options: Mapping[str, Any] = field(default_factory=dict)  # XLA's, from `compiler_options` and JAX's config.
    callbacks: Callbacks | None = None
    platforms: tuple[str, ...] = ("cpu",)  # What it was lowered for.

    # The arguments. `static` has the `repr` of each static one, by position or name; `tree` spells the pytree of the
    # rest, and `kept` has the positions of those of its leaves that the program takes.
    static: Mapping[int | str, str] = field(default_factory=dict)
    tree: str = ""
    kept: tuple[int, ...] = ()

    def flattened(self, inputs: Sequence[Value], args: Any, kwargs: Mapping[str, Any] | None) -> tuple[Any, Any]:
        """`args` and `kwargs` for the program's `inputs`, where they are the function's. Otherwise as they are."""
        if isinstance(args, Flat):
            return args, kwargs
        import jax

        tensors = {value.name: value.type for value in inputs if isinstance(value.type, TensorType)}
        positional, named = ((), {**args, **(kwargs or {})}) if isinstance(args, Mapping) else (args, kwargs or {})
        given = {**dict(enumerate(positional)), **named}
        if all(key in given and repr(given[key]) == value for key, value in self.static.items()):
            leaves, tree = jax.tree.flatten(without_static(self.static, positional, named))
            if str(tree) == self.tree and len(self.kept) == len(tensors):
                pairs = zip(self.kept, tensors.values(), strict=True)
                return tuple(as_passed(leaves[index], dtype_named(type.dtype)) for index, type in pairs), None
        if positional:
            return args, kwargs
        by_path: dict[str, Any] = {}
        for name, value in named.items():
            found = {f"{name}{jax.tree_util.keystr(path)}": leaf for path, leaf in jax.tree.leaves_with_path(value)}
            used = {path: leaf for path, leaf in found.items() if path in tensors}
            by_path |= {path: as_passed(leaf, dtype_named(tensors[path].dtype)) for path, leaf in used.items()}
            if not used:
                by_path[name] = value
        return by_path, None


def call_of(program: Program) -> JaxCall | None:
    """None unless the program, or the one that it was cut from, came from a live JAX function."""
    return getattr(format_of(program), "jax_call", None)


def with_call(program: Program, call: JaxCall | None) -> Program:
    if call is None:
        return program
    format: Any = copy(format_of(program))
    format.jax_call = call
    return derive(program, format=format)


def without_static(static: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[tuple, dict]:
    """The arguments but for those whose positions or names are in `static`."""
    return (
        tuple(value for index, value in enumerate(args) if index not in static),
        {name: value for name, value in kwargs.items() if name not in static},
    )


def as_passed(leaf: Any, dtype: Any) -> np.ndarray:
    """What the program receives: JAX unwraps keys, types Python's numbers, and narrows 64-bit arrays by default."""
    import jax

    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(leaf))
    array = np.asarray(leaf[...] if isinstance(leaf, jax.Ref) else leaf)
    if array.dtype.kind in "OSU":
        return array
    is_weak = isinstance(leaf, int | float | complex) and np.can_cast(array.dtype, dtype, "same_kind")
    return array.astype(dtype) if is_weak or jax.dtypes.canonicalize_dtype(array.dtype) == dtype else array
