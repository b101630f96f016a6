"""The formats `stablehlo`, `torch-mlir` and `mlir`, as a `Program` sees them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._graph.program import Program
from ..base import BaseFormat
from .module import Module
from .tree import Spelled


class MlirFormat(BaseFormat):
    """Holds what the program was read from, so that any cut of it can be written in the same words."""

    def __init__(self, module: Module, types: Mapping[str, Spelled]) -> None:
        self.name = module.format
        self.module, self.types = module, types

    def to_text(self, program: Program, *, stand_ins: bool = False) -> str:
        from .writer import write

        return write(program, self.module, self.types, stand_ins=stand_ins)

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        if any(node.op.startswith("onnx.") for node in program.nodes):
            from ..onnx.inputs import generate

            return generate(program)
        return super().generate_inputs(program)
