"""The options that JAX compiles a function with, as `compiler_options` would spell them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

# Settings of JAX's config that are options too, with their defaults.
_EFFORTS = {
    "exec_time_optimization_effort": 0.0,
    "memory_fitting_effort": 0.0,
    "optimization_level": "UNKNOWN",
    "memory_fitting_level": "O2",
}
_COMPILE_OPTIONS = 2  # The field of a serialized executable.


def of_config(own: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Those that JAX's config now sets, and a function's `own`."""
    import jax
    from jax._src.config import EffortLevel

    options = {}
    for name, default in _EFFORTS.items():
        if (value := jax.config.values[f"jax_{name}"]) != default:
            options[name] = EffortLevel(value) if isinstance(value, str) else value
    if jax.config.values["jax_disable_most_optimizations"]:
        options |= {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    return {name: getattr(value, "value", value) for name, value in {**options, **dict(own)}.items()}


def of_executable(executable: Any) -> dict[str, Any]:
    """Those of `Lowered.compile`, which only the serialized executable still has. None can be had of some devices."""
    from jaxlib import xla_client

    with contextlib.suppress(RuntimeError, LookupError):
        data = memoryview(executable.serialize())
        size, start = _varint(data, 0)  # A header comes first.
        options = dict(_fields(data[start + size :]))[_COMPILE_OPTIONS]
        return dict(xla_client.CompileOptions.ParseFromString(bytes(options)).env_option_overrides)
    return {}


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and the bytes of each field of a protobuf message whose fields are all strings or messages."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        size, at = _varint(data, at)
        yield key >> 3, data[at : at + size]
        at += size if key & 7 else 0


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """A number, and the offset after it."""
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1
