"""What all formats do alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._graph.format import Format
from .._graph.program import Program
from .coerce import coerced, grouped, may_be_left_out
from .entries import reread
from .generate import generate_inputs
from .hollow.base import Hollow, Opaque
from .inputs import in_order


class BaseFormat(Format):
    """The parts of a `Format` that need the drawing and the handling of arguments."""

    is_signless = False  # Its integer types do not say whether they are signed.

    def to_svg(self, program: Program) -> str:
        from .._views.drawing import draw

        return draw(program)

    def read_back(self, program: Program) -> Program:
        return reread(program, self.for_compiler(program))

    def hollow(self, program: Program, *, clean: bool) -> Hollow:
        """The program taken apart into its tensors and the rest. If `clean`, the rest has no comments or metadata."""
        return Opaque(program)

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        return generate_inputs(program)

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """`args` in the order of the inputs, or by their names, as arrays of the declared types."""
        inputs = program.entry.inputs
        if not isinstance(args, Mapping) and not kwargs:
            args = grouped(inputs, args)
        given = in_order(inputs, args, kwargs, [value.name for value in inputs if may_be_left_out(value.type)])
        pairs = zip(inputs, given, strict=True)
        return [coerced(each, value.type, value.name, self.is_signless) for value, each in pairs]
