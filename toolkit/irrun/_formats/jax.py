"""JAX's functions and stages, and modules of MLIR's bindings, as text for our own readers."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._support.errors import IrrunError, summarize
from .input_files import ordered, ordered_for


def is_jax_source(source: Any) -> bool:
    """Whether it is one of JAX's functions or stages, or a module of MLIR's bindings. Imports neither."""
    if _is_mlir_module(source):
        return True
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(
        source, (jax.stages.Wrapped, jax.stages.Traced, jax.stages.Lowered, jax.stages.Compiled, jax.export.Exported)
    )


def text_of(source: Any, args: Any, kwargs: Mapping[str, Any] | None = None) -> tuple[str, tuple[Any, ...] | None]:
    """The IR, and one array for each of its inputs if there are arguments. A mapping as `args` holds keywords."""
    if _is_mlir_module(source):
        return source.operation.get_asm(enable_debug_info=True), None
    import jax

    args = ordered_for(source, args) if isinstance(source, jax.stages.Wrapped) else ordered(args, ())
    given = args is not None or bool(kwargs)
    if isinstance(args, Mapping):
        args, kwargs = (), {**args, **(kwargs or {})}
    args, kwargs = tuple(args or ()), dict(kwargs or {})
    if isinstance(source, jax.export.Exported):
        text, kept = source.mlir_module(), source.module_kept_var_idx
    elif isinstance(source, jax.stages.Compiled):
        executable: Any = source._executable
        text, kept = _optimized_hlo(source), executable._kept_var_idx
    else:
        try:
            if isinstance(source, jax.stages.Wrapped):
                function, source, given = source, source.trace(*args, **kwargs), True
                args, kwargs = _without_static(function, args, kwargs)
            source = source.lower() if isinstance(source, jax.stages.Traced) else source
        except Exception as error:
            advice = "" if args or kwargs else " Pass args, or lower the function first."
            raise IrrunError(f"JAX cannot lower the function: {summarize(error)}{advice}") from error
        text, kept = source.as_text(debug_info=True), source._lowering.compile_args["kept_var_idx"]
    if not given:
        return text, None
    leaves = jax.tree.leaves((args, kwargs))
    if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves):
        raise IrrunError("Arguments must hold values. With shapes alone, pass `function.lower(...)` and no args.")
    avals = jax.tree.leaves(source.in_avals)
    if len(leaves) != len(avals):
        raise IrrunError(f"The function takes {len(avals)} array(s), static arguments apart, but got {len(leaves)}.")
    flat = tuple(_as_passed(leaves[index], avals[index]) for index in sorted(kept))  # JAX drops unused arguments.
    if isinstance(source, jax.export.Exported) and len(source.platforms) > 1:
        flat = (np.asarray(source.platforms.index("cpu") if "cpu" in source.platforms else 0, np.int32), *flat)
    return text, flat


def _is_mlir_module(source: Any) -> bool:
    """Each compiler ships its own copy of the bindings, so there is no one class to ask."""
    return "_mlir" in type(source).__module__ and type(source).__name__ in ("Module", "ModuleOp")


def _optimized_hlo(compiled: Any) -> str:
    from jaxlib import xla_client

    options = xla_client.hlo.HloPrintOptions()
    options.print_large_constants = True  # `as_text` leaves them out.
    return compiled.runtime_executable().hlo_modules()[0].to_string(options)


def _without_static(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[tuple, dict]:
    info = getattr(function, "_jit_info", None)
    positions = {index % max(len(args), 1) for index in getattr(info, "static_argnums", ()) if index < len(args)}
    names = getattr(info, "static_argnames", ())
    return (
        tuple(value for index, value in enumerate(args) if index not in positions),
        {name: value for name, value in kwargs.items() if name not in names},
    )


def _as_passed(leaf: Any, aval: Any) -> np.ndarray:
    """What the program receives: JAX unwraps keys, types Python's numbers, and narrows 64-bit arrays by default."""
    import jax

    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(leaf))
    array = np.asarray(leaf)
    is_weak = isinstance(leaf, int | float | complex) and np.can_cast(array.dtype, aval.dtype, "same_kind")
    return array.astype(aval.dtype) if is_weak or jax.dtypes.canonicalize_dtype(array.dtype) == aval.dtype else array
