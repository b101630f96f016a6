"""Read HLO text: resolve its names, and put each computation's instructions in an order in which they can run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from ..._graph.model import Function, Node, Origin, Region, Value
from ..._graph.program import Program
from ..._graph.types import TensorType, TupleType, Type, UnrankedType
from ..._support.limits import MAX_NESTING
from ..source import Document, Names, Partial, Source, Truncated, listed, missing_values
from . import syntax, verify
from .format import HloFormat
from .literals import literal_at, read_literal
from .shapes import Shape, compatible, leaves
from .syntax import CALLEES, STRING, Computation, Instruction, Module, Scanner, parse, unquote
from .writer import Transcript

_ROLES: dict[str, Literal["constant", "wrapper"]] = {
    "constant": "constant",
    **dict.fromkeys(("call", "fusion", "tuple", "get-tuple-element"), "wrapper"),
}

_FIELD = re.compile(rf"(?<!\w)(\w++)=({STRING}|[0-9]{{1,18}})")
_SCOPE_MARK = re.compile(r"[/()\[\]]")


def read(source: Source) -> Document:
    module = parse(source)
    computations: dict[str, Computation] = {}
    for computation in module.computations:
        if computations.setdefault(computation.name, computation) is not computation:
            raise source.error(computation.start, f"there is already a computation named {computation.name}")
    entry = next((each for each in module.computations if each.is_entry), module.computations[-1])
    return Document([entry.name], list(computations), lambda name: _Builder(source, module, entry).program(name))


class _Builder:
    def __init__(self, source: Source, module: Module, entry: Computation) -> None:
        self.source, self.module, self.entry = source, module, entry
        self.computations = {each.name: each for each in module.computations}
        self.transcript = Transcript(source, module)
        self.functions: dict[str, Function] = {}
        self.notes: list[str] = []
        self._origins, self._scanner = Origins(source, module), Scanner(source)
        self._names = Names()
        self._heights: dict[str, int] = {}
        self._callers: list[str] = []
        self._decoded: dict[tuple[str, str], Any] = {}

    def program(self, name: str) -> Program:
        if self.module.is_cut_short:
            line = self.source.line_at(self._scanner.end)
            self.notes.append(
                Truncated(f"The text ends in line {line}, before the module does; this is as far as it goes.")
            )
        elif self.module.is_excerpt:
            self.notes.append(Partial("The text is an excerpt."))
        elif "entry_computation_layout" in self.module.attributes and not self.entry.is_entry:  # XLA prints both.
            self.notes.append(Truncated(f"The text has no ENTRY, so it may be cut short after {self.entry.name}."))
        computation = self.computations[name]
        entry = _spread(self._function(computation, computation.start))
        is_verbatim = computation is self.entry and not self.notes
        return Program(
            entry,
            {},
            HloFormat(self.transcript, entry if is_verbatim else None),
            notes=(*self.notes, *missing_values(entry)),
            title=self.source.title,
        )

    def _function(self, computation: Computation, called_at: int) -> Function:
        name = computation.name
        if name in self._callers:
            raise self.source.error(called_at, f"{name} calls itself")
        if len(self._callers) + self._heights.get(name, 0) > MAX_NESTING:
            raise self.source.error(called_at, f"calls are nested more than {MAX_NESTING} deep, which is irrun's limit")
        if name not in self.functions:
            self._callers.append(name)
            self.functions[name] = function = self._body(computation)
            self._callers.pop()
            callees = (region.name for node in function.nodes for region in node.regions)
            self._heights[name] = 1 + max(map(self._heights.__getitem__, callees), default=-1)
        return self.functions[name]

    def _body(self, computation: Computation) -> Function:
        defined: dict[str, Instruction] = {}
        for instruction in computation.instructions:
            if defined.setdefault(instruction.name, instruction) is not instruction:
                raise self.source.error(instruction.start, f"there is already an instruction named {instruction.name}")
        names = {name: self._names.fresh(name) for name in defined}  # Before any callee's, so that the entry's stay.
        free = self._free(computation, defined)
        scope, nodes = dict(free), []
        for instruction in self._ordered(defined):
            if instruction.opcode == "parameter":
                value = Value(names[instruction.name], self._declared(instruction))
            else:
                nodes.append(self._node(instruction, names[instruction.name], scope))
                value = nodes[-1].outputs[0]
            scope[instruction.name] = value
            self.transcript.instructions[value.name] = instruction
            if instruction.shape:
                self.transcript.shapes[value.name] = instruction.shape
        parameters = sorted((each for each in defined.values() if each.number >= 0), key=lambda each: each.number)
        if computation.is_whole and any(each.number != position for position, each in enumerate(parameters)):
            self.notes.append(f"The parameters of {computation.name} are not numbered 0, 1, 2 and so on.")
        inputs = (*(scope[each.name] for each in parameters), *free.values())
        outputs: tuple[Value, ...] = (scope[(computation.root or computation.instructions[-1]).name],)
        if not computation.is_whole and not computation.root:
            used = {value.name for node in nodes for value in node.inputs}
            outputs = tuple(node.outputs[0] for node in nodes if node.name not in used) or outputs
        function = Function(computation.name, inputs, tuple(nodes), outputs, computation)
        return self._checked(function, computation) if computation.is_whole else function

    def _declared(self, instruction: Instruction) -> Type:
        if instruction.shape is None:
            raise self.source.error(instruction.start, f"this {instruction.opcode} needs a shape")
        return instruction.shape.type

    def _free(self, computation: Computation, defined: dict[str, Instruction]) -> dict[str, Value]:
        """An input for each operand that nothing defines."""
        types: dict[str, Type] = {}
        shapes: dict[str, Shape] = {}
        for user in defined.values():
            for position, use in enumerate(user.operands):
                if use.name in defined:
                    continue
                if use.shape:
                    types[use.name], shapes[use.name] = use.shape.type, use.shape
                elif computation.is_whole:
                    raise self.source.error(use.at, f"there is no instruction named {use.name}")
                elif isinstance(types.setdefault(use.name, UnrankedType()), UnrankedType) and user.shape:
                    types[use.name] = verify.operand_type(user.opcode, position, user.shape.type)
        free = {name: Value(self._names.fresh(name), type) for name, type in types.items()}
        self.transcript.shapes.update((free[name].name, shape) for name, shape in shapes.items())
        if free:
            self.notes.append(f"What it uses and does not define became inputs: {listed(list(free))}.")
        return free

    def _ordered(self, defined: dict[str, Instruction]) -> Iterator[Instruction]:
        """The order of the text, except that operands come before their users."""
        done: dict[str, bool] = {}
        for first in defined.values():
            stack = [] if first.name in done else [(first, iter(first.operands))]
            while stack:
                instruction, uses = stack[-1]
                done[instruction.name] = False
                use = next((use for use in uses if use.name in defined and not done.get(use.name)), None)
                if use is None:
                    done[instruction.name] = True
                    yield stack.pop()[0]
                elif use.name in done:
                    raise self.source.error(use.at, f"{use.name} depends on itself")
                else:
                    stack.append((defined[use.name], iter(defined[use.name].operands)))

    def _node(self, instruction: Instruction, name: str, scope: dict[str, Value]) -> Node:
        opcode, origin = instruction.opcode, self._origins.of(instruction)
        inputs = tuple(scope[use.name] for use in instruction.operands)
        types = [value.type for value in inputs]
        attrs = self._attributes(instruction)
        regions, absent = self._callees(instruction, attrs)
        if opcode == "tuple" and not instruction.shape and any(map(self._is_inferred_tuple, inputs)):
            self._declared(instruction)  # Inferred from each other, shapes could grow exponentially.
        type = instruction.shape.type if instruction.shape else verify.result_type(opcode, types, attrs, regions)
        refusal = f"The text does not define {', '.join(absent)}, which it calls." if absent else ""
        refusal = refusal or verify.refusal(opcode, len(inputs), attrs)
        problems = [refusal] if refusal else list(verify.problems(opcode, types, type, attrs, regions))
        for use, value in zip(instruction.operands, inputs, strict=True):
            if use.shape and not compatible(use.shape.type, value.type):
                problems.append(f"Operand {use.name} is {value.type}, but is written here as {use.shape.type}.")
        if opcode == "constant":
            attrs["value"] = self._literal(instruction, name)
        elif opcode == "bitcast" and inputs:
            # Kept with the op, which means nothing without them: a cut forgets the layouts of what it feeds in.
            attrs["operand_layout"] = _layout(self.transcript.shapes.get(inputs[0].name))
            attrs["result_layout"] = _layout(instruction.shape)
        return Node(
            f"hlo.{opcode}",
            name,
            inputs,
            (Value(name, type),),
            attrs,
            tuple(regions),
            unstable="random" if opcode in ("rng", "rng-get-and-update-state") else None,
            role=_ROLES.get(opcode, "op"),
            origin=origin,
            problems=tuple(problems),
            refusal=refusal,
            _native=instruction,
        )

    def _is_inferred_tuple(self, value: Value) -> bool:
        return isinstance(value.type, TupleType) and value.name not in self.transcript.shapes

    def _attributes(self, instruction: Instruction) -> dict[str, Any]:
        attrs = {}
        for key, (text, at) in instruction.attributes.items():
            if key != "metadata":
                if (key, text) not in self._decoded:
                    try:
                        self._decoded[key, text] = syntax.decode_attribute(key, text)
                    except ValueError as error:
                        raise self.source.error(at, str(error)) from None
                attrs[key] = self._decoded[key, text]
        return attrs

    def _callees(self, instruction: Instruction, attrs: dict[str, Any]) -> tuple[list[Function], list[str]]:
        """The regions, whose places in `attrs` it marks, and the names of those that the text lacks."""
        regions: list[Function] = []
        absent = []
        for key in filter(attrs.__contains__, CALLEES):
            text, at = instruction.attributes[key]
            names = syntax.names_in(text)
            if lacking := [name for name in names if name not in self.computations]:
                absent += lacking
                continue
            places = tuple(Region(len(regions) + index) for index in range(len(names)))
            attrs[key] = places[0] if len(places) == 1 and not text.startswith("{") else places
            regions += [self._function(self.computations[name], at) for name in names]
        return regions, absent

    def _literal(self, instruction: Instruction, name: str) -> Any:
        type = self._declared(instruction)
        if not isinstance(type, TupleType):
            return literal_at(self.source, *instruction.arguments, type, name)
        self._scanner.at = instruction.arguments[0]
        return read_literal(self._scanner, type, name)

    def _checked(self, function: Function, computation: Computation) -> Function:
        """With any departure from the signature shown on the ROOT."""
        if computation.signature is None:
            return function
        (parameters, result), root = computation.signature, function.outputs[0]
        found = []
        if not compatible(result.type, root.type):
            found.append(f"The ROOT is {root.type}, but the signature of {function.name} returns {result.type}.")
        declared = TupleType(tuple(shape.type for shape in parameters))
        if not compatible(declared, actual := TupleType(tuple(value.type for value in function.inputs))):
            found.append(f"The parameters are {actual}, but the signature of {function.name} takes {declared}.")
        if not found or root.name not in function.producers:
            self.notes += found
            return function
        nodes, position = list(function.nodes), function.producers[root.name]
        nodes[position] = replace(nodes[position], problems=(*nodes[position].problems, *found))
        return replace(function, nodes=tuple(nodes))


def _layout(shape: Shape | None) -> dict[str, Any]:
    if shape is None or not isinstance(shape.type, TensorType):
        return {}
    order = shape.type.layout or range(len(shape.type.shape))
    return {"minor_to_major": tuple(reversed(order)), "tiles": shape.tiles}


def _spread(entry: Function) -> Function:
    """A program's results are arrays, so a ROOT that is a tuple has a result for each: `root#0`, `root#1#0`."""
    used = {value.name for node in entry.nodes for value in node.inputs}
    nodes, outputs = list(entry.nodes), []
    for root in entry.outputs:
        if isinstance(root.type, TupleType) and root.name in entry.producers and root.name not in used:
            parts = [Value("#".join([root.name, *map(str, index)]), type) for index, type in leaves(root.type)]
            position = entry.producers[root.name]
            nodes[position] = replace(nodes[position], outputs=tuple(parts))
            outputs += parts
        else:
            outputs.append(root)
    return replace(entry, nodes=tuple(nodes), outputs=tuple(outputs))


class Origins:
    def __init__(self, source: Source, module: Module) -> None:
        self._source, self._tables = source, module.tables
        self._by_metadata: dict[str, Origin] = {"": Origin()}

    def of(self, instruction: Instruction) -> Origin:
        """The line of the user's code, or failing that the line of the HLO."""
        metadata = instruction.attributes["metadata"].text if "metadata" in instruction.attributes else ""
        if metadata not in self._by_metadata:
            self._by_metadata[metadata] = self._read(_fields(metadata))
        origin = self._by_metadata[metadata]
        if origin.file:
            return origin
        return Origin(origin.module, file=self._source.file, line=instruction.line)

    def _read(self, fields: dict[str, str]) -> Origin:
        file, line = fields.get("source_file", ""), fields.get("source_line", "")
        if not file:
            frame = _fields(self._row("StackFrames", fields.get("stack_frame_id", "")))
            location = _fields(self._row("FileLocations", frame.get("file_location_id", "")))
            file, line = unquote(self._row("FileNames", location.get("file_name_id", ""))), location.get("line", "")
        return Origin(_module_path(fields.get("op_name", "")), file=file, line=_number(line))

    def _row(self, table: str, key: str) -> str:
        return self._tables.get(table, {}).get(_number(key) or 0, "")


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else None


def _fields(text: str) -> dict[str, str]:
    return {key: unquote(value) if value[0] == '"' else value for key, value in _FIELD.findall(text)}


def _module_path(op_name: str) -> str:
    """`jit(f)/layer/jit(relu)/max` is in `layer.jit(relu)`: the last part is the op, the first the program."""
    scopes, depth, start = [], 0, 0
    for mark in _SCOPE_MARK.finditer(op_name):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "/" and depth == 0:
            scopes.append(op_name[start : mark.start()])
            start = mark.end()
    if scopes and scopes[0].startswith(("jit(", "pjit(")):
        del scopes[0]
    return ".".join(scope.replace(".", "_") for scope in scopes if scope and scope != "jit(main)")
