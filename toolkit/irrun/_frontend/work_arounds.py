"""What there is to show of a work-around: its words, and each replaced op beside what took its place."""

from __future__ import annotations

import html
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._graph.model import Function, Node
from .._graph.program import Program, derive
from .._graph.roles import essential_nodes
from .._support.files import free_name
from .._support.markdown import spans
from .._support.redact import without_directories
from .._support.text import count, shorten
from .._views.drawing import draw
from .sharing import Redactor

if TYPE_CHECKING:
    from .._verbs.work_around.result import WorkAround

_BOXES = 8
_MOST_PLACES = 200


@dataclass(frozen=True)
class WorkAroundState:
    """How a debugger's work-around stands. `backend` and `settings` are what it was asked for with.

    `status` is its progress, or why it gave no `result`. `has_setting` says that the result changes the backend.
    """

    result: WorkAround | None = None
    backend: Any = None
    settings: bool = True
    status: str = ""
    running: bool = False
    error: Exception | None = None
    has_setting: bool = False


class WorkAroundCard:
    """A work-around in words and pictures. A place is an op that was replaced, and goes by its number in `places`."""

    def __init__(self, fixed: WorkAround) -> None:
        self.fixed = fixed

    @cached_property
    def places(self) -> list[tuple[Node, Program]]:
        """Each with the program that took its place."""
        from .._verbs.work_around.result import changes_of  # The verb is not loaded until it is used.

        pairs = [(node, change.replacements[node.name]) for change in changes_of(self.fixed) for node in change.nodes]
        return pairs[:_MOST_PLACES]

    def described(self) -> dict[str, Any]:
        """Each sentence is plain text and code, by turns."""
        fixed = self.fixed
        return {
            "key": id(fixed),
            "ok": fixed.ok,
            "summary": spans(fixed.summary),
            "changes": list(map(spans, fixed.changes)),
            "tried": list(map(spans, fixed.tried)),
            "checked": [[each] for each in fixed.outcome.covered],
            "places": [_label(node) for node, _ in self.places],
        }

    def texts(self) -> dict[str, str]:
        """The code, and a free name for the folder."""
        return {"code": self.fixed.code, "folder": free_name("work-around")}

    def html(self) -> str:
        """The result's own HTML, with code that a `Redactor` leaves able to run."""
        code = self.fixed.code
        shared = Redactor.verbatim(without_directories(code))
        return self.fixed._repr_html_().replace(f"<pre>{html.escape(code)}</pre>", shared)

    def pictures(self, place: int) -> list[dict[str, str]]:
        """The op alone, then the ops that stand for it."""
        node, replacement = self.places[place]
        return [
            {"svg": draw(replace(each, title="", notes=()), limit=_BOXES), "caption": count(ops, "op")}
            for each, ops in ((_alone(node, self.fixed.original), 1), (replacement, len(essential_nodes(replacement))))
        ]


def _alone(node: Node, program: Program) -> Program:
    """A program to draw, with all that the node reads as its inputs."""
    body = Function(program.entry.name, (), (node,), tuple(value for value in node.outputs if value.name))
    return derive(program, entry=replace(body, inputs=body.captures), constants={})


def _label(node: Node) -> str:
    return " · ".join(map(shorten, filter(None, (node.op, node.origin.module or node.name, node.origin.location))))
