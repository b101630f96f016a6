"""JAX's functions and stages, and modules of MLIR's bindings, as text for our own readers."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._support.errors import IrrunError, summarize
from . import parts
from .input_files import ordered, ordered_for
from .jit.call import Flat, JaxCall, as_passed, with_call, without_static
from .jit.callbacks import Callbacks
from .jit.options import of_config, of_executable


class Opened(NamedTuple):
    """A source's IR, and the arguments for that."""

    parts: list[parts.Part]
    args: Any
    kwargs: Mapping[str, Any] | None


def is_jax_source(source: Any, args: Any = None, kwargs: Mapping[str, Any] | None = None) -> bool:
    """Whether it is one of JAX's functions or stages, or a module of MLIR's bindings. Imports neither."""
    return _is_mlir_module(source) or _is_stage(source) or is_jax_function(source, args, kwargs)


def is_jax_function(source: Any, args: Any = None, kwargs: Mapping[str, Any] | None = None) -> bool:
    """Whether it is jitted, or a plain function that takes JAX arrays, or on other arrays uses JAX and not PyTorch."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax is None or not callable(source) or isinstance(source, type) or _is_stage(source):
        return False
    if isinstance(source, jax.stages.Wrapped):
        return True
    given = jax.tree.leaves((args, kwargs))
    if torch and (isinstance(source, torch.nn.Module) or any(map(torch.is_tensor, given))):
        return False
    if torch is None or any(isinstance(leaf, jax.Array) for leaf in given):
        return True
    from .._guest.modules import variables

    used = {_package_of(value) for _, value in variables(source)}
    return "torch" not in used and not used.isdisjoint(("jax", "jaxlib"))


def opened(source: Any, args: Any, kwargs: Mapping[str, Any] | None) -> Opened:
    """A mapping as `args` holds keywords. Arguments for a module of MLIR's own bindings are the IR's."""
    name = f"<{type(source).__name__}>"
    if _is_mlir_module(source):
        return Opened(parts.of_text(source.operation.get_asm(enable_debug_info=True), name), args, kwargs)
    import jax

    is_function = not _is_stage(source)
    is_given = is_function or args is not None or bool(kwargs)
    args, kwargs = as_call(source, args, kwargs) if is_function else _positional_and_named(ordered(args, ()), kwargs)
    static: dict[int | str, Any] = static_arguments(source, args, kwargs) if is_function else {}
    stage = _lowered(source, args, kwargs) if is_function or isinstance(source, jax.stages.Traced) else source
    text, call = _text_and_call(stage)
    call = replace(call, static={key: repr(value) for key, value in static.items()})
    if isinstance(stage, jax.stages.Compiled):
        found = [replace(part, read=functools.partial(_with_call, part, call)) for part in parts.of_text(text, name)]
    else:
        found = parts.of_jax(text, name, call)
    if not is_given:
        return Opened(found, None, None)
    leaves, tree = jax.tree.flatten(without_static(static, args, kwargs))
    if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves):
        raise IrrunError("Arguments must hold values. With shapes alone, pass `function.lower(...)` and no args.")
    if not args and tree != stage.in_tree and not isinstance(stage, jax.stages.Compiled):
        return Opened(found, kwargs, None)  # They go by the names of the program's inputs.
    if isinstance(stage, jax.stages.Compiled) and not all(
        each.is_fully_replicated for each in jax.tree.leaves(stage.input_shardings)
    ):
        raise IrrunError("A compiled sharded function holds only one device's part. Pass it jitted or lowered.")
    avals = jax.tree.leaves(stage.in_avals)
    if len(leaves) != len(avals):
        raise IrrunError(f"The function takes {len(avals)} array(s), static arguments apart, but got {len(leaves)}.")
    flat = tuple(as_passed(leaves[index], avals[index].dtype) for index in call.kept)  # JAX drops unused arguments.
    if isinstance(stage, jax.export.Exported) and len(stage.platforms) > 1:
        flat = (np.asarray(stage.platforms.index("cpu") if "cpu" in stage.platforms else 0, np.int32), *flat)
    return Opened(found, Flat(flat), None)


def as_call(function: Any, args: Any, kwargs: Mapping[str, Any] | None) -> tuple[tuple, dict[str, Any]]:
    """The positional and the keyword arguments of a call of the function."""
    return _positional_and_named(ordered_for(function, args), kwargs)


def jitted(function: Any) -> Any:
    import jax

    return function if isinstance(function, jax.stages.Wrapped) or _is_pmap(function) else jax.jit(function)


def _positional_and_named(args: Any, kwargs: Mapping[str, Any] | None) -> tuple[tuple, dict[str, Any]]:
    if isinstance(args, Mapping):
        return (), {**args, **(kwargs or {})}
    return tuple(args or ()), dict(kwargs or {})


def _lowered(source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    import jax

    try:
        return source.lower() if isinstance(source, jax.stages.Traced) else jitted(source).lower(*args, **kwargs)
    except Exception as error:
        advice = "" if args or kwargs else " Pass args, or lower the function first."
        raise IrrunError(f"JAX cannot lower the function: {summarize(error)}{advice}") from error


def _text_and_call(stage: Any) -> tuple[str, JaxCall]:
    import jax

    if isinstance(stage, jax.export.Exported):
        text, kept, functions = stage.mlir_module(), stage.module_kept_var_idx, ()
        options, platforms = of_config(()), stage.platforms
    elif isinstance(stage, jax.stages.Compiled):
        executable: Any = stage._executable
        text, kept = _optimized_hlo(stage), executable._kept_var_idx
        functions = getattr(executable._unloaded_executable, "host_callbacks", ())
        options, platforms = of_executable(executable.xla_executable), (executable.xla_executable.client.platform,)
    else:
        lowering = stage._lowering
        text, kept = stage.as_text(debug_info=True), lowering.compile_args["kept_var_idx"]
        functions = lowering.compile_args["host_callbacks"]
        options, platforms = of_config(lowering._compiler_options_kvs), lowering._platforms
    callbacks = Callbacks.of(functions) if functions else None
    return text, JaxCall(options, callbacks, tuple(platforms), {}, str(stage.in_tree), tuple(sorted(kept)))


def _with_call(part: parts.Part, call: JaxCall) -> Any:
    document = part.read()
    return replace(document, build=lambda name: with_call(document.build(name), call))


def _optimized_hlo(compiled: Any) -> str:
    from jaxlib import xla_client

    options = xla_client.hlo.HloPrintOptions()
    options.print_large_constants = True  # `as_text` leaves them out.
    return compiled.runtime_executable().hlo_modules()[0].to_string(options)


def static_arguments(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int | str, Any]:
    """The static arguments, by position or name."""
    info = getattr(function, "_jit_info", None)
    numbers, names = getattr(info, "static_argnums", ()), getattr(info, "static_argnames", ())
    if _is_pmap(function):
        infer = inspect.getclosurevars(function).nonlocals.get("infer_params")
        numbers = inspect.getclosurevars(infer).nonlocals.get("static_broadcasted_tuple", ()) if infer else ()
    positions = {index % len(args) for index in numbers if -len(args) <= index < len(args)}
    return {index: args[index] for index in positions} | {name: kwargs[name] for name in names if name in kwargs}


def _is_stage(source: Any) -> bool:
    jax = sys.modules.get("jax")
    stages = (jax.stages.Traced, jax.stages.Lowered, jax.stages.Compiled, jax.export.Exported) if jax else ()
    return isinstance(source, stages)


def _is_pmap(function: Any) -> bool:
    return inspect.isfunction(function) and _package_of(function) == "jax" and hasattr(function, "lower")


def _package_of(value: Any) -> str:
    """A wrapper such as that of `jax.grad` has the name and the module of what it wraps, but its own globals."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    name = value.__globals__.get("__name__", "") if inspect.isfunction(value) else type(value).__module__
    return str(name).partition(".")[0]


def _is_mlir_module(source: Any) -> bool:
    """Each compiler ships its own copy of the bindings, so there is no one class to ask."""
    return "_mlir" in type(source).__module__ and type(source).__name__ in ("Module", "ModuleOp")
