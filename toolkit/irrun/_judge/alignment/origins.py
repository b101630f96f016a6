"""Evidence from origins, for a file and the module that it was exported from. Names of values have no say.

A node's mark is what it says of the op that it was made for. Both programs are `regrouped` into the ops of the module.
Those pair off by their marks and types, in call order. Of like ops that follow one value, such as query, key and value,
their modules, contents or readers must tell which is which.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..._formats.scopes import is_torchs
from ..._graph.dataflow import Graph, Mark, Op, Pair, Slot, flatten, slots_in, upstream
from ..._graph.model import Node, Value
from ..._graph.ops import info, info_named
from ..._graph.program import Program, format_of
from ..._graph.roles import is_packer, is_unpacker
from ..._graph.types import TensorType, Type, UnrankedType, dtype_named, is_float
from .contents import nearest
from .matching import Alignment, Evidence, Twins, same_key, same_place, same_use, unrivalled

_CALL_NUMBER = re.compile(r"_\d+(?=\.|$)")
# Canonical ops that exporters and decompositions turn into each other.
_LOWERED = {
    **dict.fromkeys(("identity", "dropout", "random_dropout"), "copy_of"),
    "conv_transpose": "conv",
    "upsample_nearest": "upsample",
}

FOLDED = "folded_batch_norm"
# Given the shape of the result, these cannot be wrong.
KEEP_ORDER = frozenset(("reshape", "copy_of"))
# Every lowering adds these, and optimizers merge them.
MOVE = KEEP_ORDER | {"transpose", "expand", "cast"}
Read = Callable[[str], Any]  # The content of a value, by its name.
_PLACES = (("module",), ("module", "line"), ("line",), ())


def kind_of(op: str) -> str:
    """One word for an op of a module and for what exporters make of it."""
    name = info_named(op).name
    if op.endswith("_mode"):  # A division that rounds is lowered to a division and more.
        return f"{name}_mode"
    return _LOWERED.get(name, name)


def module_marks(module: Program) -> dict[Node, Mark]:
    return {node: Mark(kind_of(node.op), node.origin.module, _line(node)) for node in module.nodes}


def file_marks(program: Program, holders: Sequence[Node | None], theirs: Collection[Mark]) -> dict[Node, Mark] | None:
    """The marks of an exported file, or None if it says nothing of its origin.

    Modules and lines that are not among `theirs` are left out. `holders` has, for each node, the call that it was
    inlined from, or itself.
    """
    exported_from, marks, is_known = format_of(program).exported_from, {}, False
    for node, holder in zip(program.nodes, holders, strict=True):
        own = kind_of(node.op)
        op, call = (holder and exported_from(holder)) or ("", None)
        if holder and call is not None:
            kind = FOLDED if kind_of(op) == "batch_norm" and own in ("conv", "linear") else kind_of(op)
            marks[node], is_known = Mark(kind, holder.origin.module, _line(holder), call), True
        elif made_for := exported_from(node):
            marks[node], is_known = Mark(kind_of(made_for[0]), node.origin.module, _line(node)), True
        else:
            marks[node] = Mark(own)
    if not is_known:
        return None
    if not any(mark.module for mark in marks.values()):
        marks = {node: replace(mark, module=None) for node, mark in marks.items()}

    paths = {mark.module for mark in theirs if mark.module is not None}
    modules = {name: _module_named(name, paths) for name in {mark.module for mark in marks.values()} if name}
    lines = {mark.line for mark in marks.values()} - {None}
    known_lines = lines & {mark.line for mark in theirs}
    # Then the source was edited, or the export was of a wrapper, and what still fits does so by chance.
    if len(known_lines) < 0.75 * len(lines):
        known_lines = set()
    fits = sum(path is not None for path in modules.values()) >= 0.75 * len(modules)
    return {
        node: replace(
            mark,
            module=modules.get(mark.module or "", mark.module) if fits else None,
            line=mark.line if mark.line in known_lines else None,
        )
        for node, mark in marks.items()
    }


def _module_named(name: str, paths: Collection[str]) -> str | None:
    """The path that a scope stands for. TorchScript numbers a module's calls, and leaves out uncalled parents."""
    spellings = name, re.sub(r"_\d+$", "", name), _CALL_NUMBER.sub("", name)
    if found := next((each for each in spellings if each in paths), None):
        return found
    endings = [path for path in paths if path.endswith(tuple(f".{each}" for each in spellings))]
    return endings[0] if len(endings) == 1 else None


def _line(node: Node) -> str | None:
    """The line of the user's code, without the folder, since the file may be from another machine."""
    file = node.origin.file
    name = re.split(r"[/\\]", file)[-1]
    return f"{name}:{node.origin.line}" if name.endswith(".py") and not is_torchs(file) else None


@dataclass
class Regrouped:
    """A program as the ops of a module. `graph` has one op for each value that leaves one of those.

    An op's inputs are what its module op reads, and it is literal if none of them hangs on the program's inputs.
    `varying` names the values that do. A `stale` one is read after a write, so its readers see more than its op made.
    """

    graph: Graph
    varying: set[str]
    stale: set[str]


def regrouped(
    program: Program,
    inputs: Collection[str],
    marks: Mapping[Node, Mark],
    type_of: Callable[[Value], Type | None] = lambda value: value.type,
) -> Regrouped:
    """`inputs` names those that are no weights. Marks pair only the values that `type_of` takes for tensors."""
    whole = flatten(program)
    ops = upstream(whole.outputs)
    reads = {op: _reads(op) for op in ops}
    groups: dict[Op, tuple[Mark, int]] = {}  # The results of one op have one position, even if they come in a list.
    sources: dict[Slot, list[Slot]] = {}
    for op in ops:
        read = [each for slot in reads[op] for each in _seen_in(slot)]
        read = [each for slot in read for each in (sources[slot] if slot.op and is_packer(slot.op.node) else [slot])]
        groups[op] = marks.get(op.node, Mark("")), op.position
        if is_unpacker(op.node) and len(read) == 1 and (maker := read[0].op) and maker.path:
            groups[op], read = groups[maker], sources[read[0]]
        sources.update((slot, read) for slot in op.outputs if not slot.earlier)

    returned = {each for slot in whole.outputs for each in _seen_in(slot)}
    leaving = {
        source
        for slot, read in sources.items()
        for source in read
        if slot.op and source.op and source.op.node.role != "constant" and not is_packer(slot.op.node)
        if (call := groups[source.op][0].call) is None or call != groups[slot.op][0].call
    }
    # A result that was taken out of a tuple goes by the name under which the program returns it.
    outputs = [each for each in zip(program.entry.outputs, whole.results, strict=True) if isinstance(each[1], Slot)]
    values = {slot: value for value, slot in reversed(outputs)}
    copies = {slot: replace(slot) for slot in whole.inputs if slot.name in inputs}
    view, varying = Graph(whole.function, list(copies.values())), set(inputs)
    outside: dict[Slot, dict[Slot, None]] = {}
    for slot, read in sources.items():
        assert slot.op is not None
        node, (mark, position) = slot.op.node, groups[slot.op]
        found = outside.setdefault(slot, {})
        for each in read:
            if each.op and mark.call is not None and groups[each.op][0].call == mark.call:
                found.update(outside[each])
            elif each in copies:
                found[copies[each]] = None
        value, is_literal = values.get(slot, Value(slot.name, slot.type)), all(each.is_literal for each in found)
        varying.update(() if is_literal else (value.name, *(each.name for each in node.outputs)))
        if slot in leaving or slot in returned:
            type = None if node.role == "constant" else type_of(value)
            type = TensorType(type.dtype, type.shape) if isinstance(type, TensorType) else UnrankedType()
            op = Op(node, slot.op.path, position, inputs=list(found), mark=mark, is_literal=is_literal)
            copies[slot] = Slot(value.name, type, op, slot.index)
            op.outputs.append(copies[slot])
            view.ops.append(op)
    view.outputs = [copies[slot] for slot in whole.outputs if slot in copies]
    stale = {slot.name for each in (*reads.values(), whole.outputs) for slot in each if slot.earlier}
    return Regrouped(view, varying, stale)


def _reads(op: Op) -> list[Slot]:
    """What its regions capture, and the operands whose values matter: exporters cut the ties to the others."""
    captured = op.inputs[len(list(slots_in(op.operands))) :] if op.regions else ()
    return [*slots_in(op.operands[: info(op.node).reads]), *captured]


def _seen_in(slot: Slot) -> list[Slot]:
    """What a reader of `slot` sees: after a write, the value as it was made and the results of the writer."""
    written = [each for each in slot.op.outputs if not each.earlier] if slot.op and slot.earlier else []
    while slot.earlier:
        slot = slot.earlier
    return [slot, *written]


def widen(module: Graph, file: Graph) -> str:
    """Where a converter has narrowed the floats of the whole file, give them the module's dtype, and name theirs."""
    wide, narrow = _usual_float(module), _usual_float(file)
    if not wide or not narrow or dtype_named(narrow).itemsize >= dtype_named(wide).itemsize:
        return ""
    for op in (*module.ops, *file.ops):
        if (type := _tensor(op)) and type.dtype == narrow:
            op.outputs[0].type = TensorType(wide, type.shape)
    return narrow


def _usual_float(graph: Graph) -> str:
    made = (type.dtype for op in graph.ops if (type := _tensor(op)) and op.variables and op.mark.kind != "cast")
    counts = Counter(name for name in made if is_float(dtype_named(name)))
    return max(counts, key=counts.__getitem__, default="")


def fold_batch_norms(module: Graph, file: Graph) -> None:
    """Fold into the convolution before it each batch norm of `module` that the exporter has folded.

    The op then reads what the convolution read, and makes what the batch norm made. One ONNX exporter marks it as the
    first, and the other as the second.
    """
    norms = [op for op in module.ops if op.mark.kind == "batch_norm" and _tensor(op) and op.variables]
    kept = Counter(op.mark.module for op in file.ops if op.mark.kind == "batch_norm" and _tensor(op))
    if kept.total() >= len(norms):
        return
    folded = {op.mark.module for op in file.ops if op.mark.kind == FOLDED}
    readers = Counter(slot for op in module.ops for slot in op.inputs)
    gone = set()
    for norm in norms:
        operand = norm.variables[0]
        is_foldable = operand.op and operand.op.mark.kind in ("conv", "linear") and readers[operand] == 1
        if operand.op and is_foldable and not kept[norm.mark.module]:
            norm.mark = replace(norm.mark, kind=FOLDED) if folded & {norm.mark.module, None} else operand.op.mark
            norm.inputs = [*operand.op.inputs, *(slot for slot in norm.inputs if slot.is_literal)]
            gone.add(operand.op)
    module.ops = [op for op in module.ops if op not in gone]


def by_origins(
    module: Regrouped,
    file: Regrouped,
    inputs: Iterable[tuple[str, str]],
    outputs: Iterable[tuple[str, str]],
    reads: tuple[Read, Read] | None = None,
) -> Alignment:
    """The alignment of a module with its export, one to one. Each pair of names has the module's first.

    `reads` give the contents of each side's values. Without them only inputs and outputs are aligned, as for a file
    that does not say where its ops came from.
    """

    def named(pairs: Iterable[tuple[str, str]], olds: Sequence[Slot], news: Sequence[Slot]) -> list[Pair]:
        ours, theirs = ({slot.name: slot for slot in each} for each in (olds, news))
        return [(ours[old], theirs[new]) for old, new in pairs if old in ours and new in theirs]

    old, new = module.graph, file.graph
    computed = [slot for slot in old.outputs if slot.op and _tensor(slot.op) and slot.name not in module.stale]
    alignment = Alignment(old, new, named(inputs, old.inputs, new.inputs), named(outputs, computed, new.outputs))
    if reads is None:
        return alignment.complete([_results])
    marks = _Marks(alignment, module.stale, reads)

    def by_op(near: int, moves: bool) -> list[Evidence]:
        return [same_place(partial(marks.op_key, place, moves), _may_be, near) for place in _PLACES]

    # Contents come before readers, since the readers may be what is wrong.
    by_contents = same_key(partial(marks.op_key, (), True), marks.nearest, near=1)
    return alignment.complete(
        [*by_op(near=0, moves=False), _results],
        [
            [*by_op(near=1, moves=False), by_contents, *by_op(near=2, moves=True)],
            [unrivalled(same_use(marks.last_operands, marks.are_alike))],
            [same_place(partial(marks.exit_key, place), _may_be, near=2) for place in _PLACES[:-1]],
            [_misshapen],
        ],
    )


def _results(alignment: Alignment) -> Iterator[Twins]:
    return ((old.op, new.op) for old, new in alignment.results if old.op and new.op)


def _misshapen(alignment: Alignment) -> Iterable[Twins | Pair]:
    """An op whose result has other sizes, though its operands have the right ones, is still that op."""
    pairs = ((old, new) for new, old in alignment.source.items())
    fitting = {slot for pair in pairs if _shape(pair[0]) == _shape(pair[1]) for slot in pair}

    def key(op: Op) -> Hashable | None:
        if not (type := _tensor(op)) or op.mark.kind in MOVE or not (op.variables and fitting.issuperset(op.variables)):
            return None
        return op.mark.kind, len(op.variables), type.dtype, len(type.shape)

    return same_place(key, _may_be, near=1)(alignment)


class _Marks:
    """The keys and choices that the evidence is made of."""

    def __init__(self, alignment: Alignment, stale: Collection[str], reads: tuple[Read, Read]) -> None:
        self._alignment, self._reads = alignment, reads
        self._readers = alignment.before.readers | alignment.after.readers
        self._stale = {op for op in alignment.before.ops if op.outputs[0].name in stale}
        self._weighed: set[tuple[Op, ...]] = set()

    def op_key(self, place: Sequence[str], moves: bool, op: Op) -> Hashable | None:
        """What an op is, and where in the module. Without `moves`, ops that only move data have no key."""
        where, kind, type = _place(op.mark, place), op.mark.kind, _tensor(op)
        if not type or None in where or (kind in MOVE and not moves):
            return None
        # A transpose may have absorbed the next one, even one from inside a lowering, and kept its shape.
        readers = self._reading(op) if kind == "transpose" else ()
        return where, kind, len(op.variables), type, frozenset(mark.kind for mark in readers)

    def exit_key(self, place: Sequence[str], op: Op) -> Hashable | None:
        """However the ops of a module or a line were lowered, what it hands on to the next is the same."""
        where, type = _place(op.mark, place), _tensor(op)
        if not type or None in where or not op.variables or op in self._stale or op.mark.kind == "copy_of":
            return None
        others = {_place(mark, place) for mark in self._reading(op)} - {where}
        return (where, type) if any(None not in other for other in others) else None

    def nearest(self, olds: list[Op], news: list[Op]) -> Iterator[Twins]:
        """Of rivals, those with equal contents. Such a pair cannot look wrong."""
        if len(olds) * len(news) > 1 and (rivals := (*olds, *news)) not in self._weighed:
            self._weighed.add(rivals)
            sides = zip(self._reads, (olds, news), strict=True)
            for i, j in nearest(*([read(op.outputs[0].name) for op in ops] for read, ops in sides)):
                if _may_be(olds[i], news[j]) and olds[i] not in self._stale:
                    yield olds[i], news[j]

    def last_operands(self, old: Op, new: Op) -> list[Pair]:
        """Twins of one kind read the same thing, if all else that they read is aligned.

        This finds the end of a decomposition, and an op that was replaced by another.
        """
        twin = self._alignment.twin
        if not _tensor(new) or (old.mark.kind, len(old.variables)) != (new.mark.kind, len(new.variables)):
            return []
        olds, news = ([slot.op for slot in op.variables if slot.op and slot.op not in twin] for op in (old, new))
        if not len(olds) == len(news) == 1 or not _tensor(olds[0]) or _tensor(olds[0]) != _tensor(news[0]):
            return []
        operand = olds[0] if news[0].mark.kind == "copy_of" else _before_copies(olds[0])
        # Two transposes in a row may have become one.
        return [] if old.mark.kind == operand.mark.kind == "transpose" else [(operand.outputs[0], news[0].outputs[0])]

    def are_alike(self, old: Slot, new: Slot) -> bool:
        return bool(old.op and new.op and _may_be(old.op, new.op) and old.op not in self._stale)

    def _reading(self, op: Op) -> Iterator[Mark]:
        """The marks of the ops that read its result, or a copy of that."""
        pending = list(self._readers.get(op.outputs[0], ()))
        while pending:
            reader = pending.pop()
            if reader.mark.kind == "copy_of":
                pending += self._readers.get(reader.outputs[0], ())
            else:
                yield reader.mark


def _before_copies(op: Op) -> Op:
    while op.mark.kind == "copy_of" and len(op.variables) == 1 and (maker := op.variables[0].op) and _tensor(maker):
        op = maker
    return op


def _may_be(old: Op, new: Op) -> bool:
    return new.mark.module in (None, old.mark.module)


def _place(mark: Mark, place: Sequence[str]) -> tuple[str | None, ...]:
    return tuple(getattr(mark, part) for part in place)


def _tensor(op: Op) -> TensorType | None:
    type = op.outputs[0].type
    return type if isinstance(type, TensorType) else None


def _shape(slot: Slot) -> object:
    return slot.type.shape if slot.op and isinstance(slot.type, TensorType) else None
