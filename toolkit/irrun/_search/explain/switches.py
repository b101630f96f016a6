"""The backend's own switches, in the words of an explanation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._compilers.backend import Backend, switches_of
from ..._graph.program import Program
from ..._support.markdown import inline


def switched(backend: Backend, program: Program) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    """For each switch: the change, the sentence for when it is a cure, and its options."""
    for switch in switches_of(backend, program):
        setting = inline(", ".join(f"{name}={value!r}" for name, value in switch.options.items()))
        verb = "Turning" if switch.name.endswith((" off", " on")) else "Switching to"
        yield switch.name, f"{verb} {switch.name} cures it: {setting}.", switch.options
