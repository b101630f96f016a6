"""What a program that was read from ONNX needs from its format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import FunctionProto, ModelProto, TypeProto, helper

from ..._graph.constant import Constants
from ..._graph.data_files import DataFile, file_of
from ..._graph.model import Function, Node, native
from ..._graph.program import Program, arguments_of, derive, format_of, in_place_of
from ..._graph.types import Type
from ..._support.errors import IrrunError
from ..base import BaseFormat
from ..coerce import converted
from ..hollow import Hollow
from ..inputs import with_args
from . import operands, writer
from .graphs import exported_from
from .hollow import OnnxHollow
from .inputs import generate
from .splicing import splice
from .tensors import Tensors
from .weights import Apart, by_content, copy_of, serialized


@dataclass(eq=False, repr=False)
class OnnxFormat(BaseFormat):
    """ONNX. It holds the model that was read, since an edited program still needs its opsets and functions."""

    model: ModelProto
    tensors: Tensors
    opaque: Mapping[Type, TypeProto]
    verbatim: Function | None  # The entry function that `model` stands for as it is.

    name = "onnx"
    title = "ONNX"
    suffix = ".onnx"
    second_suffix = ".onnxtxt"
    is_binary = True
    declares_types = False
    names_inputs = True
    names_outputs = True
    exports_for_inference = True

    @property
    def data_files(self) -> list[str]:
        return list(self.tensors.files)

    def is_as_read(self, program: Program) -> bool:
        """Whether neither the program's nodes nor its constants have been edited."""
        return program.entry is self.verbatim and isinstance(program.constants, Constants)

    def to_model(self, program: Program) -> ModelProto:
        return writer.to_proto(program)

    def pieces(self, program: Program) -> list[Any]:
        return [self.for_compiler(program)] if self.needs_data_files(program) else writer.pieces(program)

    def needs_data_files(self, program: Program) -> bool:
        return writer.needs_data_files(program)

    def with_data_files(self, program: Program, *, prefers: bool) -> tuple[bytes, list[DataFile]] | None:
        pays = prefers and writer.weight_bytes(program) > writer.LEAST_APART_BYTES
        if not (pays or self.needs_data_files(program)):
            return None
        files: dict[str, DataFile] = {}

        def locate(data: np.ndarray) -> str:
            file = file_of(data)
            files[file.path.name] = file
            return file.path.name

        return writer.apart(program).serialized(locate), list(files.values())

    def read_apart(self, program: Program, parts: Apart) -> Program:
        """A program in place of this one, from a model that was written of it."""
        from .reader import from_apart

        return in_place_of(program, from_apart(parts, self.tensors.is_huge))

    def read_back(self, program: Program) -> Program:
        if self.needs_data_files(program):
            return self.read_apart(program, writer.apart(program))
        return super().read_back(program)

    def spliced(self, program: Program, replacements: Mapping[str, Program]) -> Program:
        from .reader import from_edited

        if is_as_read := self.is_as_read(program):
            model, tensors = copy_of(self.model), self.tensors.shared()
        else:
            parts = writer.apart(program)
            model, tensors = parts.model, Tensors(None, parts.weights, self.tensors.is_huge)
        splice(model, program.entry, replacements, is_as_read=is_as_read)
        edited = from_edited(model, tensors)
        return derive(program, entry=edited.entry, constants=edited.constants, format=format_of(edited))

    def operand_names(self, node: Node) -> list[str] | None:
        return operands.names(node)

    def hollow(self, program: Program, *, clean: bool) -> Hollow:
        return OnnxHollow(program, clean)

    def with_dtype(self, program: Program, old: str, new: str) -> Program:
        kept = operands.pinned(program)
        changed = self.read_apart(program, writer.with_dtype(program, old, new, kept))
        operands.require_allowed(changed, new)
        pairs = zip(program.entry.inputs, arguments_of(program), strict=True)
        args = tuple(given if value.name in kept else converted(given, old, new) for value, given in pairs)
        return with_args(changed, args, None)

    def entry_alone(self, program: Program) -> Program | None:
        holds_more = self.is_as_read(program) and writer.has_uncalled_functions(program)
        return derive(program, format=replace(self, verbatim=None)) if holds_more else None

    def file_facts(self, program: Program) -> dict[str, Any]:
        nodes = list(program.entry.walk())
        opsets = {f"the opset of {node.op.rpartition('.')[0]}": node.opset for node in nodes if node.opset}
        called = {region.name for node in nodes for region in node.regions} | {program.entry.name}
        idle = sorted(_listing(each) for each in self.model.functions if each.name not in called)
        return opsets | {f"unused function {index}": each for index, each in enumerate(idle)}

    def exported_from(self, node: Node) -> tuple[str, str | None] | None:
        return None if native(node) is None else exported_from(native(node))

    def to_text(self, program: Program) -> str:
        return writer.to_text(program)

    def save(self, program: Program, path: Path) -> None:
        if path.suffix.lower() in (".onnxtxt", ".onnxtext"):
            if self.needs_data_files(program):
                raise IrrunError("The model is too large for text. Save it as .onnx.")
            super().save(program, path)
        else:
            writer.save(program, path.expanduser())

    def for_compiler(self, program: Program) -> bytes:
        if self.needs_data_files(program):
            return writer.apart(program).serialized(by_content)
        return serialized(writer.to_proto(program))

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        return generate(program)


def _listing(function: FunctionProto) -> str:
    """A function in one line, with its values numbered."""
    names = [*function.input, *(name for node in function.node for name in node.output)]
    numbers = {name: index for index, name in enumerate(names)}
    lines = [
        f"{node.op_type}{[numbers.get(name) for name in node.input]}"
        f"{ {each.name: each.ref_attr_name or helper.get_attribute_value(each) for each in node.attribute} or '' }"
        for node in function.node
    ]
    return "; ".join([*lines, f"return {[numbers.get(name) for name in function.output]}"])
