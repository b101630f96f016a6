"""Read HLO text: resolve its names, and put each computation's instructions in an order in which they can run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, Literal

from ..._graph.constant import is_missing
from ..._graph.model import Function, Node, Origin, Region, Value, read_node, read_value
from ..._graph.program import Program
from ..._graph.types import TensorType, TupleType, Type, UnrankedType
from ..._support.errors import ParseError
from ..._support.limits import MAX_NESTING
from ..source import Document, Names, Partial, Source, Truncated, as_needed, listed, missing_values, reading
from . import syntax, verify
from .format import HloFormat
from .literals import literal_at, read_literal
from .shapes import Shape, compatible, leaves
from .syntax import CALLEES, STRING, Computation, Instruction, Module, Scanner, parse, place_of_operand, unquote
from .writer import Transcript

_ROLES: dict[str, Literal["constant", "wrapper"]] = {
    "constant": "constant",
    **dict.fromkeys(("call", "fusion", "tuple", "get-tuple-element"), "wrapper"),
}

_CALLEES = frozenset(CALLEES)
_FIELD = re.compile(rf"(?<!\w)(\w++)=({STRING}|[0-9]{{1,18}})")
_SCOPE_MARK = re.compile(r"[/()\[\]]")


def read(source: Source) -> Document:
    return as_needed(partial(_document, source))


def _document(source: Source, defers: bool) -> Document:
    with reading():
        module = parse(source, defers)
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
        self._origin_of, self._scanner = Origins(source, module).of, Scanner(source)
        self._names = Names()
        self._heights: dict[str, int] = {}
        self._callers: list[str] = []
        self._has_missing = False
        self._decoded: dict[tuple[str, str], Any] = {}
        # Instructions repeat. These are by identity, of objects that live as long as the builder.
        self._attrs: dict[int | tuple[tuple[str, str], ...], dict[str, Any]] = {}
        self._interfaces: dict[str, tuple[int, ...]] = {}
        self._sound: set[tuple[Any, ...]] = set()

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
        with reading():
            entry = _spread(self._function(computation, computation.start))
        is_verbatim = computation is self.entry and not self.notes
        return Program(
            entry,
            {},
            HloFormat(self.transcript, entry if is_verbatim else None),
            notes=(*self.notes, *(missing_values(entry) if self._has_missing else ())),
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
            self.functions[name] = function = self._body(computation.parsed())
            self._callers.pop()
            heights = [self._heights[region.name] for node in function.nodes for region in node.regions]
            self._heights[name] = 1 + max(heights) if heights else 0
            self._interfaces[name] = tuple([id(value.type) for value in (*function.inputs, function.outputs[0])])
        return self.functions[name]

    def _body(self, computation: Computation) -> Function:
        defined: set[str] = set()
        is_in_order = True
        for instruction in computation.instructions:
            if instruction.name in defined:
                raise self.source.error(instruction.start, f"there is already an instruction named {instruction.name}")
            is_in_order = is_in_order and defined.issuperset(instruction.operands)
            defined.add(instruction.name)
        names = self._take_names(computation, defined)  # Before any callee's, so that the entry's stay.
        free = {} if is_in_order else self._free(computation, defined)
        scope, nodes, parameters = dict(free), [], []
        instructions, shapes = self.transcript.instructions, self.transcript.shapes
        for instruction in computation.instructions if is_in_order else self._ordered(computation, set(free)):
            name = names[instruction.name] if names else instruction.name
            if instruction.number >= 0:
                scope[instruction.name] = read_value(name, self._declared(instruction))
                parameters.append(instruction)
            else:
                nodes.append(node := self._node(instruction, name, scope))
                scope[instruction.name] = node.outputs[0]
            instructions[name] = instruction
            if instruction.shape:
                shapes[name] = instruction.shape
        parameters.sort(key=attrgetter("number", "start"))
        if computation.is_whole and any(each.number != position for position, each in enumerate(parameters)):
            self.notes.append(f"The parameters of {computation.name} are not numbered 0, 1, 2 and so on.")
        inputs = (*(scope[each.name] for each in parameters), *free.values())
        outputs: tuple[Value, ...] = (scope[(computation.root or computation.instructions[-1]).name],)
        if not computation.is_whole and not computation.root:
            used = {value.name for node in nodes for value in node.inputs}
            outputs = tuple(node.outputs[0] for node in nodes if node.name not in used) or outputs
        function = Function(computation.name, inputs, tuple(nodes), outputs, computation)
        return self._checked(function, computation) if computation.is_whole else function

    def _take_names(self, computation: Computation, wanted: set[str]) -> dict[str, str] | None:
        """Each instruction's name in the graph, unless all keep their own."""
        if self._names.taken.isdisjoint(wanted):
            self._names.taken |= wanted
            return None
        return {each.name: self._names.fresh(each.name) for each in computation.instructions}

    def _declared(self, instruction: Instruction) -> Type:
        if instruction.shape is None:
            raise self.source.error(instruction.start, f"this {instruction.opcode} needs a shape")
        return instruction.shape.type

    def _free(self, computation: Computation, defined: set[str]) -> dict[str, Value]:
        """An input for each operand that nothing defines."""
        types: dict[str, Type] = {}
        shapes: dict[str, Shape] = {}
        for user in computation.instructions:
            for position, name in enumerate(user.operands):
                if name in defined:
                    continue
                if shape := (user.operand_shapes or {}).get(position):
                    types[name], shapes[name] = shape.type, shape
                elif computation.is_whole:
                    raise self._error_at(user, name, f"there is no instruction named {name}")
                elif isinstance(types.setdefault(name, UnrankedType()), UnrankedType) and user.shape:
                    types[name] = verify.operand_type(user.opcode, position, user.shape.type)
        free = {name: Value(self._names.fresh(name), type) for name, type in types.items()}
        self.transcript.shapes.update((free[name].name, shape) for name, shape in shapes.items())
        if free:
            self.notes.append(f"What it uses and does not define became inputs: {listed(list(free))}.")
        return free

    def _error_at(self, user: Instruction, operand: str, message: str) -> ParseError:
        return self.source.error(place_of_operand(self.source.text, user, operand), message)

    def _ordered(self, computation: Computation, done: set[str]) -> Iterator[Instruction]:
        """The order of the text, except that operands come before their users. Those that are `done` are given."""
        defined = {each.name: each for each in computation.instructions}
        for first in computation.instructions:
            waiting = {} if first.name in done else {first.name: iter(first.operands)}
            while waiting:
                user, operands = next(reversed(waiting.items()))
                operand = next((name for name in operands if name not in done), None)
                if operand is None:
                    done.add(waiting.popitem()[0])
                    yield defined[user]
                elif operand in waiting:
                    raise self._error_at(defined[user], operand, f"{operand} depends on itself")
                else:
                    waiting[operand] = iter(defined[operand].operands)

    def _node(self, instruction: Instruction, name: str, scope: dict[str, Value]) -> Node:
        opcode, shape = instruction.opcode, instruction.shape
        inputs = tuple(map(scope.__getitem__, instruction.operands))
        attrs = self._attrs.get(id(instruction.attributes))
        if attrs is None:
            attrs = self._attributes(instruction)
        regions: tuple[Function, ...] = ()
        problems: tuple[str, ...] = ()
        refusal, case = "", (opcode, id(shape), id(attrs), *[id(value.type) for value in inputs])
        if attrs and not _CALLEES.isdisjoint(attrs):
            attrs = dict(attrs)
            regions, refusal = self._callees(instruction, attrs)
            case += tuple([self._interfaces[region.name] for region in regions])
        if shape and case in self._sound and not refusal:
            type = shape.type
        else:
            type, problems, refusal = self._verified(instruction, inputs, attrs, regions, refusal)
            if not problems:
                self._sound.add(case)
        for position, written in instruction.operand_shapes.items() if instruction.operand_shapes else ():
            if not compatible(written.type, actual := inputs[position].type):
                operand = instruction.operands[position]
                problems += (f"Operand {operand} is {actual}, but is written here as {written.type}.",)
        if opcode == "constant":
            attrs = attrs | {"value": self._literal(instruction, name)}
            self._has_missing = self._has_missing or is_missing(attrs["value"])
        elif opcode == "bitcast" and inputs:
            # Kept with the op, which means nothing without them: a cut forgets the layouts of what it feeds in.
            operand_layout = _layout(self.transcript.shapes.get(inputs[0].name))
            attrs = attrs | {"operand_layout": operand_layout, "result_layout": _layout(shape)}
        op, unstable, role = _nature_of(opcode)
        outputs = (read_value(name, type),)
        return read_node(
            op,
            name,
            inputs,
            outputs,
            attrs,
            regions,
            unstable,
            role,
            self._origin_of,
            problems,
            refusal,
            None,
            instruction,
        )

    def _verified(
        self,
        instruction: Instruction,
        inputs: Sequence[Value],
        attrs: dict[str, Any],
        regions: Sequence[Function],
        refusal: str,
    ) -> tuple[Type, tuple[str, ...], str]:
        """Its result's type, its problems, and why it cannot run."""
        opcode, types = instruction.opcode, [value.type for value in inputs]
        if opcode == "tuple" and not instruction.shape and any(map(self._is_inferred_tuple, inputs)):
            self._declared(instruction)  # Inferred from each other, shapes could grow exponentially.
        type = instruction.shape.type if instruction.shape else verify.result_type(opcode, types, attrs, regions)
        refusal = refusal or verify.refusal(opcode, len(inputs), attrs)
        return type, (refusal,) if refusal else tuple(verify.problems(opcode, types, type, attrs, regions)), refusal

    def _is_inferred_tuple(self, value: Value) -> bool:
        return isinstance(value.type, TupleType) and value.name not in self.transcript.shapes

    def _attributes(self, instruction: Instruction) -> dict[str, Any]:
        """Decoded, in one dictionary for all that differ only in their metadata and in what they call."""
        written = instruction.attributes.items()
        texts = tuple([(key, "" if key in _CALLEES else each.text) for key, each in written if key != "metadata"])
        if texts not in self._attrs:
            for key, text in texts:
                if (key, text) not in self._decoded:
                    try:
                        self._decoded[key, text] = None if key in _CALLEES else syntax.decode_attribute(key, text)
                    except ValueError as error:
                        raise self.source.error(instruction.place_of(key), str(error)) from None
            self._attrs[texts] = {each[0]: self._decoded[each] for each in texts}
        attrs = self._attrs[id(instruction.attributes)] = self._attrs[texts]
        return attrs

    def _callees(self, instruction: Instruction, attrs: dict[str, Any]) -> tuple[tuple[Function, ...], str]:
        """The regions, whose places in `attrs` it marks, and why it cannot run if the text lacks some."""
        regions: list[Function] = []
        absent = []
        for key in filter(attrs.__contains__, CALLEES):
            text = instruction.attributes[key].text
            names = syntax.names_in(text)
            callees = [each for name in names if (each := self.computations.get(name) or self.module.inline.get(name))]
            if len(callees) < len(names):
                absent += [name for name in names if name not in self.computations]
                attrs[key] = syntax.decode_attribute(key, text)
                continue
            places = tuple(map(Region, range(len(regions), len(regions) + len(names))))
            attrs[key] = places[0] if len(places) == 1 and not text.startswith("{") else places
            regions += [self._function(each, instruction.place_of(key)) for each in callees]
        return tuple(regions), f"The text does not define {', '.join(absent)}, which it calls." if absent else ""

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
        ours, theirs = [value.type for value in function.inputs], [shape.type for shape in parameters]
        if ours != theirs and not compatible(declared := TupleType(tuple(theirs)), actual := TupleType(tuple(ours))):
            found.append(f"The parameters are {actual}, but the signature of {function.name} takes {declared}.")
        if not found or root.name not in function.producers:
            self.notes += found
            return function
        nodes, position = list(function.nodes), function.producers[root.name]
        nodes[position] = replace(nodes[position], problems=(*nodes[position].problems, *found))
        return replace(function, nodes=tuple(nodes))


@lru_cache(maxsize=4096)
def _nature_of(opcode: str) -> tuple[str, Any, Any]:
    """A node's `op`, `unstable` and `role`."""
    return (
        f"hlo.{opcode}",
        "random" if opcode in ("rng", "rng-get-and-update-state") else None,
        _ROLES.get(opcode, "op"),
    )


def _layout(shape: Shape | None) -> dict[str, Any]:
    if shape is None or not isinstance(shape.type, TensorType):
        return {}
    order = shape.type.layout or range(len(shape.type.shape))
    return {"minor_to_major": tuple(reversed(order)), "tiles": shape.tiles}


def _spread(entry: Function) -> Function:
    """A program's results are arrays, so a ROOT that is a tuple has a result for each: `root#0`, `root#1#0`."""
    if not any(isinstance(root.type, TupleType) for root in entry.outputs):
        return entry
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
        return Origin(origin.module, file=self._source.file, line=self._source.line_at(instruction.start))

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
