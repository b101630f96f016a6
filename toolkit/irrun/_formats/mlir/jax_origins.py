"""What JAX's locations leave unsaid: where the ops of a shared function come from, and which make a gradient."""

from __future__ import annotations

import linecache
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ..._graph.model import Origin
from ..._support.limits import MAX_NESTING
from ..._views.listings.python import cell_label
from .module import Definition, Module, Place
from .tree import Block, Op, Scope, ops_in

_TRANSPOSED = re.compile(r"(?:^|[/(])transpose\(")

Slot = tuple[Op, int]  # An op, and the position of one of its results or operands.


class JaxOrigins:
    """Only for a function that `is_live` in this process are its files read, and its callees given their caller's."""

    def __init__(self, module: Module, is_live: bool) -> None:
        self._module, self._is_live = module, is_live
        self._lines: dict[Definition, set[tuple[str, int | None]]] = {}

    def completed(self, origin: Origin, op: Op, home: Definition) -> Origin:
        if self._is_live and not _place(self._module, op).file and len(lines := self._lines_of(home)) == 1:
            ((file, line),) = lines
            origin = Origin(origin.module, file=file, line=line) if file else origin
        if self._is_live and origin.line and not origin.code:
            code = linecache.getline(origin.file, origin.line).strip()
            origin = replace(origin, code=code, cell=cell_label(origin.file))
        return replace(origin, backward=True) if op in self._gradient else origin

    @cached_property
    def _gradient(self) -> set[Op]:
        text = self._module.source.text
        return _Gradient(self._module, self._callers).ops if "transpose(" in text and "jvp(" in text else set()

    @cached_property
    def _callers(self) -> dict[Definition | None, list[tuple[Definition, Op]]]:
        found: dict[Definition | None, list[tuple[Definition, Op]]] = {}
        for home in self._module.definitions.values():
            for op in home.walk():
                for symbol in op.symbols:
                    found.setdefault(self._module.callee(home, symbol), []).append((home, op))
        return found

    def _lines_of(self, function: Definition) -> set[tuple[str, int | None]]:
        """The lines of the user's that call it. A function of JAX's own, such as `jnp.where`, has no others."""
        if function not in self._lines:
            lines = self._lines[function] = set()
            for home, call in self._callers.get(function, ()):
                place = _place(self._module, call)
                lines |= {(place.file, place.line)} if place.file else self._lines_of(home) or {("", None)}
        return self._lines[function]


class _Gradient:
    """`ops` are those of the transposed pass, and those of the forward pass that only compute a derivative for that.

    For `sqrt(x)` one is `0.5 / sqrt(x)`. It is known by its users: all are of the gradient, and from its own line.
    """

    def __init__(self, module: Module, callers: dict[Definition | None, list[tuple[Definition, Op]]]) -> None:
        self.ops: set[Op] = set()
        self._module, self._callers = module, callers
        self._users: dict[Slot, list[Slot]] = {}
        self._receivers: dict[Op, list[Op]] = {}  # For a terminator: the ops whose results its operands become.
        self._stacking: set[Op] = set()  # They only keep a loop's derivatives for its transpose.
        self._done: set[Definition] = set()
        for function in module.definitions.values():
            self._link(function.blocks, None, [call for _, call in callers.get(function, ())])
        for function in module.definitions.values():
            self._mark(function, 0)

    def _link(self, blocks: Sequence[Block], outer: Scope[Slot] | None, receivers: list[Op]) -> None:
        scope = Scope(outer)
        for op in ops_in(blocks):
            for index, name in enumerate(op.operands):
                if giver := scope[name]:
                    self._users.setdefault(giver, []).append((op, index))
            for region in op.regions:
                self._link(region, scope, [op])
            for index, name in enumerate(op.results):
                scope[name] = op, index
            if op.name.endswith(".return"):
                self._receivers[op] = receivers

    def _mark(self, function: Definition, depth: int) -> None:
        """Its callers come first."""
        if function in self._done or depth > MAX_NESTING:
            return
        self._done.add(function)
        calls = self._callers.get(function, [])
        for home, _ in calls:
            self._mark(home, depth + 1)
        is_whole = bool(calls) and all(call in self.ops for _, call in calls)
        for op in reversed(list(function.walk())):
            if is_whole or _TRANSPOSED.search(_place(self._module, op).name):
                self.ops.update(op.walk())
            elif uses := [use for index in range(len(op.results)) for use in self._users.get((op, index), ())]:
                self._mark_if_derivative(op, uses)

    def _mark_if_derivative(self, op: Op, uses: list[Slot]) -> None:
        if all(self._serves_gradient([op], *use) for use in uses):
            self.ops.add(op)
            if _is_update(op) or (op.name.endswith("broadcast_in_dim") and uses[0][0] in self._stacking):
                self._stacking.add(op)

    def _serves_gradient(self, givers: list[Op], user: Op, index: int) -> bool:
        """Whether that operand of `user` is only for the gradient of its `givers`: an op, and those that hold it."""
        if user not in self._receivers:
            is_same_line = _place(self._module, user)[1:] in {_place(self._module, op)[1:] for op in givers}
            return user in self._stacking or (user in self.ops and is_same_line)
        receivers = self._receivers[user]
        for receiver in receivers:
            uses = self._users.get((receiver, index))
            is_carried = receiver.name.endswith(".while") and not _is_update(givers[-1])  # The next iteration reads it.
            if not uses or is_carried or len(givers) > MAX_NESTING:
                return False
            if not all(self._serves_gradient([*givers, receiver], *use) for use in uses):
                return False
        return bool(receivers)


def _is_update(op: Op) -> bool:
    return any("dynamic_update" in name for name in (op.name, *op.symbols))


def _place(module: Module, op: Op) -> Place:
    return module.locations.resolve(op.location)
