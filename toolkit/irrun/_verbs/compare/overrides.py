"""The user's own tolerances, overall and for single ops."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from ..._graph.model import Node, original_name
from ..._graph.program import Program
from ..._judge.tolerance import Tolerance, checked
from ..._support.errors import IrrunError


class Tolerances:
    """Gives the tolerance for each op.

    Of the patterns that fit an op, its own name counts first, and otherwise the last one given.
    """

    def __init__(self, program: Program, overall: Tolerance, given: Mapping[str, Any] | None = None) -> None:
        if not isinstance(given, Mapping | None):
            raise IrrunError('tolerances= is a dict such as {"aten.gelu.default": {"rtol": 1e-3}}.')
        self.overall = overall
        self._own = {pattern: self._parsed(pattern, value) for pattern, value in (given or {}).items()}
        nodes = list(program.entry.walk()) if self._own else []
        for pattern in self._own:
            if not any(_fits(pattern, node) for node in nodes):
                known = {name for node in nodes for name in (node.name, node.op, node.origin.module)}
                close = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(pattern, known, 1))
                raise IrrunError(f"tolerances= names {pattern!r}, which is no op, node or module here.{close}")

    def __call__(self, node: Node) -> Tolerance:
        return self.own(node) or self.overall

    def own(self, node: Node) -> Tolerance | None:
        fitting = (tolerance for pattern, tolerance in reversed(self._own.items()) if _fits(pattern, node))
        return self._own.get(node.name) or next(fitting, None)

    def _parsed(self, pattern: Any, value: Any) -> Tolerance:
        if isinstance(value, tuple | list) and len(value) == 2:
            value = {"rtol": value[0], "atol": value[1]}
        value = value if isinstance(value, Mapping) else {"rtol": value}
        if not isinstance(pattern, str) or not value or not value.keys() <= {"rtol", "atol"}:
            raise IrrunError(f"tolerances= maps names to rtol and atol; {pattern!r}: {dict(value)!r} does not.")
        return checked(value.get("rtol", self.overall.rtol), value.get("atol", self.overall.atol))


def _fits(pattern: str, node: Node) -> bool:
    """Whether a pattern names the node. `aten.gelu` covers its overloads, and a module those in it."""
    if pattern == original_name(node.name):
        return True
    dotted = [name for name in (node.op, node.origin.module) if name]
    if any(f"{name}.".startswith(f"{pattern}.") for name in dotted):
        return True
    return "*" in pattern and any(fnmatchcase(name, pattern) for name in (node.name, *dotted))
