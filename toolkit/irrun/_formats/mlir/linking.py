"""What IREE's ops refer to outside their function: executables, globals, and the tensors behind buffer views."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import Function, native
from ..._graph.types import TensorType, dtype_named
from .module import Definition, Module
from .tensors import Resource
from .tree import Op, Spelled, is_function

BUFFER_VIEW = "!hal.buffer_view"
DISPATCHES = ("flow.dispatch", "flow.dispatch.workgroups")
LOADS = ("util.global.load", "util.global.address")
_PATTERN = re.compile(r"= #util\.byte_pattern<(\d{1,3})>")
_NUMBER = re.compile(r"= (true|false|-?\d{1,20}(?:\.\d*(?:[eE][+-]?\d{1,3})?)?)(?: : \w+)?$")
_MOST_CALLS_DEEP = 8


class Links:
    def __init__(self, module: Module) -> None:
        self._module, self._text = module, module.source.text

    def dispatched(self, path: tuple[str, ...]) -> Definition | None:
        """The function that `@executable::@export` stands for."""
        executable = self._symbols.get(path[0])
        if executable is None or len(path) != 2:
            return None
        exports = (op for op in executable.children() if op.name.endswith(".export"))
        export = next((op for op in exports if self._exported_as(op) == path[1]), None)
        name = export and (export.get("function_ref") or _name(export))
        functions = (op for inner in executable.children() for op in inner.children() if is_function(op.name))
        return next((self._definitions.get(op) for op in functions if _name(op) == name), None)

    def initial(self, symbol: str, type: Any) -> Constant | Definition | str:
        """A global's value, or the initializer that stores it, or else why irrun has none."""
        holder, stores = self._symbols.get(symbol), self._stores.get(symbol, [])
        if holder is None:
            return f"The text does not have the global @{symbol}."
        if stores:
            only = stores[0] if len(stores) == 1 else None
            return only or f"@{symbol} changes as the program runs, which irrun does not follow."
        value = holder.get("value", holder.get("initial_value"))
        value = value.constant(self._module.parser.resources) if isinstance(value, Resource) else value
        if isinstance(value, Constant):
            return value
        text = self._text[holder.start : holder.end].replace("initial_value =", "=")
        if isinstance(type, TensorType) and not type.is_dynamic:
            dtype = dtype_named(type.dtype)
            if found := _PATTERN.search(text):
                element = np.full(dtype.itemsize, int(found[1]) & 0xFF, np.uint8).view(dtype)[0]
                return Constant(type, lambda: np.broadcast_to(element, type.shape))  # type: ignore[arg-type]
            if found := _NUMBER.search(text):
                value = found[1] == "true" if found[1].isalpha() else (float if "." in found[1] else int)(found[1])
            if isinstance(value, int | float) and not type.shape:
                return Constant.of(np.array(value).astype(dtype))
        return f"The text does not hold the value of @{symbol}."

    def imported(self, definition: Definition, name: str, depth: int = 0) -> Spelled | None:
        """The type of the tensor that an argument of that name is a view of."""
        for op in definition.walk() if depth < _MOST_CALLS_DEEP else ():
            if op.name == "hal.tensor.import" and name in op.operands and op.result_types:
                encoding = op.get("target_encoding")
                return self._module.parser.spelled(encoding) if isinstance(encoding, str) else op.result_types[0]
            callee = op.name.endswith(".call") and op.symbols and self._module.callee(definition, op.symbols[0])
            if callee and name in op.operands and callee.blocks:
                for given, argument in zip(op.operands, callee.blocks[0].arguments, strict=False):
                    if given == name and (found := self.imported(callee, argument.name, depth + 1)):
                        return found
        return None

    def stored_by(self, op: Op) -> str:
        """The global that a `util.global.store` writes."""
        return op.symbols[0] if op.name == "util.global.store" and op.symbols else ""

    def _exported_as(self, export: Op) -> str:
        found = re.match(r'[^{(]*? as\("([^"]*)"\)', self._text[export.start : export.end])
        return found[1] if found else _name(export)

    def _top(self) -> Iterator[tuple[Op, Op | None]]:
        """The ops that are right inside the outermost modules, each with its module."""
        for op in (op for block in self._module.blocks for op in block.ops):
            yield from ((each, op) for each in op.children()) if op.name == "builtin.module" else [(op, None)]

    @cached_property
    def _symbols(self) -> dict[str, Op]:
        return {_name(op): op for op, _ in self._top() if op.name in ("util.global", "flow.executable")}

    @cached_property
    def _definitions(self) -> dict[Op | None, Definition]:
        return {each.op: each for each in self._module.definitions.values()}

    @cached_property
    def _stores(self) -> dict[str, list[Definition | None]]:
        """For each global and each store to it, the initializer that plainly makes that store, or else None."""
        found: dict[str, list[Definition | None]] = {}
        for holder, parent in self._top():
            if self._text.find("global.store", holder.start, holder.end) < 0:
                continue
            blocks = holder.regions[0] if holder.name == "util.initializer" and holder.regions else ()
            initializer = Definition("initializer", blocks, holder, parent) if len(blocks) == 1 else None
            plain = set(holder.children())
            for op in holder.walk():
                if symbol := self.stored_by(op):
                    found.setdefault(symbol, []).append(initializer if op in plain else None)
                elif op.name == "util.global.store.indirect":
                    addressed = (each for each in holder.walk() if each.name == "util.global.address")
                    found.update((each.symbols[0], [None]) for each in addressed if each.symbols)
        return found


def is_writable(entry: Function) -> bool:
    """Whether text can say what the edited dispatches and initializers do.

    They see nothing from outside, and their results are what they store.
    """
    holders = (node for node in entry.walk() if node.regions and node.op in (*DISPATCHES, *LOADS))
    for node, body in ((each, each.regions[0]) for each in holders):
        if body.captures and native(body).whole is not body:
            return False
        if node.op in LOADS:
            stored = [each.inputs[0] for each in body.nodes if each.op == "util.global.store" and each.inputs]
            if stored != list(body.outputs):
                return False
            continue
        written = [body.inputs[at].name for at in node.attrs.get("written", ())]
        roots, latest = {name: name for name in written}, {name: name for name in written}
        for each in body.nodes:
            is_store = each.op.endswith("dispatch.tensor.store")
            if each.outputs and (is_store or each.op == "flow.dispatch.tie_shape"):
                roots[each.outputs[0].name] = root = roots.get(each.inputs[is_store].name, "")
                latest.update({root: each.outputs[0].name} if is_store else {})
        if native(body).whole is not body and list(latest.values()) != [value.name for value in body.outputs]:
            return False
    return True


def _name(op: Op) -> str:
    return str(op.get("sym_name") or next(iter(op.symbols), ""))
