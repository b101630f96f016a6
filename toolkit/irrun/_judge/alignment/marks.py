"""What each node of a program says of the op that it was made for."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..._formats.scopes import is_torchs
from ..._graph.dataflow import Mark
from ..._graph.model import Node
from ..._graph.ops import info_named
from ..._graph.program import Program, format_of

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
