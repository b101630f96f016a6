"""The formats `stablehlo`, `torch-mlir` and `mlir`, as a `Program` sees them."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from ..._graph.format import Located, TextPair
from ..._graph.model import Node, Value, native, original_name
from ..._graph.program import Program, arguments_of, derive, format_of
from ..._graph.types import ScalarType, TensorType, dtype_named
from ..._support.errors import IrrunError
from .. import amend
from ..base import BaseFormat, as_read, as_written
from ..coerce import converted
from ..entries import reread
from ..generate import FREE_SIZE, generate_inputs
from ..hollow import Hollow
from ..inputs import with_args
from ..jit.call import JaxCall
from ..onnx import operands
from . import elements
from .hollow import MlirHollow
from .linking import is_writable
from .module import Module
from .tree import UNKNOWN, Spelled
from .types import spell
from .writer import whole_text, write

_TITLES = {"stablehlo": "StableHLO", "torch-mlir": "Torch-MLIR", "mlir": "MLIR"}


class MlirFormat(BaseFormat):
    """MLIR text. It holds what was read, so that any cut of it can be written in the same words."""

    suffix = ".mlir"
    language = "mlir"
    names_entry = True

    def __init__(
        self, module: Module, types: Mapping[str, Spelled], jax_call: JaxCall | None = None, *, is_alone: bool = False
    ) -> None:
        self.name = module.format
        self.title = _TITLES[self.name]
        self.has_views = self.name == "torch-mlir"
        self.is_signless = self.name != "torch-mlir"
        self.module, self.types, self._is_alone = module, types, is_alone
        self.jax_call = jax_call

    @property
    def source_text(self) -> str:
        return self.module.source.text

    def locate(self, program: Program) -> Located:
        """An unedited program is shown as it was read, which `to_text` may repair or cut down."""
        body = native(program.entry)
        if body.whole is not program.entry or body.is_region:
            return as_written(program)
        return as_read(program, self.module.source.first_line)

    def operand_names(self, node: Node) -> list[str] | None:
        if node.op.startswith("torch.aten.") and "torch" in sys.modules:  # The engine has imported it to run the op.
            from ..aten.schema import schema_of

            op = node.op.removeprefix("torch.")
            found = schema_of(op if op.count(".") == 2 else f"{op}.default")
            return [each.name for each in found.arguments] if found else []
        return operands.names(node)

    def hollow(self, program: Program, *, clean: bool) -> Hollow:
        return MlirHollow(program, clean)

    def with_dtype(self, program: Program, old: str, new: str) -> Program:
        changed = reread(program, _with_dtype(self.for_compiler(program).decode(), old, new).encode())
        operands.require_allowed(changed, new)
        return with_args(changed, converted(arguments_of(program), old, new), None)

    def location_name(self, node: Node) -> str:
        return self.module.locations.resolve(op.location).name if (op := native(node)) else ""

    def with_sizes(self, node: Node, size: Callable[[int], int]) -> Node:
        return amend.in_mlir(node, size)

    def with_valid_regions(self, edited: Program, before: Program) -> Program | None:
        return edited if is_writable(edited.entry) else None

    def spliced(self, program: Program, replacements: Mapping[str, Program]) -> Program:
        from .splicing import spliced

        return spliced(program, replacements)

    def of_text(self, other: MlirFormat) -> MlirFormat:
        """This format, for the text that another one was read from."""
        return MlirFormat(other.module, other.types, self.jax_call, is_alone=self._is_alone)

    def entry_alone(self, program: Program) -> Program | None:
        """Besides uncalled functions, a text may hold executables and initializers."""
        home = native(program.entry).definition
        has_others = any(each is not home for each in self.module.roots.values())
        has_others = has_others or any(op.regions and any(op.children()) for op in self.module.beside(home))
        if not has_others or self._whole(program, bool(program.missing)) is None:
            return None
        return derive(program, format=MlirFormat(self.module, self.types, self.jax_call, is_alone=True))

    def uncalled(self, program: Program) -> Iterator[Program]:
        from .reader import uncalled

        return uncalled(self.module, program.entry)

    def other_entries(self, program: Program) -> list[str]:
        home = native(program.entry).definition
        return [name for name in self.module.entries if self.module.definitions[name] is not home]

    def exported_from(self, node: Node) -> tuple[str, str | None] | None:
        return (node.op, None) if self.name == "torch-mlir" else None  # Its importers keep the ops as they were.

    def text_pair(self, program: Program, other: Program) -> TextPair | None:
        from .wording import Texts

        theirs = format_of(other)
        return Texts((program, other), (self, theirs)) if isinstance(theirs, MlirFormat) else None

    def to_text(self, program: Program) -> str:
        return self._whole(program) or write(program, self.module, self.types)

    def to_model(self, program: Program) -> str:
        """The whole file, with its other entry points."""
        whole = None if self._is_alone else whole_text(program, self.module, with_others=True)
        return whole or self.to_text(program)

    def for_compiler(self, program: Program) -> bytes:
        op = native(program.entry).definition.op
        if op is not None and op.get("sym_visibility") == "private":  # A compiler would drop it. A copy is made public.
            program = replace(program, entry=replace(program.entry))
        stand_ins = bool(program.missing)
        return (
            self._whole(program, stand_ins) or write(program, self.module, self.types, stand_ins=stand_ins)
        ).encode()

    def can_hold(self, value: Value, content: Any, *, constant: bool) -> bool:
        written = self.types.get(original_name(value.name))
        text = self.module.parser.expand(written.text) if written else "tensor<"
        if isinstance(value.type, ScalarType):  # One that varies is a size, and stays tied to its dimension.
            return constant and isinstance(content, bool | int | float)
        if constant:
            is_static = isinstance(value.type, TensorType) and not value.type.is_dynamic
            return is_static and isinstance(content, np.ndarray) and not text.startswith("!torch.tensor")
        if self.name == "mlir":
            return text != UNKNOWN.text
        is_tensor = text.startswith(("tensor<", "tuple<", "!torch.vtensor")) and "index>" not in text
        return is_tensor and super().can_hold(value, content, constant=False)

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """The program of a JAX function also takes that function's arguments, with their pytrees."""
        if self.module.jax_call and native(program.entry).whole is program.entry:
            args, kwargs = self.module.jax_call.flattened(program.entry.inputs, args, kwargs)
        return super().flatten_args(program, args, kwargs)

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        if any(node.op.startswith("onnx.") for node in program.nodes):
            from ..onnx.inputs import generate

            return generate(program)
        return generate_inputs(program, _dimension_variables(program))

    def _whole(self, program: Program, stand_ins: bool = False) -> str | None:
        return None if self._is_alone else whole_text(program, self.module, stand_ins=stand_ins)


def _dimension_variables(program: Program) -> dict[str, range]:
    """A shape-polymorphic function from JAX first takes the sizes that its `?` stand for, so the two must agree."""
    inputs, sizes = program.entry.inputs, (TensorType("int32", ()), TensorType("int64", ()))
    if not any(isinstance(value.type, TensorType) and value.type.is_dynamic for value in inputs):
        return {}
    return {each.name: range(FREE_SIZE, FREE_SIZE + 1) for each in takewhile(lambda each: each.type in sizes, inputs)}


def _with_dtype(text: str, old: str, new: str) -> str:
    """The text with another element type in its tensors. Attributes but for a constant's value keep theirs."""
    before, after = (spell(TensorType(dtype, ()))[len("tensor<") : -1] for dtype in (old, new))
    element = rf"(?P<head>tensor<(?:(?:[\d?*]+x)*|(?:\*|\[[^\]]*\]),\s*)s?){before}(?=[,>])"
    if re.search(rf"dense_resource<[^<>]*>\s*:\s*{element}", text):  # Its bytes would be read as the new type.
        raise IrrunError("irrun cannot change the dtype of a dense_resource.")
    dense = r"(?:(?P<key>[\w.]+) = )?dense<(?P<literal>[^<>]*)> : "

    def swapped(found: re.Match[str]) -> str:
        key, literal, head = found["key"], found["literal"], found["head"]
        if literal is None:
            return f"{head}{after}"
        if key is not None and not key.endswith("value"):
            return found[0]
        shape = [int(size) for size in re.findall(r"\d+", head)]
        try:  # It may be in hexadecimal, which only the old dtype gives a meaning.
            content = converted(elements.from_literal(literal, dtype_named(old), shape), old, new)
        except ValueError as error:
            raise IrrunError(f"Cannot read the constant {literal[:40]}: {error}") from error
        return f"{f'{key} = ' if key else ''}dense<{elements.to_literal(content)}> : {head}{after}"

    return re.sub(f"(?:{dense})?{element}", swapped, text)
