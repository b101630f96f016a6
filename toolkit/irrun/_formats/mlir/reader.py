"""MLIR text to programs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..._graph.model import Function, native
from ..._graph.program import Program
from ..jit.call import JaxCall
from ..source import Document, Partial, Source, Truncated, as_needed, listed, missing_values, reading
from .builder import Builder
from .format import MlirFormat
from .module import Module
from .torch_excerpts import spelled_constants


def read(source: Source, call: JaxCall | None = None) -> Document:
    """With the `call` of a live JAX function, its inputs are named as that names them."""
    notes = []
    if constants := spelled_constants(source.text):
        source = Source(" ".join([*constants.values(), source.text]), source.file, source.first_line, source.title)
        notes.append(Partial(f"The excerpt does not define {listed(list(constants))}: each is what its name spells."))
    return as_needed(partial(_document, source, call, notes))


def _document(source: Source, call: JaxCall | None, notes: Sequence[str], defers: bool) -> Document:
    with reading():
        module = Module(source, call, defers)

    def build(name: str) -> Program:
        program = _program(module, name)
        return replace(program, notes=(*program.notes, *notes)) if notes else program

    return Document(module.entries, list(module.definitions), build)


def uncalled(module: Module, entry: Function) -> Iterator[Program]:
    """Each function but `entry` that nothing calls, alone. Its nodes are named as a callee's are."""
    for name, definition in module.roots.items():
        if definition.op and definition is not native(entry).definition:
            yield _program(module, name, f"@{name}/", is_alone=True)


def _program(module: Module, name: str, prefix: str = "", *, is_alone: bool = False) -> Program:
    builder = Builder(module)
    with reading():
        entry = builder.function(module.definitions[name], prefix)
    notes = [_where_cut(module.source, entry)] if module.parser.cut_short else []
    if module.declared and not notes and not any(each.op for each in module.definitions.values()):
        notes.append(Partial(f"The text declares {listed(sorted(module.declared))}, and has no function's body."))
    notes += [*builder.notes, *(missing_values(entry) if builder.has_missing else ())]
    format = MlirFormat(module, builder.types, module.jax_call, is_alone=is_alone)
    return Program(entry, {}, format, notes=tuple(notes), title=module.source.title)


def _where_cut(source: Source, entry: Function) -> str:
    whole = [node.name for node in entry.nodes if native(node) is None or native(node).form != "cut"]
    complete = f"the {len(whole)} ops up to {whole[-1]}" if len(whole) > 8 else listed(whole) or "no op"
    line = source.line_at(len(source.text.rstrip()))
    return Truncated(
        f"The text is cut short: it ends inside line {line}; {complete} {'are' if len(whole) > 1 else 'is'} complete."
    )
