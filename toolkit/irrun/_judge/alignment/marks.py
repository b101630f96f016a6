"""What each node of a program says of the op that it was made for."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..._formats.scopes import is_torchs
from ..._graph.model import Node
from ..._graph.ops import info_named
from ..._graph.program import Program
from .graph import Mark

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
    """None where the file says nothing of its origin. Modules and lines that are not among `theirs` are left out.

    `holders` has, for each node, the call that it was inlined from, or itself.
    """
    marks = {node: Mark(kind_of(node.op), node.origin.module, _line(node)) for node in program.nodes}
    if program.format == "onnx":
        from ..._formats.onnx.origins import fx_node_of, scoped_op_of

        known = False
        for (node, mark), holder in zip(marks.items(), holders, strict=True):
            if holder and holder._native is not None and (made_for := fx_node_of(holder._native)):
                kind = kind_of(made_for[1])
                kind = FOLDED if kind == "batch_norm" and mark.kind in ("conv", "linear") else kind
                marks[node], known = Mark(kind, holder.origin.module, _line(holder), made_for[0]), True
            elif node._native is not None and (op := scoped_op_of(node._native)):
                marks[node], known = replace(mark, kind=kind_of(op)), True
            else:
                marks[node] = Mark(mark.kind)
        if not known:
            return None
    elif program.format != "torch-mlir":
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
    """The TorchScript exporter numbers the calls of a module, and leaves out the parents that were not called."""
    spellings = name, re.sub(r"_\d+$", "", name), _CALL_NUMBER.sub("", name)
    if found := next((each for each in spellings if each in paths), None):
        return found
    endings = [path for path in paths if path.endswith(tuple(f".{each}" for each in spellings))]
    return endings[0] if len(endings) == 1 else None


def _line(node: Node) -> str | None:
    """Without the folder, since the file may have been exported on another machine."""
    file = node.origin.file
    name = re.split(r"[/\\]", file)[-1]
    return f"{name}:{node.origin.line}" if name.endswith(".py") and not is_torchs(file) else None
