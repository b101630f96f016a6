"""What JAX's locations leave unsaid: where the ops of a shared function come from, and which make a gradient."""

from __future__ import annotations

import linecache
import re
from dataclasses import replace
from functools import cache, cached_property

from ..._graph.model import Origin
from ..._views.listings.python import cell_label
from .module import Definition, Module, Place
from .tree import Op

_TRANSPOSED = re.compile(r"(?:^|[/(])transpose\(")


class JaxOrigins:
    """Only for a function that `is_live` in this process are its files read, and its callees given their caller's."""

    def __init__(self, module: Module, is_live: bool) -> None:
        self._module, self._is_live = module, is_live
        self._lines: dict[Definition, set[tuple[str, int | None]]] = {}
        self._users = cache(_users)
        self._gradients: dict[Definition, set[Op]] = {}

    def completed(self, origin: Origin, op: Op, home: Definition) -> Origin:
        if self._is_live and not self._place(op).file and len(lines := self._lines_of(home)) == 1:
            ((file, line),) = lines
            origin = Origin(origin.module, file=file, line=line) if file else origin
        if self._is_live and origin.line and not origin.code:
            code = linecache.getline(origin.file, origin.line).strip()
            origin = replace(origin, code=code, cell=cell_label(origin.file))
        return replace(origin, backward=True) if self._has_gradient and op in self._gradient_ops(home) else origin

    @cached_property
    def _has_gradient(self) -> bool:
        return "transpose(" in self._module.source.text and "jvp(" in self._module.source.text

    @cached_property
    def _callers(self) -> dict[Definition | None, list[tuple[Definition, Op]]]:
        found: dict[Definition | None, list[tuple[Definition, Op]]] = {}
        for home in self._module.definitions.values():
            for op in _ops(home):
                for symbol in op.symbols:
                    found.setdefault(self._module.callee(home, symbol), []).append((home, op))
        return found

    def _place(self, op: Op) -> Place:
        return self._module.locations.resolve(op.location)

    def _lines_of(self, function: Definition) -> set[tuple[str, int | None]]:
        """The lines of the user's that call it. A function of JAX's own, such as `jnp.where`, has no others."""
        if function not in self._lines:
            lines = self._lines[function] = set()
            for home, call in self._callers.get(function, ()):
                place = self._place(call)
                lines |= {(place.file, place.line)} if place.file else self._lines_of(home) or {("", None)}
        return self._lines[function]

    def _gradient_ops(self, function: Definition) -> set[Op]:
        """Those of the transposed pass, and those of the forward pass that only compute a derivative for that.

        For `sqrt(x)` one is `0.5 / sqrt(x)`. It has the line of the op that it differentiates, as have its users.
        """
        if function in self._gradients:
            return self._gradients[function]
        found = self._gradients[function] = set()
        ops, calls = _ops(function), self._callers.get(function, [])
        if calls and all(call in self._gradient_ops(home) for home, call in calls):
            found.update(ops)
            return found
        users = self._users(function)
        ending = function.blocks[-1].ops[-1] if function.blocks and function.blocks[-1].ops else None
        # The names that it returns for nothing but its callers' gradients.
        returned = {use.name for use in ending.operands} if ending and calls else set()
        for index, use in enumerate(ending.operands if ending else ()):
            if not all(self._only_serves_gradient(home, call, index) for home, call in calls):
                returned.discard(use.name)
        for op in reversed(ops):
            place = self._place(op)
            if _TRANSPOSED.search(place.name):
                found.update(op.walk())
            elif readers := [(name, user) for name in op.results for user in users.get(name, ())]:
                is_derivative = (
                    name in returned if user is ending else user in found and self._place(user)[1:] == place[1:]
                    for name, user in readers
                )
                if all(is_derivative):
                    found.add(op)
        return found

    def _only_serves_gradient(self, home: Definition, call: Op, index: int) -> bool:
        gradient = self._gradient_ops(home)
        users = self._users(home).get(call.results[index], []) if index < len(call.results) else []
        return bool(users) and all(op in gradient and self._place(op)[1:] == self._place(call)[1:] for op in users)


def _ops(function: Definition) -> list[Op]:
    return [op for block in function.blocks for outer in block.ops for op in outer.walk()]


def _users(function: Definition) -> dict[str, list[Op]]:
    users: dict[str, list[Op]] = {}
    for op in _ops(function):
        for use in op.operands:
            users.setdefault(use.name, []).append(op)
    return users
