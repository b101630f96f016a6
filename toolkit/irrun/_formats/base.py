"""What all formats do alike."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._graph.model import Value
from .._graph.program import Program
from .._support.errors import IrrunError
from .._support.files import replacing
from .coerce import coerced, grouped, may_be_left_out
from .generate import generate_inputs
from .inputs import in_order


class BaseFormat:
    def to_svg(self, program: Program) -> str:
        from .._views.drawing import draw

        return draw(program)

    def save(self, program: Program, path: Path) -> None:
        with replacing(path.expanduser()) as file:
            file.write(program.to_text().encode())

    def describe(self, program: Program) -> dict[str, Any]:
        raise IrrunError(f"No backend takes {program.format} programs.")

    def for_compiler(self, program: Program) -> bytes:
        return program.to_text().encode()

    def can_hold(self, value: Value, content: Any, *, constant: bool) -> bool:
        if isinstance(content, tuple):
            return all(self.can_hold(value, item, constant=constant) for item in content)
        return isinstance(content, np.ndarray) or (isinstance(content, list) and not constant)

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        return generate_inputs(program)

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """`args` in the order of the inputs, or by their names, as arrays of the declared types."""
        inputs = program.entry.inputs
        if not isinstance(args, Mapping) and not kwargs:
            args = grouped(inputs, args)
        signless = program.format in ("stablehlo", "mlir")
        given = in_order(inputs, args, kwargs, [value.name for value in inputs if may_be_left_out(value.type)])
        return [coerced(each, value.type, value.name, signless) for value, each in zip(inputs, given, strict=True)]
