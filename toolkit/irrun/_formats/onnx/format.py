"""What a program that was read from ONNX needs from its format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx import ModelProto, TypeProto

from ..._graph.program import Program
from ..._graph.types import Type
from ..base import BaseFormat
from .tensors import Tensors


@dataclass(eq=False, repr=False)
class OnnxFormat(BaseFormat):
    """It holds the model that was read, since an edited program still needs its opsets and functions."""

    model: ModelProto
    tensors: Tensors
    opaque: Mapping[Type, TypeProto]

    name = "onnx"
    suffix = ".onnx"
    is_binary = True
    declares_types = False
    names_inputs = True
    names_outputs = True

    @property
    def data_files(self) -> list[str]:
        return list(self.tensors.files)

    def pieces(self, program: Program) -> list[Any]:
        from .pieces import pieces

        return pieces(program)

    def read_back(self, program: Program) -> Program:
        from .reader import read_binary

        return read_binary(self.for_compiler(program), None)

    def entry_alone(self, program: Program) -> Program | None:
        from .rebuild import has_uncalled_functions

        is_as_read = program._native.get("entry") is program.entry
        return replace(program, _native={}) if is_as_read and has_uncalled_functions(program) else None

    def to_text(self, program: Program) -> str:
        from .writer import to_text

        return to_text(program)

    def save(self, program: Program, path: Path) -> None:
        from .writer import save

        if path.suffix.lower() in (".onnxtxt", ".onnxtext"):
            super().save(program, path)
        else:
            save(program, path.expanduser())

    def for_compiler(self, program: Program) -> bytes:
        from .writer import to_proto

        return bytes(to_proto(program).SerializeToString())

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        from .inputs import generate

        return generate(program)
