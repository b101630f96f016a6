"""Write an edited program as HLO. An instruction that reads what it read before is the user's own line."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._graph.constant import is_missing
from ..._graph.model import Function, Node, Value, map_attribute, native, original_name
from ..._graph.program import Program
from ..._graph.roles import own_captures
from ..._graph.types import Dim, TensorType, TupleType, Type, dtype_named, type_of
from ..source import Source
from .literals import spell_literal
from .shapes import Shape, extents, spell
from .syntax import Computation, Instruction, Module, names_in

# Those that say nothing of the entry's parameters, results or instructions, and so hold for any part of it.
_KEPT_IN_HEADER = ("is_scheduled", "num_partitions", "replica_count", "frontend_attributes")


@dataclass(frozen=True)
class Transcript:
    """The text that a program was read from, and each value's instruction and shape there, by the value's name."""

    source: Source
    module: Module
    instructions: dict[str, Instruction] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return self.source.text


def write(program: Program, transcript: Transcript, stand_ins: bool) -> str:
    bodies = [_Body(program, transcript, stand_ins).write(function) for function in callees_first(program.entry)]
    module = transcript.module
    kept = (f", {key}={each.text}" for key, each in module.attributes.items() if key in _KEPT_IN_HEADER)
    sections = [f"HloModule {module.name or 'module'}{''.join(kept)}"]
    if any("stack_frame_id=" in body for body in bodies):
        for title, rows in module.tables.items():
            sections.append("\n".join([title, *(f"{number} {row}" for number, row in rows.items())]))
    return "\n\n".join(sections + bodies) + "\n"


def callees_first(entry: Function) -> list[Function]:
    """The function and those that it calls, in the order in which XLA wants them."""
    found: dict[Function, None] = {}

    def visit(function: Function) -> None:
        if function not in found:
            for node in function.nodes:
                for region in node.regions:
                    visit(region)
            found[function] = None

    visit(entry)
    return list(found)


def _own(name: str) -> str:
    """A value's name in the file."""
    return name.partition("~")[0]


class _Body:
    def __init__(self, program: Program, transcript: Transcript, stand_ins: bool) -> None:
        self._program, self._transcript, self._stand_ins = program, transcript, stand_ins
        self._lines: dict[str, str] = {}  # By instruction.
        self._places: dict[str, str] = {}  # The instruction that holds each value.
        self._shapes: dict[str, str] = {}  # The shape that each value was written with.
        self._reshaped: set[str] = set()  # The values for which that is not the shape of the text.
        self._taken: set[str] = set()
        self._sigil = "%" * (transcript.text[next(iter(transcript.instructions.values())).start] == "%")

    def write(self, function: Function) -> str:
        self._taken.update(_own(node.name) for node in function.nodes)
        self._taken.update(_own(value.name) for value in (*function.inputs, *function.captures))
        for number, value in enumerate(function.inputs):
            self._parameter(value, number)
        for value in own_captures(function, lambda *_: True):
            shape = self._shape(value)
            self._constant(self._place(value), self._program.constants[value.name], self._original(value), shape)
        for node in function.nodes:
            self._instruction(node)
        root = self._root(function)
        lines = (f"  {'ROOT ' * (name == root)}{line}\n" for name, line in self._lines.items())
        head = f"{'ENTRY ' * (function is self._program.entry)}{self._sigil}{function.name}"
        source: Computation | None = native(function)  # A cut has none.
        tail = "".join(f", {key}={each.text}" for key, each in source.attributes.items()) if source else ""
        return f"{head} {{\n{''.join(lines)}}}{tail}"

    def _add(self, name: str, shape: str, opcode: str, arguments: str, attributes: str = "") -> str:
        self._lines[name] = f"{self._sigil}{name} = {shape}{' ' * bool(shape)}{opcode}({arguments}){attributes}"
        return name

    def _list(self, instructions: list[str]) -> str:
        return ", ".join(self._sigil + name for name in instructions)

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _place(self, value: Value | Node) -> str:
        """The name to define it under: its own, unless inlining has brought in another of that name."""
        name = _own(value.name)
        self._places[value.name] = self._fresh(name) if name in self._lines else name
        return self._places[value.name]

    def _original(self, value: Value) -> Type:
        """A cut types what it feeds in by its content. The text's type, where that fits, also has layout and bounds."""
        shape = self._transcript.shapes.get(original_name(value.name))
        return shape.type if shape and _fits(shape.type, value.type) else value.type

    def _shape(self, value: Value, may_omit: bool = False) -> str:
        shape = self._transcript.shapes.get(original_name(value.name))
        if shape and _fits(shape.type, value.type):
            text = shape.text
        else:
            is_omitted = not shape and original_name(value.name) in self._transcript.instructions
            text = "" if is_omitted and may_omit else spell(value.type)
            self._reshaped.add(value.name)
        self._shapes[value.name] = text
        return text

    def _parameter(self, value: Value, number: int) -> None:
        source = self._transcript.instructions.get(value.name)
        attributes = self._attributes(source) if source and source.opcode == "parameter" else ""
        self._add(self._place(value), self._shape(value), "parameter", str(number), attributes)

    def _constant(self, name: str, content: Any, type: Type, shape: str) -> str:
        """A literal has neither tokens nor run-time sizes, so those take instructions of their own."""
        if content is None:
            return self._add(name, shape, "after-all", "")
        if isinstance(type, TupleType):
            parts = [
                self._constant(self._fresh(f"{name}.{index}"), part, item, spell(item))
                for index, (part, item) in enumerate(zip(content, type.items, strict=True))
            ]
            return self._add(name, shape, "tuple", self._list(parts))
        assert isinstance(type, TensorType)
        bounded = [axis for axis, size in enumerate(type.shape) if isinstance(size, Dim) and size.upper is not None]
        if not bounded:
            shape = spell(type_of(content)) if type.is_dynamic else shape
            return self._add(name, shape, "constant", spell_literal(content))
        full = [bound or size for bound, size in zip(extents(type), content.shape, strict=True)]
        padded = np.zeros(full, dtype_named(type.dtype))
        padded[tuple(map(slice, content.shape))] = content
        sizes: list[int | Dim] = list(padded.shape)
        last = self._add(self._fresh(f"{name}.padded"), spell(type_of(padded)), "constant", spell_literal(padded))
        for axis in bounded:
            size = self._add(self._fresh(f"{name}.size"), "s32[]", "constant", str(content.shape[axis]))
            sizes[axis] = type.shape[axis]
            last = self._add(
                name if axis == bounded[-1] else self._fresh(f"{name}.sized"),
                spell(TensorType(type.dtype, tuple(sizes), type.layout)),
                "set-dimension-size",
                self._list([last, size]),
                f", dimensions={{{axis}}}",
            )
        return last

    def _instruction(self, node: Node) -> None:
        source: Instruction = native(node)
        is_spread = [value.name for value in node.outputs] != [node.name]
        shape = self._spread_shape(node) if is_spread else self._shape(node.outputs[0], True)
        name = self._place(node)
        operands = [self._places[value.name] for value in node.inputs]
        is_rewired = operands != list(source.operands) or any(value.name in self._reshaped for value in node.inputs)
        arguments = self._list(operands) if is_rewired or not source.stands_alone else None
        if source.opcode == "bitcast" and is_rewired and operands:  # Its meaning hangs on its operand's layout.
            layout = node.attrs["operand_layout"].get("minor_to_major", ())[::-1]
            if isinstance(type := node.inputs[0].type, TensorType) and len(layout) == len(type.shape):
                wanted = spell(TensorType(type.dtype, type.shape, layout))
                if wanted != self._shapes[node.inputs[0].name]:
                    copy = self._add(self._fresh(f"{source.name}.operand"), wanted, "copy", self._list(operands))
                    arguments = self._list([copy])
        if source.opcode == "constant":
            arguments = None
            if self._stand_ins and is_missing(node.attrs["value"]):
                arguments = spell_literal(map_attribute(node.attrs["value"], lambda leaf: leaf and leaf.array))
        is_unchanged = source.stands_alone and name == source.name and node.name not in self._reshaped
        if arguments is None and is_unchanged and "control-predecessors" not in source.attributes:
            self._lines[name] = self._transcript.text[source.start : source.end]
        else:
            arguments = self._transcript.text[slice(*source.arguments)] if arguments is None else arguments
            self._add(name, shape, source.opcode, arguments, self._attributes(source))

    def _spread_shape(self, node: Node) -> str:
        """That of a ROOT whose tuple gives the program's results."""
        shape: Shape | None = native(node).shape
        parts = iter(value.type for value in node.outputs)

        def filled(type: Type) -> Type:
            return TupleType(tuple(map(filled, type.items))) if isinstance(type, TupleType) else next(parts)

        if shape is None or _fits(shape.type, type := filled(shape.type)):
            return shape.text if shape else ""
        self._reshaped.add(node.name)
        return spell(type)

    def _attributes(self, source: Instruction) -> str:
        texts = {key: each.text for key, each in source.attributes.items()}
        if "control-predecessors" in texts:
            kept = [name for name in names_in(texts["control-predecessors"]) if name in self._lines]
            texts["control-predecessors"] = f"{{{self._list(kept)}}}" if kept else ""
        return "".join(f", {key}={text}" for key, text in texts.items() if text)

    def _root(self, function: Function) -> str:
        for node in reversed(function.nodes):
            if node.outputs == function.outputs:
                return self._places[node.name]
        results = [self._result(value) for value in function.outputs]
        if len(results) == 1:
            return results[0]
        shapes = [self._shapes[value.name] for value in function.outputs]
        return self._add(self._fresh("results"), f"({', '.join(shapes)})" * all(shapes), "tuple", self._list(results))

    def _result(self, value: Value) -> str:
        """A part of the ROOT's tuple has no instruction until it is taken out."""
        if value.name not in self._places:
            whole, *indices = value.name.split("#")
            name, shape = self._places[whole], self._transcript.shapes.get(whole)
            for index in indices:
                shape = shape.items[int(index)] if shape else None
                part = self._fresh(f"{name}.{index}")
                text = shape.text if shape and whole not in self._reshaped else ""
                name = self._add(part, text, "get-tuple-element", self._list([name]), f", index={index}")
            self._places[value.name], self._shapes[value.name] = name, text
        return self._places[value.name]


def _fits(declared: Type, actual: Type) -> bool:
    if declared is actual:
        return True
    if isinstance(declared, TupleType) and isinstance(actual, TupleType):
        return len(declared.items) == len(actual.items) and all(map(_fits, declared.items, actual.items))
    if isinstance(declared, TensorType) and isinstance(actual, TensorType):
        sizes: Any = actual.shape
        return declared.dtype == actual.dtype and declared.admits(sizes)
    return not isinstance(declared, TensorType | TupleType) and not isinstance(actual, TensorType | TupleType)
