"""The source of a patch for a PyTorch model, and running it. What is verified is this text, and no other copy of it."""

from __future__ import annotations

import hashlib
import linecache
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch

from ..._dialects.rewrites import Rewrite
from ..._formats.aten import schema
from ..._formats.aten.source import literal
from ..._graph.model import Node
from ..._graph.program import Program
from ..._runner.standalone import NotStandalone, written_out
from ..._support.errors import IrrunError
from . import patching
from .layers import Swap

_IN_SOURCE = '''\
def patch(model):
    """The model with the changes. It is still your own Python, and takes whatever that does."""
    for table in {tables}:
        model = with_rewrites(model, table)
    return model'''

_EXPORTED = '''\
def patch(model, args, kwargs=None, dynamic_shapes=None):
    """The model with the changes, as exported for these arguments."""
    for table in {tables}:
        model = exported_with_rewrites(model, table, args, kwargs, dynamic_shapes)
    return model'''


class Entry(NamedTuple):
    """A row of a table of changes. `where` is source text."""

    op: str
    rewrite: Rewrite
    where: str


def entries(program: Program, rewrites: dict[str, Rewrite]) -> list[Entry]:
    """The table that applies `rewrites`, which go by the names of the program's nodes."""
    nodes = list(program.entry.walk())
    found = []
    for op, rewrite in dict.fromkeys((node.op, rewrites[node.name]) for node in nodes if node.name in rewrites):
        calls = [node for node in nodes if name_of(node.op) == name_of(op)]
        found.append(Entry(op, rewrite, _where(calls, [(x.op, rewrites.get(x.name)) == (op, rewrite) for x in calls])))
    return found


def name_of(op: str) -> str:
    """What an op's overloads have in common, and torch's function of it is called."""
    return op.split(".")[1]


def _where(calls: Sequence[Node], chosen: list[bool]) -> str:
    """The shortest way to say which of an op's calls are chosen."""
    if all(chosen):
        return "None"
    dtypes = [{getattr(value.type, "dtype", None) for value in node.inputs} for node in calls]
    for dtype in sorted(filter(None, dtypes[chosen.index(True)])):
        if [dtype in each for each in dtypes] == chosen:
            return f"torch.{dtype}"
    return f"{{{', '.join(str(number) for number, is_chosen in enumerate(chosen) if is_chosen)}}}"


def patch_code(tables: Sequence[Sequence[Entry]], *, is_exported: bool) -> str:
    """A module with a function `patch`. Each of `tables` applies to what those before it have made."""
    if not tables:
        return 'def patch(model):\n    """The model needs no change."""\n    return model\n'
    rewrites = list(dict.fromkeys(entry.rewrite for table in tables for entry in table))
    apply = patching.exported_with_rewrites if is_exported else patching.with_rewrites
    text, names = _definitions(rewrites, apply)
    labels = [f"CHANGES{f'_{number}' * (number > 1)}" for number in range(1, len(tables) + 1)]
    parts = [text]
    for label, table in zip(labels, tables, strict=True):
        rows = "".join(f"    (torch.ops.{each.op}, {names[each.rewrite]}, {each.where}),\n" for each in table)
        parts.append(f"# An op, its rewrite, and which of its calls are meant.\n{label} = [\n{rows}]")
    parts.append((_EXPORTED if is_exported else _IN_SOURCE).format(tables=f"[{', '.join(labels)}]"))
    return "\n\n\n".join(parts) + "\n"


def swap_code(swaps: Sequence[Swap]) -> str:
    """A module with a function `patch`, which swaps layers."""
    text, names = _definitions(list(dict.fromkeys(each.rewrite for each in swaps)), patching.swapped)
    lines = ["def patch(model):", '    """The model with its layers swapped. It shares the weights of the original."""']
    for path, op, rewrite, arguments in swaps:
        given = [f"torch.ops.{op}"] * (rewrite.function.__code__.co_varnames[:1] == ("op",)) + ["x"]
        for name, is_keyword, default in schema.parameters(op)[1:]:
            value = arguments.get(name, default)
            given.append(f"{name}=" * is_keyword + literal(list(value) if isinstance(value, tuple) else value))
        lines.append(f"    model = swapped(model, {path!r}, lambda x: {names[rewrite]}({', '.join(given)}))")
    return "\n".join([text, "", "", *lines, "    return model", ""])


def rewrite_code(op: str, rewrite: Rewrite) -> str:
    """A module with a function `call`, which takes the op's place."""
    text, names = _definitions([rewrite], patching.rewritten)
    return f"{text}\ncall = rewritten(torch.ops.{op}, {names[rewrite]})\n"


def _definitions(rewrites: Sequence[Rewrite], *needed: Any) -> tuple[str, dict[Rewrite, str]]:
    setups = list(dict.fromkeys(each.setup for each in rewrites if each.setup))
    try:
        text, names = written_out([*(each.function for each in rewrites), *setups, *needed, torch])
    except NotStandalone as error:
        raise IrrunError(f"The rewrite cannot be written out as source: {error}.") from None
    calls = [f"{name}()" for name in names[len(rewrites) : len(rewrites) + len(setups)]]
    return "\n\n\n".join([text, *calls]), dict(zip(rewrites, names, strict=False))


def imported(code: str) -> Any:
    """The code as a module. Tracers look its source up, and import it by its name."""
    name = f"irrun_patch_{hashlib.sha256(code.encode()).hexdigest()[:12]}"
    if name not in sys.modules:
        module, file = ModuleType(name), f"<{name}>"
        linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
        exec(compile(code, file, "exec", dont_inherit=True), vars(module))
        sys.modules[name] = module
    return sys.modules[name]
