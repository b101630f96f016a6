"""What all formats do alike."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import IrrunError
from .._files import replacing
from .._graph.program import Program
from .generate import generate_inputs


class BaseFormat:
    def to_svg(self, program: Program) -> str:
        from .._draw import draw

        return draw(program)

    def save(self, program: Program, path: Path) -> None:
        with replacing(path.expanduser()) as file:
            file.write(program.to_text().encode())

    def describe(self, program: Program) -> dict[str, Any]:
        raise IrrunError(f"No backend takes {program.format} programs.")

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        return generate_inputs(program)

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """`args` in the order of the inputs, or by their names."""
        names = [value.name for value in program.entry.inputs]
        takes = f"The program takes {len(names)} input(s) ({', '.join(names)})"
        if not isinstance(args, Mapping):
            if len(args) > len(names):
                raise IrrunError(f"{takes}, but was given {len(args)}.")
            args = dict(zip(names, args, strict=False))
        given = {**args, **(kwargs or {})}
        if unknown := [str(name) for name in given if name not in names]:
            raise IrrunError(f"{takes}; it has none named {', '.join(unknown)}.")
        if missing := [name for name in names if name not in given]:
            raise IrrunError(f"{takes}; missing: {', '.join(missing)}.")
        return [given[name] for name in names]
